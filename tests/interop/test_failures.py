"""What kazoo sees when a server or a client dies."""

import subprocess
import sys

from conftest import Connect, Launch
from servers import eventually


def test_data_and_sessions_outlive_a_killed_server(launch: Launch, connect: Connect) -> None:
    [server] = launch().servers
    zk = connect(server.address)
    zk.create("/kept", b"value")
    zk.create("/alive", ephemeral=True)
    before = (zk.client_id, zk.get("/kept"), zk.get("/alive"))
    server.kill()
    eventually(lambda: not zk.connected, "kazoo to notice")
    server.start()
    eventually(lambda: zk.connected, "kazoo to reconnect")
    assert (zk.client_id, zk.get("/kept"), zk.get("/alive")) == before


def test_the_session_of_a_dead_client_expires(launch: Launch, connect: Connect) -> None:
    hosts = launch().hosts
    zk = connect(hosts)
    program = """
import os, sys
from kazoo.client import KazooClient
zk = KazooClient(sys.argv[1], timeout=4)
zk.start(60)
zk.create("/workers/one", ephemeral=True, makepath=True)
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program, hosts], check=True)
    eventually(lambda: zk.get_children("/workers") == [], "the session to expire")
    assert zk.exists("/workers").cversion == 2


def test_an_ensemble_outlives_its_leader(launch: Launch, connect: Connect) -> None:
    cluster = launch(3)
    leader = cluster.leader()
    zk = connect(cluster.hosts, command_retry={"max_tries": -1, "max_delay": 0.5})
    zk.create("/alive", ephemeral=True)
    session = zk.client_id
    leader.kill()
    zk.retry(zk.set, "/alive", b"still")
    assert zk.client_id == session

    leader.start()
    returned = connect(leader.address)
    returned.sync("/alive")
    assert returned.get("/alive")[0] == b"still"
