"""`rookery cli` beside zkCli.sh: the same commands, on the same server, give the same results.

The reference is Debian's 3.8.0. With ZOOKEEPER_CLASSPATH naming 3.9's jars, it is that release, and the
flags that 3.9 added are compared too.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
from conftest import Launch
from servers import JAVA, ROOKERY, ROOT, Cluster, Kind

HAS_39 = "zookeeper-3.9" in os.environ.get("ZOOKEEPER_CLASSPATH", "")
ZKCLI = [*JAVA, "org.apache.zookeeper.ZooKeeperMain"] if HAS_39 else ["/usr/share/zookeeper/bin/zkCli.sh"]
OURS = [str(ROOT / "scripts/zkCli.sh")]


EVERY_COMMAND = """
create /t one
create /t again
create /t/null
create /t/empty ""
create "/t/a b" 'say "é" \\n #1'
create /t/json {"k":'v'}
create -s /t/job- x
create -s /t/ x
create -e /t/here
create -se /t/both-
create /t/here/below
create /t/no/parent
create -c /t/box
create -t 600000 /t/lease
create -s -t 600000 /t/lease-
create -c -e /t/bad
create -t 5 -e /t/bad
create -t 5 -c /t/bad
create -t 0 /t/bad
create -t soon /t/bad
create /t/bad x nosuch:id:r
create /t/odd x world:anyone:rwxcda,nonsense
create /t/box/inner x
create /t/box/inner/leaf x
create
history
redo 16
redo 99
get /t
get -s /t
get /t/null
get /t/empty
get "/t/a b"
get /t/json
get /t/missing
get relative
get /t/
get /t//x
get /t/../x
get -z /t
set /t two
set -v 1 /t three -s
set -v 1 /t stale
set /t -- -1
get /t
set /t x -v
ls /t
ls -s /t/box
ls -R /t
ls /t/null
ls /t/missing
ls -R /t/missing
ls
stat /t/here
stat /t/missing
getAllChildrenNumber /t
getEphemerals /t/h
getEphemerals /none
sync /t
delete /t
delete -v 7 /t/null
delete -v 0 /t/null
delete /t/empty 0
delete /t/missing
getAcl -s /t
whoami
create /t/private x digest:dee:Y3+3H0oaVxCUZcY+aU7pEbGTpAA=:cdrwa,world:anyone:a
get /t/private
ls /t/private
addauth digest dee:secret
setAcl -s /t/private auth::cdrwa,ip:192.0.2.0/24:r
getAcl /t/private
setAcl -v 0 /t/private world:anyone:cdrwa
setAcl /t/private nosuch:id:r
setAcl -R /t/box world:anyone:cdra
getAcl /t/box/inner/leaf
set /t/box/inner x
setAcl /t
listquota /t/box
setquota -n 10 /t/box
listquota /t/box
setquota -B 5000 /t/box
setquota -N 2 /t/box
setquota -b 1 /t/box
listquota /t/box
setquota -n 5 /t
setquota -n 5 /t/box/inner
setquota -n 5 /t/missing
setquota -n 0 /t/box
setquota -b -1 /t/box
setquota -n many /t/box
setquota -n 5 /zookeeper/quota/t
delquota -N /t/box
listquota /t/box
delquota /t/box
delquota /t/box
ls /zookeeper/quota
get -w /t
set /t four
sync /t
ls -w /t/box
stat -w /t/box/new
create /t/box/new
sync /t
get /t/json watch
removewatches /t/json -d
sync /t
removewatches /t/json
ls /t/odd watch
removewatches /t/odd -c -l
sync /t
addWatch -m sometimes /t
addWatch /t/box
delete /t/box/inner/leaf
sync /t
printwatches off
printwatches
delete /t/box/new
sync /t
removewatches /t/box -a
sync /t
printwatches on
addWatch -m persistent /t/odd
create /t/odd/child
sync /t
config
config -c -s
reconfig
reconfig -add server.9=127.0.0.1:1:2 -members server.9=127.0.0.1:1:2
reconfig -v zz -remove 9
reconfig -remove 9
version
bogus
deleteall /t/missing
deleteall -b x /t
deleteall /t/box -b 2
setAcl /t/private world:anyone:cdrwa
close
ls /t
connect
ls /t
deleteall /t
get /t
quit
ls /never
"""

# 3.8.0 reports a refused `deleteall` only if it wins a race.
NEW_IN_39 = """
create /n
set -b /n AAEC/yBoZWxsbywgd29ybGQsIGFuZCBtb3Jl
get -b /n
get -x /n
addWatch /n
removewatches /n -p
removewatches /n -r
sync /n
create /n/locked x world:anyone:cra
create /n/locked/in
deleteall /n
setAcl /n/locked world:anyone:cdrwa
deleteall /n
"""

NORMALISED = [
    # The banner, and news of the connection.
    (r"^(/usr/bin/java|Connecting to .*|Welcome to ZooKeeper!|JLine support is .*|SLF4J.*)\n", ""),
    # An event is two writes from another thread, so anything may come between them.
    (r"\nWatchedEvent state:\w+ type:None path:null.*\n", ""),
    (r"\nWATCHER::\n", ""),
    # Times, ids and versions.
    (r"^([cm]time) = \w{3} \w{3} \d\d \d\d:\d\d:\d\d \w+ \d{4}$", r"\1 = TIME"),
    (r"0x[1-9a-f][0-9a-f]*$", "ID"),
    (r" zxid: -?\d+$", " zxid: N" if HAS_39 else ""),
    (r"^(ZooKeeper CLI version:) 3\.\d.*", r"\1"),
    # A Java class's name, and the usage of commands that only one side has.
    (r"^org\.apache\.commons\.cli\.\w+: ", ""),
    (r"^\t(du|dump|find|help|load|tree|watch) .*\n", ""),
    *([] if HAS_39 else [(r"^\t(get|set) .*\n", "")]),
]


class Results(NamedTuple):
    stdout: list[str]
    stderr: list[str]
    status: int


def normalised(text: str) -> list[str]:
    for pattern, replacement in NORMALISED:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text.split("\n")


def run(shell: list[str], hosts: str, words: list[str], script: str = "") -> Results:
    env = {**os.environ, "ROOKERY": str(ROOKERY), "LC_ALL": "C.UTF-8", "JVMFLAGS": "-XX:TieredStopAtLevel=1"}
    command = [*shell, "-server", hosts, "-waitforconnection", *words]
    done = subprocess.run(command, input=script, env=env, capture_output=True, encoding="utf-8", check=False)
    return Results(normalised(done.stdout), normalised(done.stderr), done.returncode)


def results_and_events(lines: list[str]) -> tuple[list[str], list[str]]:
    """Where an event falls among zkCli's results is a race, so each kind keeps only its own order."""
    events = [line for line in lines if line.startswith("WatchedEvent")]
    return [line for line in lines if line and line not in events], [*events, f"{lines.count('')} blank"]


