"""TLS, DIGEST-MD5 and Kerberos: the Java client against Rookery, and our client against both servers."""

import itertools
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from conftest import Connect
from servers import HOST, JAVA, ROOKERY, Cluster, Kind, Server, Settings, eventually

STORE_TYPES = {"PEM": "pem", "PKCS12": "p12", "JKS": "jks"}
PASSWORD = "hunter2"
AUTH = "org.apache.zookeeper.server.auth"
REQUIRE_SASL = {
    "authProvider.1": f"{AUTH}.SASLAuthenticationProvider",
    "sessionRequireClientSASLAuth": "true",
}
REFUSED = "refused"


def run(folder: Path, command: str, *more: str) -> None:
    subprocess.run([*command.split(), *more], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def stores(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Stores of each type, by openssl and keytool. `trust` vouches for all but the stranger."""
    folder = tmp_path_factory.mktemp("stores")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    run(folder, f"{request} -subj /CN=authority -keyout trust.key -out trust.pem")
    signed = "-CA trust.pem -CAkey trust.key -addext basicConstraints=CA:FALSE"
    for name, flags in {
        "server": f"-subj /CN=server {signed} -addext subjectAltName=IP:{HOST}",
        "ann": f"-subj /O=Rooks/CN=ann {signed}",
        "stranger": "-subj /O=Rooks/CN=ann",
    }.items():
        run(folder, f"{request} {flags} -keyout {name}.key -out {name}.crt")
        parts = [(folder / f"{name}.{suffix}").read_text() for suffix in ("key", "crt")]
        (folder / f"{name}.pem").write_text("".join(parts))
        run(folder, f"openssl pkcs12 -export -in {name}.pem -out {name}.p12 -passout pass:{PASSWORD}")
        source = f"-srckeystore {name}.p12 -srcstorepass {PASSWORD}"
        target = f"-destkeystore {name}.jks -deststoretype JKS -storepass {PASSWORD}"
        run(folder, f"keytool -importkeystore {source} {target}")
    for kind in ("PKCS12", "JKS"):
        store = f"-keystore trust.{STORE_TYPES[kind]} -storetype {kind} -storepass {PASSWORD}"
        run(folder, f"keytool -importcert -noprompt -file trust.pem {store}")
    return folder


def store_settings(prefix: str, stores: Path, name: str, kind: str) -> dict[str, object]:
    settings: dict[str, object] = {}
    for store, stem in {"keyStore": name, "trustStore": "trust"}.items():
        settings[f"{prefix}.{store}.location"] = stores / f"{stem}.{STORE_TYPES[kind]}"
        if kind != "PEM":
            settings[f"{prefix}.{store}.password"] = PASSWORD
    return settings


class Pair:
    """One kind of server and one kind of client."""

    def __init__(self, server: Kind, client: str, home: Path, cleanup: ExitStack) -> None:
        self.server, self.client, self.home, self.cleanup = server, client, home, cleanup
        self.numbers = itertools.count()

    def cluster(self, settings: Settings, jvm_flags: Settings) -> Cluster:
        home = self.home / f"cluster{next(self.numbers)}"
        return self.cleanup.enter_context(Cluster(self.server, home, 1, settings, jvm_flags))

    def expect(self, attempts: list[tuple[str, Settings, str]], jvm_flags: Settings) -> None:
        """Each attempt has hosts, client properties, and the identity that it gets or REFUSED."""
        flags = [f"-D{name}={value}" for name, value in jvm_flags.items()]
        calls = [(hosts, self.properties_file(properties)) for hosts, properties, _ in attempts]
        if self.client == "java":
            program = Path(__file__).with_name("SecureClient.java")
            command = [*JAVA, *flags, str(program), *itertools.chain(*calls)]
            outcomes = subprocess.run(
                command, check=True, stdout=subprocess.PIPE, text=True
            ).stdout.splitlines()
        else:
            outcomes = [self.ask_shell(hosts, file, flags) for hosts, file in calls]
        for (_, properties, expected), outcome in zip(attempts, outcomes, strict=True):
            assert expected in outcome, properties

    def properties_file(self, properties: Settings) -> str:
        file = self.home / f"client{next(self.numbers)}.properties"
        file.write_text("".join(f"zookeeper.{name}={value}\n" for name, value in properties.items()))
        return str(file)

    @staticmethod
    def ask_shell(hosts: str, file: str, flags: list[str]) -> str:
        command = [str(ROOKERY), "cli", "-server", hosts, "-client-configuration", file, "whoami"]
        env = {**os.environ, "CLIENT_JVMFLAGS": " ".join(flags)}
        shell = subprocess.run(command, capture_output=True, text=True, env=env)
        return shell.stdout if shell.returncode == 0 else f"{REFUSED}: {shell.stderr}"


@pytest.fixture(params=[("rookery", "java"), ("rookery", "rookery"), ("zookeeper", "rookery")], ids="-".join)
def pair(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Pair]:
    with ExitStack() as cleanup:
        yield Pair(request.param[0], request.param[1], tmp_path, cleanup)


def test_mutual_tls_with_each_store_type(pair: Pair, stores: Path) -> None:
    def start(kind: str) -> str:
        netty = {"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory"}
        cluster = pair.cluster({**netty, **store_settings("ssl", stores, "server", kind)}, {})
        port = cluster.free_port()
        cluster.servers[0].settings |= {"secureClientPort": port, "secureClientPortAddress": HOST}
        cluster.start()
        return f"{HOST}:{port}"

    # How ZooKeeper reads its own stores is not under test.
    only = start("JKS") if pair.server == "zookeeper" else None
    secure = {"client.secure": "true", "clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty"}
    attempts: list[tuple[str, Settings, str]] = []
    for kind in STORE_TYPES:
        hosts = only or start(kind)
        for name, outcome in {"ann": "x509: CN=ann,O=Rooks", "stranger": REFUSED}.items():
            attempts.append((hosts, {**secure, **store_settings("ssl", stores, name, kind)}, outcome))
    pair.expect(attempts, {})


def log_in(pair: Pair, module: str, sections: dict[str, str], flags: Settings, identity: str) -> None:
    """The JAAS section Right must give the identity, and Wrong must be refused."""
    jaas = pair.home / "jaas.conf"
    jaas.write_text("".join(f"{name} {{ {module} required {text}; }};\n" for name, text in sections.items()))
    flags = {**flags, "java.security.auth.login.config": jaas, "zookeeper.fips-mode": "false"}
    shortening = {"kerberos.removeHostFromPrincipal": "true", "kerberos.removeRealmFromPrincipal": "true"}
    cluster = pair.cluster({**REQUIRE_SASL, **shortening}, flags)
    cluster.start()
    server = {"server.principal": "zookeeper/localhost"}
    attempts: list[tuple[str, Settings, str]] = [
        (cluster.hosts, {**server, "sasl.clientconfig": "Right"}, f"sasl: {identity}"),
        (cluster.hosts, {**server, "sasl.clientconfig": "Wrong"}, REFUSED),
        (cluster.hosts, {"sasl.client": "false"}, REFUSED),
    ]
    pair.expect(attempts, flags)


def test_digest_md5(pair: Pair) -> None:
    sections = {
        "Server": f'user_ann="{PASSWORD}"',
        "Right": f'username="ann" password="{PASSWORD}"',
        "Wrong": 'username="ann" password="wrong"',
    }
    log_in(pair, f"{AUTH}.DigestLoginModule", sections, {}, "ann")


@pytest.fixture(scope="module")
def realm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """A running KDC's folder, with krb5.conf and the keytabs `server`, `ann` and `stale`."""
    folder = tmp_path_factory.mktemp("realm")
    with ExitStack() as cleanup:
        port = cleanup.enter_context(Cluster("rookery", folder, 0, {}, {})).free_port()
        kdc = f"{HOST}:{port}"
        (folder / "krb5.conf").write_text(
            "[libdefaults]\ndefault_realm = TEST\nudp_preference_limit = 1\ndns_lookup_kdc = false\n"
            f"dns_canonicalize_hostname = false\n[kdcdefaults]\nkdc_listen = {kdc}\nkdc_tcp_listen = {kdc}\n"
            f"[realms]\nTEST = {{\nkdc = {kdc}\ndatabase_name = {folder}/db\n"
            f"key_stash_file = {folder}/stash\n}}\n"
        )
        # Only the KDC's programs get these. Servers and clients must go by java.security.krb5.conf.
        env = f"env KRB5_CONFIG={folder}/krb5.conf KRB5_KDC_PROFILE={folder}/krb5.conf"
        run(folder, f"{env} /usr/sbin/kdb5_util create -s -P master")
        # Each ktadd makes a new key, and so the keytab before it goes stale.
        for query in [
            "addprinc -randkey zookeeper/localhost",
            "addprinc -randkey ann/desk",
            "ktadd -k server zookeeper/localhost",
            "ktadd -k stale ann/desk",
            "ktadd -k ann ann/desk",
        ]:
            run(folder, f"{env} /usr/sbin/kadmin.local -q", query)
        process = cleanup.enter_context(subprocess.Popen([*env.split(), "/usr/sbin/krb5kdc", "-n"]))
        cleanup.callback(process.kill)

        def is_up() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        eventually(is_up, "the KDC")
        yield folder


def test_kerberos(pair: Pair, realm: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def section(keytab: str, principal: str) -> str:
        switches = "useKeyTab=true storeKey=true doNotPrompt=true"
        return f'{switches} keyTab="{realm / keytab}" principal="{principal}@TEST"'

    monkeypatch.setenv("KRB5RCACHEDIR", str(pair.home))
    sections = {
        "Server": section("server", "zookeeper/localhost"),
        "Right": section("ann", "ann/desk"),
        "Wrong": section("stale", "ann/desk"),
    }
    flags = {"java.security.krb5.conf": realm / "krb5.conf"}
    log_in(pair, "com.sun.security.auth.module.Krb5LoginModule", sections, flags, "ann")


def restart(server: Server, settings: Settings) -> None:
    server.stop()
    server.settings |= settings
    server.spawn()


@pytest.mark.parametrize(
    ("name", "tls", "complaint"),
    [
        ("stranger", "true", "trust"),
        ("ann", "true", "does not match the host name"),
        ("server", "false", "speak TLS"),
    ],
)
def test_ssl_quorum_shuts_out_a_member_without_the_right_certificate(
    stores: Path, tmp_path: Path, connect: Connect, name: str, tls: str, complaint: str
) -> None:
    settings = {"sslQuorum": "true", **store_settings("ssl.quorum", stores, "server", "JKS")}
    with Cluster("rookery", tmp_path, 3, settings, {}) as cluster:
        cluster.start()
        first, _, last = cluster.servers
        restart(last, {"sslQuorum": tls, **store_settings("ssl.quorum", stores, name, "PEM")})
        eventually(lambda: complaint in first.log.read_text(), complaint)
        data = os.urandom(900_000)
        writer = connect(first.address)
        writer.create("/large", data)
        assert last.mode() is None

        restart(last, settings)
        last.await_serving()
        reader = connect(last.address)
        assert reader.get("/large")[0] == data
        for client in (writer, reader):
            client.stop()


def test_ssl_quorum_is_turned_on_one_member_at_a_time(stores: Path, tmp_path: Path, connect: Connect) -> None:
    steps: list[Settings] = [
        {"portUnification": "true", **store_settings("ssl.quorum", stores, "server", "PKCS12")},
        {"sslQuorum": "true"},
        {"portUnification": "false"},
    ]
    with Cluster("rookery", tmp_path, 3, {}, {}) as cluster:
        cluster.start()
        for number, (step, server) in enumerate(itertools.product(steps, cluster.servers)):
            restart(server, step)
            server.await_serving()
            client = connect(server.address)
            assert client.set("/", b"").version == number + 1
            client.stop()
