"""Moving in from Debian's ZooKeeper and back out, on the files that it writes during the test."""

import itertools
import json
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

import pytest
from conftest import Connect
from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import KazooException
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl
from servers import ROOKERY, Cluster, Kind, Server, eventually

Nodes = dict[str, tuple[Any, ...]]


def data(*arguments: object) -> list[dict[str, Any]]:
    command = [str(ROOKERY), "data", *map(str, arguments), "--json"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return [json.loads(line) for line in lines]


def nodes(zk: KazooClient, top: str = "/app") -> Nodes:
    zk.sync(top)
    found: Nodes = {}
    level = [top]
    while level:
        asked = [(p, zk.get_async(p), zk.get_acls_async(p), zk.get_children_async(p)) for p in level]
        found |= {path: (*value.get(), acl.get()[0]) for path, value, acl, _ in asked}
        level = [f"{path}/{name}" for path, _, _, children in asked for name in children.get()]
    return found


def switch(cluster: Cluster, kind: Kind) -> None:
    for server in cluster.servers:
        server.kill()
        server.kind = kind
    cluster.start()


def refusal(server: Server) -> str:
    server.kill()
    server.kind = "rookery"
    with pytest.raises(RuntimeError) as failure:
        server.start()
    return str(failure.value)


class Writer(threading.Thread):
    """Creates and changes nodes without pause, and remembers each create that was acknowledged."""

    def __init__(self, zk: KazooClient) -> None:
        super().__init__(daemon=True)
        self.zk = zk
        self.acknowledged: dict[str, bytes] = {}
        self.done = threading.Event()

    def run(self) -> None:
        for number in itertools.takewhile(lambda _: not self.done.is_set(), itertools.count()):
            value = f"{id(self)}-{number}".encode()
            multi = self.zk.transaction()
            multi.create("/app/load/n-", value, sequence=True)
            multi.set_data("/app/load", value)
            try:
                self.acknowledged[multi.commit()[0]] = value
            except KazooException:
                continue

    def await_more(self, count: int) -> None:
        goal = len(self.acknowledged) + count
        eventually(lambda: len(self.acknowledged) >= goal, "writes to be acknowledged")


def test_an_ensemble_moves_in_under_load_and_back_out(tmp_path: Path, connect: Connect) -> None:
    settings = {"snapCount": 100, "preAllocSize": 64, "maxSessionTimeout": 60_000}
    with Cluster("zookeeper", tmp_path, 3, settings, {}) as cluster:
        cluster.start()
        holder = connect(cluster.hosts, timeout=60)
        states: list[str] = []
        holder.add_listener(states.append)
        holder.ensure_path("/app/load")
        lock = holder.Lock("/app/lock", "holder")
        assert lock.acquire(timeout=10)
        session = holder.client_id
        writers = [Writer(connect(cluster.hosts, timeout=60)) for _ in range(3)]
        for writer in writers:
            writer.start()
        writers[0].await_more(100)

        switch(cluster, "rookery")
        for writer in writers:
            writer.await_more(50)
            writer.done.set()
            writer.join()
        eventually(lambda: holder.connected, "the holder to reconnect")
        rival = connect(cluster.hosts)
        assert not rival.Lock("/app/lock", "rival").acquire(blocking=False)
        assert holder.client_id == session
        on_rookery = nodes(holder)
        for writer in writers:
            assert {path: on_rookery[path][0] for path in writer.acknowledged} == writer.acknowledged
        for server in cluster.servers:
            assert nodes(connect(server.address)) == on_rookery

        for server in cluster.servers:
            server.stop()
        reports = [(data("check", server.config)[0], server) for server in cluster.servers]
        _, newest = max(reports, key=lambda pair: (pair[0]["epoch"], int(pair[0]["zxid"], 16)))
        data("export", newest.config, tmp_path / "out")
        for server in cluster.servers:
            (server.data / "version-2").rename(server.data / "version-2.old")
            shutil.copytree(tmp_path / "out/version-2", server.data / "version-2")
        switch(cluster, "zookeeper")
        for server in cluster.servers:
            assert nodes(connect(server.address)) == on_rookery
        eventually(lambda: holder.connected, "the holder to reconnect")
        assert lock.contenders() == ["holder"]
        assert holder.client_id == session
        assert KazooState.LOST not in states
        for server in cluster.servers:
            assert "two histories" in refusal(server)


def test_members_move_in_and_out_with_their_dynamic_files(tmp_path: Path, connect: Connect) -> None:
    settings = {"reconfigEnabled": "true", "skipACL": "yes", "preAllocSize": 64}
    with Cluster("zookeeper", tmp_path, 3, settings, {}) as cluster:
        for server in cluster.servers:
            server.settings["dataLogDir"] = server.home / "log"
        cluster.start()
        zk = connect(cluster.leader().address)
        zk.create("/app/a", b"1", makepath=True)
        leaving = next(n for n, server in enumerate(cluster.servers) if server.mode() == "follower")
        zk.reconfig(joining=None, leaving=str(leaving + 1), new_members=None)
        cluster.servers.pop(leaving).kill()
        saved = "dynamic." + zk.get("/zookeeper/config")[0].decode().split("version=")[1]
        eventually(lambda: all(saved in it.config.read_text() for it in cluster.servers), "the new files")
        for server in cluster.servers:
            # `spawn` writes the settings out, so they have to be what ZooKeeper has made of them.
            lines = (line.partition("=") for line in server.config.read_text().splitlines())
            server.settings = {key: value for key, _, value in lines}
        members, expected = zk.get("/zookeeper/config")[0], nodes(zk)

        switch(cluster, "rookery")
        zk = connect(cluster.servers[0].address)
        assert (zk.get("/zookeeper/config")[0], nodes(zk)) == (members, expected)
        zk.create("/app/b")
        expected = nodes(zk)
        assert nodes(connect(cluster.servers[1].address)) == expected
        for server in cluster.servers:
            server.kill()
        data("export", cluster.servers[0].config, tmp_path / "out")
        for server in cluster.servers:
            for folder in (server.data, server.home / "log"):
                (folder / "version-2").rename(folder / "version-2.old")
            shutil.copytree(tmp_path / "out/version-2", server.data / "version-2")
        switch(cluster, "zookeeper")
        zk = connect(cluster.servers[1].address)
        assert (zk.get("/zookeeper/config")[0], nodes(zk)) == (members, expected)


@pytest.mark.parametrize(
    "flags",
    [
        {"zookeeper.snapshot.compression.method": "gz", "file.encoding": "US-ASCII"},
        {"zookeeper.snapshot.compression.method": "snappy", "file.encoding": "UTF-8"},
        {"zookeeper.digest.enabled": "false", "zookeeper.closeSessionTxn.enabled": "false"},
    ],
    ids=["gzip-ascii", "snappy-utf8", "as-before-3.6"],
)
def test_a_server_moves_in_and_out_and_in(flags: dict[str, str], tmp_path: Path, connect: Connect) -> None:
    settings = {"snapCount": 20, "preAllocSize": 64, "dataLogDir": tmp_path / "log"}
    with Cluster("zookeeper", tmp_path, 1, settings, flags) as cluster:
        cluster.start()
        [server] = cluster.servers
        zk, brief = connect(server.address), connect(server.address)
        zk.create("/app/café", b"\xff", makepath=True)
        zk.set_acls("/app/café", [*OPEN_ACL_UNSAFE, make_digest_acl("user", "secret", all=True)])
        zk.create("/app/held", ephemeral=True)
        brief.create("/app/brief", ephemeral=True)
        for number in range(50):
            zk.create("/app/n-", b"%d" % number, sequence=True)
        brief.stop()
        expected = nodes(zk)
        assert [step["type"] for step in data("history", server.config, "/app/brief")] == ["create", "delete"]
        [report] = data("check", server.config)
        assert report["digestZxid"] == (None if "zookeeper.digest.enabled" in flags else report["zxid"])

        switch(cluster, "rookery")
        zk = connect(server.address)
        assert nodes(zk) == expected
        zk.create("/app/from-rookery")
        expected = nodes(zk)
        server.stop()
        data("export", server.config, server.data)
        switch(cluster, "zookeeper")
        zk = connect(server.address)
        assert nodes(zk) == expected
        zk.create("/app/from-zookeeper")
        expected = nodes(zk)

        assert "two histories" in refusal(server)
        for folder in (server.data, tmp_path / "log"):
            (folder / "rookery").rename(folder / "rookery.old")
        server.start()
        assert nodes(connect(server.address)) == expected