@pytest.fixture(scope="module")
def hosts(kind: Kind, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with Cluster(kind, tmp_path_factory.mktemp(kind), 1, {"extendedTypesEnabled": "true"}, {}) as cluster:
        cluster.start()
        yield cluster.hosts


def test_a_script_of_every_command(hosts: str) -> None:
    script = NEW_IN_39 * HAS_39 + EVERY_COMMAND
    theirs, ours = (run(shell, hosts, [], script) for shell in (ZKCLI, OURS))
    assert "Created /t" in ours.stderr
    assert ours.stderr == theirs.stderr
    assert results_and_events(ours.stdout) == results_and_events(theirs.stdout)
    assert ours.status == theirs.status == 1
    listed = {line.split()[0] for line in theirs.stderr if line.startswith("\t")}
    assert listed - {line.split()[0] for line in script.splitlines() if line} == set()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("ls /zookeeper", 0),
        ("listquota /missing", 0),
        ("get /missing", 1),
        ("stat", 1),
        ("bogus", 127),
    ],
)
def test_one_command(hosts: str, command: str, status: int) -> None:
    theirs, ours = (run(shell, hosts, command.split()) for shell in (ZKCLI, OURS))
    assert ours == theirs
    assert ours.status == status


def test_reconfig(launch: Launch, tmp_path: Path) -> None:
    cluster = launch(3, {"reconfigEnabled": "true", "skipACL": "yes"})
    hosts = cluster.leader().address
    lines = [f"server.{n}={s.settings[f'server.{n}']};{s.address}" for n, s in enumerate(cluster.servers, 1)]
    (tmp_path / "members").write_text("# All three.\ntickTime=5\n" + "\r\n".join(lines))
    leaver = next(n for n, server in enumerate(cluster.servers, 1) if server.address != hosts)
    for change, members in [(["-file", str(tmp_path / "members")], 3), (["-remove", str(leaver)], 2)]:
        done = run(OURS, hosts, ["reconfig", *change])
        assert done.stdout[0] == "Committed new configuration:", done.stderr
        assert sum(line.startswith("server.") for line in done.stdout) == members
    theirs, ours = (run(shell, hosts, [], "config -s\nconfig -c\n") for shell in (ZKCLI, OURS))
    # zkCli lists the client addresses in a hash table's order.
    for results in theirs, ours:
        results.stdout[-2:-1] = sorted(re.split("[ ,]", results.stdout[-2]))
    assert ours == theirs


def test_the_script_reads_zookeepers_environment_files(hosts: str, tmp_path: Path) -> None:
    (tmp_path / "java.env").write_text('CLIENT_JVMFLAGS="-Xmx64m -Djute.maxbuffer=100"\n')
    refused = run([*OURS, "--config", str(tmp_path)], hosts, ["create", "/large", "x" * 200])
    assert refused.status == 1
    assert "over the limit of 100" in refused.stderr[0]
