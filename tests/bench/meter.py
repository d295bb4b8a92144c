"""Runs `rookery bench` and other commands, and reads what processes cost. Linux only."""

import json
import os
import re
import select
import socket
import subprocess
import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from servers import HOST, ROOKERY, Server

SAMPLE_SECONDS = 0.05
PROBE_SECONDS, PROBES_MAX = 0.05, 20
# One reading: the Unix time, the server's CPU seconds, the load tool's, and the server's in the kernel.
Sample = tuple[float, float, float, float]


@dataclass(frozen=True)
class Load:
    """The figures of one run. CPU times are for one operation."""

    per_second: float
    p99_ms: float
    p999_ms: float
    server_us: float
    tool_us: float
    server_kernel_us: float
    unsent: float


def pid_of(server: Server) -> int:
    assert server.process is not None
    return server.process.pid


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads, by the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def kernel_seconds(pid: int) -> float:
    system_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[12]
    return int(system_ticks) / os.sysconf("SC_CLK_TCK")


def peak_mb(server: Server) -> float:
    status = Path(f"/proc/{pid_of(server)}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def live_heap_mb(server: Server) -> float:
    """What a JVM holds after a full collection: the least that any tuning could reach."""
    histogram = subprocess.check_output(["jcmd", str(pid_of(server)), "GC.class_histogram"], text=True)
    return int(re.findall(r"^Total\s+\d+\s+(\d+)", histogram, re.M)[0]) / 2**20


def node_count(server: Server) -> int:
    return int(re.findall(r"Node count: (\d+)", server.four_letter("srvr"))[0])


def bench_command(hosts: str, flags: str, warmup: float, seconds: float) -> list[str]:
    timing = f"-warmup {warmup} -duration {seconds}"
    return [str(ROOKERY), "bench", "--json", *f"-server {hosts} {flags} {timing}".split()]


def run_load(server: Server, flags: str, warmup: float, seconds: float, hosts: str | None = None) -> Load:
    """Any failed or wrong reply is an error. CPU counts only while the tool was measuring."""
    command = bench_command(hosts or server.address, flags, warmup, seconds)
    samples: list[Sample] = []
    pid = pid_of(server)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tool:
        while tool.poll() is None:
            with suppress(OSError):  # The tool has just ended.
                samples.append((time.time(), cpu_seconds(pid), cpu_seconds(tool.pid), kernel_seconds(pid)))
            time.sleep(SAMPLE_SECONDS)
        output = tool.communicate()[0]
    if tool.returncode != 0:
        raise RuntimeError(f"against {server.kind}, {' '.join(command)} failed: {output.decode()}")
    report = json.loads(output)
    total, began = report["total"], report["began"]

    def cost_us(column: int) -> float:
        used = _at(samples, began + report["seconds"], column) - _at(samples, began, column)
        return used * 1e6 / max(int(total["requests"]), 1)

    p99, p999 = total["latency_ms"]["p99"], total["latency_ms"]["p99.9"]
    return Load(total["per_second"], p99, p999, cost_us(1), cost_us(2), cost_us(3), report["unsent"])


def _at(samples: Sequence[Sample], when: float, column: int) -> float:
    """The reading at that time, on the line through the two nearest samples."""
    if len(samples) < 2:
        return 0
    index = min(max(bisect(samples, (when,)), 1), len(samples) - 1)
    before, after = samples[index - 1], samples[index]
    return before[column] + (after[column] - before[column]) * (when - before[0]) / (after[0] - before[0])


@contextmanager
def background_load(server: Server, flags: str) -> Iterator[None]:
    command = bench_command(server.address, flags, 0, 3600)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as tool:
        try:
            yield
            if tool.poll() is not None:
                raise RuntimeError(f"against {server.kind}, {' '.join(command)} ended early")
        finally:
            tool.terminate()


def time_command(*command: object) -> float:
    """Seconds from start to exit. Its output is thrown away."""
    began = time.monotonic()
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(done.args)} failed: {done.stderr}")
    return time.monotonic() - began


def time_start(server: Server, nodes: int) -> float:
    """Seconds until the server serves. It must then have that many nodes."""
    began = time.monotonic()
    server.spawn()
    probes: list[socket.socket] = []
    while not _reports_mode(server, probes):
        if server.process is None or server.process.poll() is not None or time.monotonic() > began + 300:
            raise RuntimeError(f"{server.kind} did not start:\n{server.log.read_text()[-2000:]}")
        time.sleep(0.005)
    seconds = time.monotonic() - began
    for probe in probes:
        probe.close()
    if (count := node_count(server)) < nodes:
        raise RuntimeError(f"{server.kind} serves with {count} of {nodes} nodes")
    return seconds


def _reports_mode(server: Server, probes: list[socket.socket]) -> bool:
    """Asks once more, and still listens for earlier answers: ZooKeeper may give them late or never."""
    with suppress(OSError):
        probes.append(socket.create_connection((HOST, server.port), PROBE_SECONDS))
        probes[-1].sendall(b"srvr")
    if len(probes) > PROBES_MAX:
        probes.pop(0).close()
    for probe in select.select(probes, [], [], PROBE_SECONDS if probes else 0)[0]:
        probes.remove(probe)
        with probe, suppress(OSError):
            if "Mode: " in probe.makefile().read():
                return True
    return False
