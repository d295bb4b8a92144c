import java.util.concurrent.atomic.AtomicLong;
import org.apache.zookeeper.AsyncCallback;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/**
 * {@code JavaReads HOST:PORT FOLDER KEYS DEPTH WARMUP SECONDS} reads FOLDER/0, FOLDER/1 and so on over one
 * connection, DEPTH at a time, and prints the reads a second.
 */
public class JavaReads implements AsyncCallback.DataCallback {
    private final AtomicLong answered = new AtomicLong();
    private final ZooKeeper client;
    private final String[] paths;

    JavaReads(String hosts, String folder, int keys) throws Exception {
        client = new ZooKeeper(hosts, 30_000, event -> {});
        paths = new String[keys];
        java.util.Arrays.setAll(paths, key -> folder + "/" + key);
    }

    void read(long number) {
        client.getData(paths[(int) (number % paths.length)], false, this, null);
    }

    @Override
    public void processResult(int code, String path, Object context, byte[] data, Stat stat) {
        if (code != 0) {
            System.err.println("reading " + path + " failed with " + code);
            Runtime.getRuntime().halt(1);
        }
        read(answered.incrementAndGet());
    }

    public static void main(String[] args) throws Exception {
        JavaReads reads = new JavaReads(args[0], args[1], Integer.parseInt(args[2]));
        reads.client.exists(args[1], false);
        for (int number = Integer.parseInt(args[3]); number > 0; number--) {
            reads.read(number);
        }
        Thread.sleep((long) (Double.parseDouble(args[4]) * 1000));
        long before = reads.answered.get();
        long began = System.nanoTime();
        Thread.sleep((long) (Double.parseDouble(args[5]) * 1000));
        System.out.println((reads.answered.get() - before) * 1e9 / (System.nanoTime() - began));
        Runtime.getRuntime().halt(0);
    }
}
