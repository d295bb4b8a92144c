import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryForever;

/** Works Curator's recipes as told on standard input, and answers each line with one. */
public class CuratorPeer {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework curator = CuratorFrameworkFactory.newClient(args[0], new RetryForever(100))) {
            curator.start();
            InterProcessMutex mutex = new InterProcessMutex(curator, "/mutex");
            InterProcessReadWriteLock shared = new InterProcessReadWriteLock(curator, "/shared");
            DistributedAtomicLong counter = new DistributedAtomicLong(curator, "/counter", new RetryForever(10));
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                InterProcessLock lock = switch (words[1]) {
                    case "read" -> shared.readLock();
                    case "write" -> shared.writeLock();
                    default -> mutex;
                };
                System.out.println(switch (words[0]) {
                    case "try" -> lock.acquire(100, TimeUnit.MILLISECONDS);
                    case "acquire" -> lock.acquire(90, TimeUnit.SECONDS);
                    case "add" -> counter.add(Long.valueOf(words[1])).postValue();
                    default -> {
                        lock.release();
                        yield "released";
                    }
                });
            }
        }
    }
}
