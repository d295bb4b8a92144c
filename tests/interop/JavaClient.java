import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/** Usage: JavaClient HOSTS ROOT. Works under ROOT, which must exist, and throws at the first surprise. */
public class JavaClient {
    static final byte[] DATA = {1, 2, 3};
    static ZooKeeper zk;
    static String root;

    public static void main(String[] args) throws Exception {
        Events states = new Events();
        zk = new ZooKeeper(args[0], 20_000, states);
        root = args[1];
        states.expect("None null");
        // The root was made through another member. A write is ordered after it, wherever it is sent.
        zk.setData(root, null, -1);

        multiAndMultiRead();
        recursiveWatch();
        containersAndTtlNodesAreReaped();
        ephemeralsAndDescendants();
        identities();
        zk.close();
        System.out.println("all checks passed");
    }

    static void multiAndMultiRead() throws Exception {
        String path = root + "/multi";
        zk.multi(List.of(Op.create(path, null, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT), Op.setData(path, DATA, 0)));
        List<OpResult> read = zk.multi(List.of(Op.getData(path), Op.getData(path + "/no"), Op.getChildren(root)));
        check(1, ((OpResult.GetDataResult) read.get(0)).getStat().getVersion());
        check(KeeperException.Code.NONODE.intValue(), ((OpResult.ErrorResult) read.get(1)).getErr());
        check(List.of("multi"), ((OpResult.GetChildrenResult) read.get(2)).getChildren());
    }

    static void recursiveWatch() throws Exception {
        Events events = new Events();
        zk.addWatch(root + "/tree", events, AddWatchMode.PERSISTENT_RECURSIVE);
        String tree = create("/tree", CreateMode.PERSISTENT);
        String leaf = create("/tree/leaf", CreateMode.PERSISTENT);
        zk.setData(leaf, DATA, -1);
        zk.delete(leaf, -1);
        zk.removeAllWatches(tree, Watcher.WatcherType.Any, false);
        events.expect("NodeCreated " + tree, "NodeCreated " + leaf, "NodeDataChanged " + leaf, "NodeDeleted " + leaf,
                "PersistentWatchRemoved " + tree);
    }

    static void containersAndTtlNodesAreReaped() throws Exception {
        Events events = new Events();
        String container = create("/container", CreateMode.CONTAINER);
        zk.exists(container, events);
        zk.delete(create("/container/only", CreateMode.PERSISTENT), -1);
        events.expect("NodeDeleted " + container);

        String brief = root + "/brief";
        zk.addWatch(brief, events, AddWatchMode.PERSISTENT);
        zk.create(brief, DATA, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_WITH_TTL, new Stat(), 100);
        events.expect("NodeCreated " + brief, "NodeDeleted " + brief);
    }

    static void ephemeralsAndDescendants() throws Exception {
        String group = create("/group", CreateMode.PERSISTENT);
        create("/group/a", CreateMode.PERSISTENT);
        String member = create("/group/a/member-", CreateMode.EPHEMERAL_SEQUENTIAL);
        check(group + "/a/member-0000000000", member);
        check(List.of(member), zk.getEphemerals(group));
        check(2, zk.getAllChildrenNumber(group));
    }

    static void identities() throws Exception {
        zk.addAuthInfo("digest", "app:password".getBytes());
        check(List.of("digest:app", "ip:127.0.0.1"),
                zk.whoAmI().stream().map(id -> id.getAuthScheme() + ":" + id.getUser()).sorted().toList());
    }

    static String create(String path, CreateMode mode) throws Exception {
        return zk.create(root + path, DATA, OPEN_ACL_UNSAFE, mode);
    }

    static void check(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + " but got " + actual);
        }
    }

    static class Events implements Watcher {
        final BlockingQueue<String> seen = new LinkedBlockingQueue<>();

        @Override
        public void process(WatchedEvent event) {
            seen.add(event.getType() + " " + event.getPath());
        }

        void expect(String... events) throws InterruptedException {
            for (String event : events) {
                check(event, seen.poll(60, TimeUnit.SECONDS));
            }
        }
    }
}
