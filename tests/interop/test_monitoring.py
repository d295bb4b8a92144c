"""Words and commands beside Debian's ZooKeeper, a real Prometheus, and HTTPS."""

import http.client
import json
import re
import ssl
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from admin import OPENER, admin_url, fetch_json, watched
from conftest import Connect
from kazoo.client import KazooClient
from kazoo.security import make_digest_acl_credential
from servers import HOST, Kind, Server, eventually

SUPER = {"Authorization": "digest super:sesame"}
SETTINGS = {"DigestAuthenticationProvider.superDigest": make_digest_acl_credential("super", "sesame")}
# Those that reset statistics come last.
WORDS = "ruok isro srvr stat conf cons dirs dump wchs wchc wchp hash gtmk srst crst"
COMMANDS = (
    "ruok srvr stat cons conf icfg dirs dump isro lead lsnp hash obsr voting_view zabstate wchs wchc wchp "
    "gtmk stmk?traceMask=306 nonsense orst srst crst"
)
# What ZooKeeper's own alert rules, and common dashboards and agents, ask for.
METRICS = (
    "version server_state avg_latency min_latency max_latency packets_received packets_sent uptime "
    "num_alive_connections outstanding_requests znode_count watch_count ephemerals_count global_sessions "
    "approximate_data_size local_sessions open_file_descriptor_count max_file_descriptor_count "
    "connection_drop_probability last_client_response_size auth_failed_count non_mtls_local_conn_count "
    "looking_count proposal_count commit_count snap_count connection_request_count connection_rejected "
    "stale_sessions_expired stale_requests throttled_ops bytes_received_count response_bytes sum_fsynctime "
    "digest_mismatches_count cnt_snapshottime cnt_election_time max_dbinittime p99_readlatency "
    "p999_updatelatency sum_node_changed_watch_count p50_prep_processor_queue_time_ms avg_sync_process_time "
    "cnt_app_write_per_namespace peer_state quorum_size learners synced_followers synced_observers "
    "pending_syncs leader_uptime last_proposal_size"
)

Pair = tuple[Server, Server]


@pytest.fixture(scope="module", params=[1, 3], ids=["standalone", "leader"])
def pair(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pair]:
    """Rookery and ZooKeeper, each with one client that has done the same."""

    def prepared(kind: Kind) -> Server:
        cluster = cleanup.enter_context(watched(kind, tmp_path_factory.mktemp(kind), request.param, SETTINGS))
        client = KazooClient(cluster.leader().address, timeout=20)
        cleanup.callback(client.stop)
        client.start(timeout=60)
        client.create("/app/lock", ephemeral=True, makepath=True)
        for result in [client.set_async("/app", b"data") for _ in range(150)]:
            result.get()
        client.get("/app", watch=print)
        return cluster.leader()

    with ExitStack() as cleanup:
        yield prepared("rookery"), prepared("zookeeper")


def outline(text: str) -> list[str]:
    """The kinds of line in a word's answer, without the values that differ from run to run."""
    for pattern in (
        r"(?<=version: )\S+, built on .*",
        r"(?<=Dir=).*",
        r"(?<=expire at )\w+ \w+ \d\d [\d:]+ \w+ \d+",
        r"(?<=lop=)[A-Z]+",
        r"0x[0-9a-f]+|^[0-9a-f]+(?=:)|(?<=version=)\w+|-?\d+(\.\d+)*",
    ):
        text = re.sub(pattern, "#", text, flags=re.MULTILINE)
    return sorted(set(text.split("\n")))


def shape(value: object) -> object:
    """Field names and types. Tables by id and lists are reduced to their kinds of entry."""
    if isinstance(value, dict) and not all(re.fullmatch(r"-?\d+", key) for key in value):
        return {key: shape(field) for key, field in value.items()}
    if isinstance(value, dict | list):
        entries = value.values() if isinstance(value, dict) else value
        return type(value).__name__, sorted(
            {json.dumps(shape(it), sort_keys=True) for it in entries if it != []}
        )
    return "number" if type(value) in (int, float) else type(value).__name__


def test_mntr_has_the_names_that_dashboards_use(pair: Pair) -> None:
    def names(server: Server) -> set[str]:
        in_word = {
            line.split("\t")[0].removeprefix("zk_") for line in server.four_letter("mntr").splitlines()
        }
        return in_word & set(fetch_json(f"{admin_url(server)}/commands/mntr")) & set(METRICS.split())

    theirs = names(pair[1])
    assert len(theirs) >= 40
    eventually(lambda: "cnt_app_write_per_namespace" in names(pair[0]), "the samples")
    assert names(pair[0]) == theirs


def test_the_environment_lacks_only_the_jvm(pair: Pair) -> None:
    ours, theirs = ({line.split("=")[0] for line in it.four_letter("envi").splitlines()} for it in pair)
    assert ours == {key for key in theirs if not key.startswith(("java.", "os.memory."))}
    assert ours - {"Environment:"} <= set(fetch_json(f"{admin_url(pair[0])}/commands/envi"))


@pytest.mark.parametrize("word", WORDS.split())
def test_a_word_has_zookeepers_lines(pair: Pair, word: str) -> None:
    ours, theirs = (outline(server.four_letter(word)) for server in pair)
    if word == "dump" and "server.1" in pair[0].settings:
        # Only the part on sessions differs, where a leader writes what ZooKeeper's followers do.
        ours, theirs = (
            [it for it in lines if not re.match(r"\t#$|#\t|Global|Session Sets", it)]
            for lines in (ours, theirs)
        )
    assert ours == theirs


