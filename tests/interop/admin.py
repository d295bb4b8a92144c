"""Servers with their admin ports open, for the tests of monitoring."""

import json
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from servers import HOST, Cluster, Kind, Server, Settings

# Everything here is on loopback, whatever proxy the environment names.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def watched(kind: Kind, home: Path, size: int = 1, settings: Settings | None = None) -> Iterator[Cluster]:
    own = {"admin.enableServer": "true", "admin.serverAddress": HOST, **(settings or {})}
    with Cluster(kind, home, size, own, {}) as cluster:
        for server in cluster.servers:
            ports = {name: cluster.free_port() for name in ("admin.serverPort", "metricsProvider.httpPort")}
            server.settings.update(ports)
        cluster.start()
        yield cluster


def admin_url(server: Server) -> str:
    return f"http://{HOST}:{server.settings['admin.serverPort']}"


def fetch_json(url: str, headers: dict[str, str] | None = None, body: object = None) -> dict[str, Any]:
    data = None if body is None else json.dumps(body).encode()
    with OPENER.open(urllib.request.Request(url, data, headers or {}), timeout=120) as response:
        return dict(json.load(response))
