"""Fixtures that start servers and connect kazoo to them.

`make interop PYTEST_FLAGS=--server=zookeeper` runs the same tests against Apache ZooKeeper, which shows
that they expect nothing but its behaviour.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Protocol, cast

import pytest
from kazoo.client import KazooClient
from servers import Cluster, Kind, Settings


class Launch(Protocol):
    def __call__(self, size: int = 1, settings: Settings | None = None) -> Cluster: ...


class Connect(Protocol):
    def __call__(self, hosts: str, **options: object) -> KazooClient: ...


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--server", choices=["rookery", "zookeeper"], default="rookery", help="what to test")


@pytest.fixture(scope="session")
def kind(pytestconfig: pytest.Config) -> Kind:
    return cast(Kind, pytestconfig.getoption("--server"))


@pytest.fixture(scope="session", params=[1, 3], ids=["standalone", "ensemble"])
def cluster(
    request: pytest.FixtureRequest, kind: Kind, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Cluster]:
    """Shared by the tests that stop no server and stay under their own `root`."""
    settings = {"extendedTypesEnabled": "true"}
    jvm_flags = {"znode.container.checkIntervalMs": 100}
    with Cluster(kind, tmp_path_factory.mktemp(kind), request.param, settings, jvm_flags) as shared:
        shared.start()
        yield shared


@pytest.fixture
def launch(kind: Kind, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Launch]:
    """Starts servers for this test alone."""
    with ExitStack() as cleanup:

        def start(size: int = 1, settings: Settings | None = None) -> Cluster:
            own = cleanup.enter_context(
                Cluster(kind, tmp_path_factory.mktemp(kind), size, settings or {}, {})
            )
            own.start()
            return own

        yield start


@pytest.fixture
def connect(launch: Launch) -> Iterator[Connect]:
    """Opens kazoo sessions. It depends on `launch` so that they close before their servers do."""
    with ExitStack() as cleanup:

        def start(hosts: str, **options: object) -> KazooClient:
            retry = {"max_tries": -1, "max_delay": 0.5}
            client = KazooClient(hosts, **{"timeout": 20, "connection_retry": retry, **options})
            cleanup.callback(client.close)
            cleanup.callback(client.stop)
            client.start(timeout=60)
            return client

        yield start


@pytest.fixture
def zk(cluster: Cluster, connect: Connect) -> KazooClient:
    return connect(cluster.hosts)


@pytest.fixture
def root(zk: KazooClient) -> str:
    """An empty node of this test's own."""
    return str(zk.create(f"/{uuid.uuid4().hex}"))