@pytest.mark.parametrize("command", COMMANDS.split())
def test_a_command_has_zookeepers_fields(pair: Pair, command: str) -> None:
    ours, theirs = (fetch_json(f"{admin_url(server)}/commands/{command}", SUPER) for server in pair)
    assert (ours["command"], ours["error"]) == (theirs["command"], theirs["error"])
    if command == "icfg":
        # ZooKeeper's members give null.
        theirs["initial_configuration"] = theirs["initial_configuration"] or ""
    assert shape(ours) == shape(theirs)


def test_prometheus_scrapes_a_known_load(tmp_path: Path, connect: Connect) -> None:
    provider = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"
    settings = {"metricsProvider.className": provider, "metricsProvider.httpHost": HOST}
    with watched("rookery", tmp_path, 1, settings) as cluster, ExitStack() as cleanup:
        target = f"{HOST}:{cluster.servers[0].settings['metricsProvider.httpPort']}"
        job = {"job_name": "zk", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        address = f"{HOST}:{cluster.free_port()}"
        prometheus = subprocess.Popen(
            [
                "prometheus",
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=db",
                f"--web.listen-address={address}",
            ],
            cwd=tmp_path,
        )
        cleanup.callback(prometheus.wait)
        cleanup.callback(prometheus.kill)

        client = connect(cluster.hosts)
        cleanup.callback(client.stop)
        client.create('/a"b', b"")
        for number in range(40):
            client.create(f'/a"b/{number:02}', b"0123456789", ephemeral=number < 7)
            client.get(f'/a"b/{number:02}', watch=lambda _: None)
        client.set('/a"b/39', b"0123456789")

        def query(expression: str) -> float | None:
            with suppress(OSError):
                answer = fetch_json(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")
                return next((float(it["value"][1]) for it in answer["data"]["result"]), None)
            return None

        expected = {
            "up": 1,
            "znode_count": 5 + 41,
            "ephemerals_count": 7,
            "watch_count": 39,
            "node_changed_watch_count_sum": 1,
            "global_sessions": 1,
            "num_alive_connections": 1,
            "updatelatency_count": 1 + 42,
            "commit_count": 1 + 42,
            "proposal_count": 1 + 42,
            """write_per_namespace_count{key='a"b'}""": 42,
            """read_per_namespace_count{key='a"b'}""": 40,
            "readlatency_count >= bool 40": 1,
            "fsynctime_count >= bool 43": 1,
            'updatelatency{quantile="0.99"} > bool 0': 1,
            "count(stage_work_time_ms_sum > 0)": 5,
            "process_resident_memory_bytes > bool 1e6": 1,
        }
        with suppress(TimeoutError):
            eventually(lambda: all(query(name) == value for name, value in expected.items()), "a scrape")
        assert {name: query(name) for name in expected} == expected


def test_each_server_reads_the_others_snapshot(tmp_path: Path, connect: Connect) -> None:
    with watched("rookery", tmp_path / "rookery", 1, SETTINGS) as cluster:
        client = connect(cluster.hosts)
        client.create("/app", b"data")
        stat = client.exists("/app")
        client.stop()
        request = urllib.request.Request(f"{admin_url(cluster.servers[0])}/commands/snapshot", headers=SUPER)
        with OPENER.open(request) as response:
            zxid, snapshot = int(response.headers["last_zxid"], 16), response.read()
    with watched("zookeeper", tmp_path / "zookeeper") as cluster:
        cluster.servers[0].stop()
        (cluster.servers[0].data / f"version-2/snapshot.{zxid:x}").write_bytes(snapshot)
        cluster.start()
        client = connect(cluster.hosts)
        assert client.get("/app") == (b"data", stat)
        client.set("/app", b"changed by ZooKeeper")
        client.stop()
        # It writes a snapshot as it starts.
        cluster.servers[0].stop()
        cluster.start()
        newest = max(
            cluster.servers[0].data.glob("version-2/snapshot.*"), key=lambda it: int(it.suffix[1:], 16)
        )
    with watched("rookery", tmp_path / "restored", 1, SETTINGS) as cluster:
        url = f"{admin_url(cluster.servers[0])}/commands/restore"
        OPENER.open(urllib.request.Request(url, newest.read_bytes(), SUPER)).close()
        client = connect(cluster.hosts)
        assert client.get("/app")[0] == b"changed by ZooKeeper"
        client.stop()


@pytest.mark.parametrize("setting", ["admin.forceHttps", "admin.portUnification"])
def test_https_takes_the_quorum_stores_and_a_certificate_names_the_operator(
    tmp_path: Path, setting: str
) -> None:
    store = tmp_path / "store.pem"
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ann -keyout - -out -"
    )
    extensions = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    store.write_bytes(subprocess.run([*make.split(), *extensions], check=True, capture_output=True).stdout)
    settings = {
        setting: "true",
        "admin.needClientAuth": "true",
        "ssl.quorum.keyStore.location": store,
        "ssl.quorum.trustStore.location": store,
        "X509AuthenticationProvider.superUser": "CN=ann",
    }
    with watched("rookery", tmp_path, 1, settings) as cluster:
        url, context = f"{admin_url(cluster.servers[0])}/commands", ssl.create_default_context(cafile=store)

        def status(scheme: str, command: str, headers: dict[str, str]) -> int | None:
            handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
            request = urllib.request.Request(f"{url.replace('http', scheme)}/{command}", headers=headers)
            try:
                with urllib.request.build_opener(*handlers).open(request, timeout=60) as response:
                    assert json.load(response)["error"] is None
                    return int(response.status)
            except urllib.error.HTTPError as error:
                return error.code
            except (OSError, http.client.HTTPException):
                return None

        assert status("http", "ruok", {}) == (200 if setting == "admin.portUnification" else None)
        assert status("https", "ruok", {}) is None
        context.load_cert_chain(store)
        assert status("https", "srst", {}) == 401
        assert status("https", "srst", {"Authorization": "x509"}) == 200
