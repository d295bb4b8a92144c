"""Real server processes on loopback: Rookery or Debian's ZooKeeper, from the same settings."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Self, TypeVar

Kind = Literal["rookery", "zookeeper"]
Settings = Mapping[str, object]
T = TypeVar("T")

HOST = "127.0.0.1"
ROOT = Path(__file__).resolve().parents[2]
ROOKERY = Path(os.environ.get("ROOKERY", ROOT / "target/release/rookery")).resolve()
# Debian's zookeeper.jar names its other dependencies itself.
JARS = ["zookeeper", "slf4j-nop", "netty-codec", "netty-resolver", "servlet-api"]
CLASSPATH = os.environ.get("ZOOKEEPER_CLASSPATH", ":".join(f"/usr/share/java/{jar}.jar" for jar in JARS))
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", CLASSPATH]
DEFAULTS: Settings = {
    "tickTime": 1000,
    "initLimit": 20,
    "syncLimit": 10,
    "clientPortAddress": HOST,
    "maxClientCnxns": 0,
    "admin.enableServer": "false",
    "4lw.commands.whitelist": "*",
}


def eventually(probe: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    """Repeats the probe until it gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return result


class Server:
    """One process and its folder. A change to `settings` takes effect at the next start."""

    def __init__(self, kind: Kind, home: Path, settings: Settings, jvm_flags: Settings) -> None:
        self.kind = kind
        self.home = home
        self.data = home / "data"
        self.config = home / "zoo.cfg"
        self.log = home / "server.log"
        self.settings = {**DEFAULTS, "dataDir": self.data, **settings}
        self.jvm_flags = [f"-D{name}={value}" for name, value in jvm_flags.items()]
        self.java = JAVA
        self.port = int(str(self.settings["clientPort"]))
        self.address = f"{HOST}:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None
        self.data.mkdir(parents=True)

    def spawn(self) -> None:
        self.config.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        command = [str(ROOKERY), "server"]
        if self.kind == "zookeeper":
            command = [*self.java, *self.jvm_flags, "org.apache.zookeeper.server.quorum.QuorumPeerMain"]
        env = {**os.environ, "SERVER_JVMFLAGS": " ".join(self.jvm_flags), "JVMFLAGS": ""}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*command, self.config], stdout=log, stderr=log, env=env)

    def await_serving(self) -> None:
        def serving() -> str | None:
            if self.process is None or self.process.poll() is not None:
                raise RuntimeError(f"{self.kind} is not running:\n{self.log.read_text()[-2000:]}")
            return self.mode()

        eventually(serving, f"{self.kind} to serve; see {self.log}")

    def start(self) -> None:
        self.spawn()
        self.await_serving()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Returns the exit status."""
        if self.process is None:
            return None
        self.process.send_signal(how)
        return self.process.wait(30)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def four_letter(self, word: str, timeout: float = 10) -> str:
        with socket.create_connection((HOST, self.port), timeout) as connection:
            connection.sendall(word.encode())
            return connection.makefile(encoding="utf-8").read()

    def mode(self) -> str | None:
        """standalone, leader, follower, observer or read-only; None while not serving."""
        try:
            # ZooKeeper may never answer a connection made while it starts.
            lines = self.four_letter("srvr", timeout=1).splitlines()
        except OSError:
            return None
        return next((line.removeprefix("Mode: ") for line in lines if line.startswith("Mode: ")), None)


class Cluster:
    """A standalone server if `size` is 1, or else an ensemble. Leaving the `with` block kills it."""

    def __init__(self, kind: Kind, home: Path, size: int, settings: Settings, jvm_flags: Settings) -> None:
        self._cleanup = ExitStack()
        ids = range(1, size + 1)
        lines = {f"server.{n}": f"{HOST}:{self.free_port()}:{self.free_port()}" for n in ids if size > 1}
        self.servers: list[Server] = []
        for n in ids:
            own = {"clientPort": self.free_port(), **lines, **settings}
            server = Server(kind, home / f"server{n}", own, jvm_flags)
            if size > 1:
                (server.data / "myid").write_text(f"{n}\n")
            self._cleanup.callback(server.kill)
            self.servers.append(server)
        self.hosts = ",".join(server.address for server in self.servers)

    def free_port(self) -> int:
        """Bound but not listening, a port stays ours across restarts, yet a server can listen on it."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        return int(holder.getsockname()[1])

    def start(self) -> None:
        for server in self.servers:
            server.spawn()
        for server in self.servers:
            server.await_serving()

    def leader(self) -> Server:
        def find() -> Server | None:
            return next((s for s in self.servers if s.mode() in ("leader", "standalone")), None)

        return eventually(find, "a leader")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
