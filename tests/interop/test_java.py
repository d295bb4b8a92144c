"""The official Java client, for the operations that kazoo lacks."""

import subprocess
from pathlib import Path

from servers import JAVA, Cluster


def test_the_java_client(cluster: Cluster, root: str) -> None:
    program = Path(__file__).with_name("JavaClient.java")
    run = subprocess.run([*JAVA, program, cluster.hosts, root], capture_output=True, text=True, timeout=150)
    assert (run.returncode, run.stdout) == (0, "all checks passed\n"), run.stderr
