"""Rookery beside Debian's ZooKeeper, as Markdown tables. `make bench` runs this.

Where a cell has two figures, ZooKeeper's comes first. Unless a case says otherwise, the tree has 100,000
nodes of 100 bytes, a mix is nine reads to a write, and pipelined is 32 connections, each 32 deep.
"Cores busy" is the server's CPU and the load tool's together: well below the machine's cores, the case
waits on the disk, on wake-ups or on one thread.
"""

import argparse
import os
import re
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import chart
import loads
import starts
import tools
from rig import Effort, Rig
from servers import ROOT
from tables import Figure

Group = Callable[[Rig], list[Figure] | None]
HEADLINE: dict[str, Group] = {"throughput": loads.throughput, "footprint": starts.footprint}
WIDE: dict[str, Group] = {
    "idle": loads.idle,
    "values": loads.values,
    "trees": loads.trees,
    "connections": loads.connections,
    "churn": loads.churn,
    "watches": loads.watches,
    "tail": loads.tail,
    "clients": tools.clients,
    "shell": tools.shell,
    "admin": tools.admin,
    "scale": loads.scale,
    "tls": loads.tls,
    "throttler": loads.throttler,
    "data": tools.data,
    "import": starts.moving_in,
    "ensemble": loads.ensemble,
    "catch-up": starts.catch_up,
}
GROUPS = HEADLINE | WIDE
SETS = {"headline": HEADLINE, "wide": WIDE}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="+", choices=[*SETS, *GROUPS], metavar="GROUP", help="%(choices)s")
    parser.add_argument("--seconds", type=float, default=1, help="how long each turn is measured")
    parser.add_argument("--rounds", type=int, default=1, help="multiplies the number of turns")
    parser.add_argument("--quick", action="store_true", help="only prove that the cases run")
    parser.add_argument(
        "--chart", type=Path, help="where `headline` draws; docs/benchmark.svg unless --quick"
    )
    return parser.parse_args()


def machine() -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    return f"{len(os.sched_getaffinity(0))} cores of {cpu[0]}"


def run(groups: dict[str, Group], effort: Effort) -> tuple[list[Figure], list[str]]:
    """Gives the figures for the chart, and the groups that failed."""
    figures, failed = [], []
    (ROOT / "target").mkdir(exist_ok=True)
    # Not in /tmp, which may be memory, where a flush costs nothing.
    with (
        TemporaryDirectory(prefix="bench-", dir=ROOT / "target") as home,
        chdir(home),
        ExitStack() as cleanup,
    ):
        rig = Rig(Path(home), cleanup, effort)
        for name, group in groups.items():
            began = time.monotonic()
            try:
                figures += group(rig) or []
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"[{name}: {time.monotonic() - began:.0f} s]", file=sys.stderr)
    return figures, failed


def main() -> None:
    arguments = parse_arguments()
    chosen = {name for word in arguments.groups for name in SETS.get(word, [word])}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    caption = f"{machine()}, shared with the load tool. Both servers flush every write."
    if arguments.quick:
        caption = "A quick run: these figures mean nothing."
    print(f"{caption} Load average at the start: {os.getloadavg()[0]:.1f}.")
    print("Where a cell has two figures, ZooKeeper's comes first.")
    effort = Effort(arguments.seconds, arguments.rounds, shrink=100 if arguments.quick else 1)
    figures, failed = run({name: group for name, group in GROUPS.items() if name in chosen}, effort)
    path = arguments.chart or (None if arguments.quick else ROOT / "docs/benchmark.svg")
    if path and set(HEADLINE) <= chosen - set(failed):
        path.write_text(chart.draw(figures, caption))
    if failed:
        sys.exit(f"These groups failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
