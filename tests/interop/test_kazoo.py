"""kazoo's operations and recipes, on a standalone server and on an ensemble."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import pytest
from conftest import Connect
from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.protocol.states import WatchedEvent
from kazoo.security import make_digest_acl
from servers import Cluster, eventually


def test_versions_guard_a_node(zk: KazooClient, root: str) -> None:
    path = zk.create(f"{root}/zoë", b"one")
    assert zk.set(path, b"two", version=0).version == 1
    with pytest.raises(exceptions.BadVersionError):
        zk.delete(path, version=0)
    with pytest.raises(exceptions.NodeExistsError):
        zk.create(path)
    with pytest.raises(exceptions.NotEmptyError):
        zk.delete(root)
    data, stat = zk.get(path)
    assert (data, stat.dataLength, stat.mzxid > stat.czxid) == (b"two", 3, True)
    zk.delete(path, version=1)
    assert zk.exists(path) is None


def test_a_value_of_a_megabyte_comes_back_whole(zk: KazooClient, root: str) -> None:
    value = bytes(range(250)) * 4000
    zk.set(root, value)
    assert zk.get(root)[0] == value


def test_pipelined_requests_keep_their_order(zk: KazooClient, root: str) -> None:
    pending = [(zk.create_async(f"{root}/n", sequence=True), zk.exists_async(root)) for _ in range(300)]
    seen = [(created.get(60), stat.get(60).numChildren) for created, stat in pending]
    assert seen == [(f"{root}/n{n:010}", n + 1) for n in range(300)]


def test_a_failed_transaction_changes_nothing(zk: KazooClient, root: str) -> None:
    transaction = zk.transaction()
    transaction.create(f"{root}/a")
    transaction.check(root, 7)
    transaction.set_data(root, b"changed")
    assert [type(result) for result in transaction.commit()] == [
        exceptions.RolledBackError,
        exceptions.BadVersionError,
        exceptions.RuntimeInconsistency,
    ]
    assert (zk.get_children(root), zk.get(root)[0]) == ([], b"")


def test_watches_fire_once_and_in_order(
    cluster: Cluster, connect: Connect, zk: KazooClient, root: str
) -> None:
    events: Queue[WatchedEvent] = Queue()
    zk.get(root, watch=events.put)
    zk.exists(f"{root}/a", watch=events.put)
    zk.get_children(root, watch=events.put)
    writer = connect(cluster.hosts)
    writer.set(root, b"1")
    writer.set(root, b"2")
    writer.create(f"{root}/a")
    seen = [events.get(timeout=60) for _ in range(3)]
    assert [(e.type, e.path) for e in seen] == [("CHANGED", root), ("CREATED", f"{root}/a"), ("CHILD", root)]


def test_an_ephemeral_node_ends_with_its_session(
    cluster: Cluster, connect: Connect, zk: KazooClient, root: str
) -> None:
    owner = connect(cluster.hosts)
    path, stat = owner.create(f"{root}/alive", ephemeral=True, include_data=True)
    assert stat.ephemeralOwner == owner.client_id[0]
    with pytest.raises(exceptions.NoChildrenForEphemeralsError):
        owner.create(f"{path}/child")
    owner.stop()
    eventually(lambda: zk.sync(root) and zk.exists(path) is None, "the node to go")


def test_an_acl_admits_only_its_user(cluster: Cluster, connect: Connect, zk: KazooClient, root: str) -> None:
    path = zk.create(f"{root}/private", b"kept", acl=[make_digest_acl("app", "right", all=True)])
    zk.add_auth("digest", "app:wrong")
    with pytest.raises(exceptions.NoAuthError):
        zk.get(path)
    user = connect(cluster.hosts, auth_data=[("digest", "app:right")])
    user.sync(path)
    assert user.get(path)[0] == b"kept"


def test_a_lock_keeps_updates_apart(cluster: Cluster, connect: Connect, zk: KazooClient, root: str) -> None:
    def add_ten(client: KazooClient) -> None:
        for _ in range(10):
            with client.Lock(f"{root}/lock"):
                client.set(root, client.get(root)[0] + b"x")

    with ThreadPoolExecutor() as pool:
        list(pool.map(add_ten, [connect(server.address) for server in cluster.servers * 3]))
    zk.sync(root)
    assert len(zk.get(root)[0]) == 30 * len(cluster.servers)
