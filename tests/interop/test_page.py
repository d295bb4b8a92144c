"""The status page, in headless Chromium."""

import functools
import http.server
import os
import shutil
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from admin import OPENER, admin_url, fetch_json, watched
from conftest import Connect
from kazoo.security import make_acl, make_digest_acl
from servers import HOST, Cluster, eventually

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --window-size=1280,1000"
)
NAME = """<img src=x onerror="document.title='run'">&amp; #?%2F+é"""
DATA = "</pre><script>document.title='run'</script><b id=injected>"


class Browser:
    """As much of WebDriver as the tests need."""

    def __init__(self, session_url: str) -> None:
        self.url = session_url

    def open(self, url: str) -> None:
        fetch_json(f"{self.url}/url", body={"url": url})

    def run(self, script: str, *arguments: str) -> object:
        return fetch_json(f"{self.url}/execute/sync", body={"script": script, "args": arguments})["value"]

    def text(self, selector: str) -> str:
        return str(self.run("return document.querySelector(arguments[0])?.textContent ?? ''", selector))

    def await_text(self, selector: str, text: str) -> None:
        eventually(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def click(self, selector: str) -> None:
        self.run("document.querySelector(arguments[0]).click()", selector)


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with watched("rookery", tmp_path_factory.mktemp("rookery"), 3) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def browser(ensemble: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    # What DNS rebinding achieves. No other name resolves at all.
    flags.append(f"--host-resolver-rules=MAP *.example {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    port = ensemble.free_port()
    url = f"http://{HOST}:{port}"

    def is_up() -> bool:
        with suppress(OSError):
            return bool(fetch_json(f"{url}/status")["value"]["ready"])
        return False

    with ExitStack() as cleanup:
        driver = cleanup.enter_context(subprocess.Popen(["chromedriver", f"--port={port}"]))
        cleanup.callback(driver.terminate)
        eventually(is_up, "chromedriver")
        options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
        session = fetch_json(f"{url}/session", body={"capabilities": {"alwaysMatch": options}})["value"]
        session_url = f"{url}/session/{session['sessionId']}"
        cleanup.callback(OPENER.open, urllib.request.Request(session_url, method="DELETE"))
        yield Browser(session_url)


def test_markup_stays_text_and_acls_hold(ensemble: Cluster, browser: Browser, connect: Connect) -> None:
    client = connect(ensemble.leader().address)
    client.create(f"/{NAME}", DATA.encode())
    client.create(f"/{NAME}/safe", b"gold", [make_digest_acl("ann", "sécret", all=True)])
    browser.open(admin_url(ensemble.leader()))
    browser.await_text("#subtrees", NAME)
    eventually(lambda: client.get(f"/{NAME}") and NAME in browser.text("#paths"), "the hot path")
    browser.await_text("#children a", NAME)
    browser.click("#children a")
    browser.await_text("#data", DATA)
    browser.click("#children a")
    browser.await_text("#about", "ACL")
    assert browser.text("#data") == ""
    browser.run("document.getElementById('login').value = 'ann:sécret'")
    browser.click("#go")
    browser.await_text("#data", "gold")
    assert browser.run("return document.querySelectorAll('body img, body script, #injected').length") == 0
    assert "Rookery" in str(browser.run("return document.title"))


def test_it_names_the_rogue_among_quiet_clients(
    ensemble: Cluster, browser: Browser, connect: Connect
) -> None:
    leader = ensemble.leader()
    rogue, *quiet = (connect(leader.address) for _ in range(101))
    rogue.create("/hot")
    browser.open(admin_url(leader))
    session = f"{rogue.client_id[0]:#x}"

    def is_named() -> bool:
        reads = [client.exists_async(f"/quiet{number}") for number, client in enumerate(quiet)]
        for result in reads + [rogue.get_async("/hot") for _ in range(300)]:
            result.get()
        tops = [browser.text(f"#{table} tr:nth-child(2)") for table in ("paths", "sessions")]
        return all("/hot" in row and session in row for row in tops)

    eventually(is_named, "the rogue at the top of both tables")
    assert [browser.text("#members").count(role) for role in ("leader", "follower")] == [1, 2]
    assert all(stage in browser.text("#stages") for stage in ("poll", "throttle", "prep", "sync", "final"))
    assert "L" in str(browser.run("return document.querySelector('#throughput path').getAttribute('d')"))


def test_another_site_can_neither_read_nor_drive_it(
    ensemble: Cluster, browser: Browser, connect: Connect, tmp_path: Path
) -> None:
    leader = ensemble.leader()
    url = admin_url(leader)
    # The worst case: the browser's own address makes it an operator.
    connect(leader.address).set_acls("/", [make_acl("ip", HOST, all=True)])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    attempt = "return fetch(arguments[0], %s).then(it => it.text(), () => 'failed')"
    change, as_operator = (
        f"{url}/commands/set_limits?maxCnxns=1",
        "{method: 'POST', headers: {Authorization: 'ip'}",
    )
    with http.server.ThreadingHTTPServer((HOST, 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        for host in ("other.example", HOST):
            browser.open(f"http://{host}:{site.server_port}/")
            assert browser.run(attempt % "{}", f"{url}/commands/node") == "failed"
            assert browser.run(attempt % f"{as_operator}}}", change) == "failed"
            browser.run(attempt % f"{as_operator}, mode: 'no-cors'}}", change)
        site.shutdown()

    browser.open(url.replace(HOST, "rebound.example"))
    assert "admin.allowedHosts" in browser.text("body")
    for path, options in {"/commands/node": "{}", change.removeprefix(url): f"{as_operator}}}"}.items():
        assert "admin.allowedHosts" in str(browser.run(attempt % options, path))
    assert fetch_json(f"{url}/commands/limits")["limits"]["maxCnxns"] == "0"

    browser.open(url)
    assert '"maxCnxns" : "1000"' in str(browser.run(attempt % f"{as_operator}}}", f"{change}000"))
