"""The groups that time a start with a million nodes: a restart, an import, and a new member's catch-up."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from meter import background_load, live_heap_mb, peak_mb, run_load, time_start
from rig import KINDS, Pair, Rig
from servers import Kind, eventually
from tables import Figure, Figures

NODES = 1_000_000
# As zkServer.sh gives it.
DEFAULT_HEAP = "1000m"
CATCH_UP_WRITES_PER_SECOND = 5000


@dataclass(frozen=True)
class Million:
    peak_mb: Pair[float]
    live_heap_mb: float
    restart_seconds: Pair[float]
    # A copy of the `version-2` from which ZooKeeper restarted.
    files: Path


@cache
def _million(rig: Rig) -> Million:
    """Fills each server, writes for long enough that it snapshots, kills it and starts it again."""
    peaks, restarts, heap, files = [], [], 0.0, rig.home / "million"
    for kind in KINDS:
        server = rig.cluster(kind, heap=DEFAULT_HEAP).servers[0]
        server.start()
        run_load(server, f"{rig.tree(NODES)} -mix set -connections 32 -depth 32", 0, rig.effort.period(5))
        rig.await_quiet(server)
        peaks.append(peak_mb(server))
        if kind == "zookeeper":
            heap = live_heap_mb(server)
            shutil.copytree(server.data / "version-2", files)
        server.kill()
        restarts.append(time_start(server, rig.effort.count(NODES)))
        server.kill()
    return Million(Pair(*peaks), heap, Pair(*restarts), files)


def footprint(rig: Rig) -> list[Figure]:
    million, table = _million(rig), Figures(f"{rig.effort.count(NODES):,} nodes")
    memory = table.add("Peak memory", million.peak_mb, "MB")
    table.add(
        "The same, against ZooKeeper's live heap alone",
        Pair(million.live_heap_mb, million.peak_mb.ours),
        "MB",
    )
    return [memory, table.add("Restart after kill -9", million.restart_seconds, "s")]


def moving_in(rig: Rig) -> None:
    million, server, nodes = _million(rig), rig.server("rookery"), rig.effort.count(NODES)
    shutil.copytree(million.files, server.data / "version-2")
    seconds = Pair(million.restart_seconds.theirs, time_start(server, nodes))
    server.kill()
    Figures("Import").add(f"A start on ZooKeeper's files, with {nodes:,} nodes", seconds, "s")


def catch_up(rig: Rig) -> None:
    seconds = Pair(*(_time_catch_up(rig, kind) for kind in KINDS))
    case = f"{rig.effort.count(NODES):,} nodes, under {CATCH_UP_WRITES_PER_SECOND:,} writes/s"
    Figures("An empty member of three catches up").add(case, seconds, "s")


def _time_catch_up(rig: Rig, kind: Kind) -> float:
    cluster = rig.cluster(kind, size=3, heap="2g")
    *founders, joiner = cluster.servers
    for server in founders:
        shutil.copytree(_million(rig).files, server.data / "version-2")
    # A bare majority of Rookery's members waits for the rest before it first forms.
    first = cluster.servers if kind == "rookery" else founders
    for server in first:
        server.spawn()
    for server in first:
        server.await_serving()
    joiner.kill()
    shutil.rmtree(joiner.data / "rookery", ignore_errors=True)
    leader = cluster.leader()
    for server in founders:
        rig.await_quiet(server)
    with background_load(
        leader, f"{rig.tree(NODES)} -mix set -connections 8 -rate {CATCH_UP_WRITES_PER_SECOND}"
    ):
        eventually(lambda: leader.four_letter("cons").count("sid=") > 8, "the load to start")
        seconds = time_start(joiner, rig.effort.count(NODES))
    for server in cluster.servers:
        server.kill()
    return seconds
