import java.util.stream.Collectors;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;

/** Usage: SecureClient (HOSTS PROPERTIES_FILE)... Prints one line for each: its identities, or "refused". */
public class SecureClient {
    public static void main(String[] args) throws Exception {
        for (int at = 0; at < args.length; at += 2) {
            ZooKeeper zk = new ZooKeeper(args[at], 20_000, event -> {}, new ZKClientConfig(args[at + 1]));
            try {
                zk.exists("/", false);
                System.out.println(zk.whoAmI().stream().map(id -> id.getAuthScheme() + ": " + id.getUser())
                        .collect(Collectors.joining(" ")));
                zk.close();
            } catch (KeeperException refusal) {
                System.out.println("refused");
            }
        }
        // A refused client would go on trying.
        System.exit(0);
    }
}
