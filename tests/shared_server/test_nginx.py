"""A backend, a web app and the review page behind a real nginx with TLS, configured as the manual says."""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess

import pytest

from browser import chromium, open_page
from harness import PASSWORD, eventually
from ppl.docs.registry import PAGES
from prerequisites import missing
from scenes import upload
from shared_server.test_certificates import CHAIN, KEY, issue
from shared_server.test_running import free_port, running

pytestmark = pytest.mark.slow

APP = """
    import asyncio, json
    from collections.abc import AsyncIterator

    def size(text: str) -> int:
        return len(text)

    async def drip(text: str) -> AsyncIterator[str]:
        yield text
        await asyncio.sleep(600)

    async def site(scope, receive, send):
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            await send({"type": "websocket.send", "text": (await receive())["text"].upper()})
        elif scope["type"] == "http":
            seen = [scope["scheme"], dict(scope["headers"])[b"host"].decode(), scope["path"]]
            headers = [(b"content-type", b"text/plain"), (b"set-cookie", b"visit=1; Secure")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": json.dumps(seen).encode()})
"""
OVER_A_SOCKET = """() => new Promise((resolve, reject) => {
    const socket = new WebSocket(`wss://${location.host}/`);
    socket.onopen = () => socket.send("hello");
    socket.onmessage = event => resolve(event.data);
    socket.onerror = reject;
})"""
POST = "([url, text]) => fetch(url, {method: 'POST', body: JSON.stringify(text)})"


def from_manual(language, replacements):
    """The block with this machine's names, ports and paths in place of the manual's."""
    section = (PAGES / "concepts/shared-server.md").read_text().partition("## Behind nginx")[2]
    block = re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
    return re.sub("|".join(map(re.escape, replacements)), lambda found: str(replacements[found[0]]), block)


@contextlib.contextmanager
def nginx(folder, configuration, port):
    program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        missing("nginx is not installed: apt-get install nginx-light")
    assert re.findall(r"listen (\S+)", configuration) == [f"127.0.0.1:{port}"]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {temporary}\n{configuration} }}")

    def listens():
        assert process.poll() is None
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            yield eventually(listens)
        finally:
            process.terminate()


def test_a_team_works_through_nginx(home_on, tmp_path):
    issue(tmp_path, "localhost", "api.localhost", "*.sites.localhost")
    host, laptop = home_on(), home_on(SSL_CERT_FILE=str(tmp_path / CHAIN))
    port = free_port()
    here = {
        "7700": free_port(),
        "7701": free_port(),
        "listen 443": f"listen 127.0.0.1:{port}",
        "https://ppl.example.com": f"https://localhost:{port}",
        "https://api.example.com": f"https://api.localhost:{port}",
        "ppl.example.com": "localhost",
        "example-sites.com": "sites.localhost",
        "/etc/ppl/chain.pem": tmp_path / CHAIN,
        "/etc/ppl/key.pem": tmp_path / KEY,
    }
    flags = shlex.split(from_manual("sh", here).replace("\\\n", ""))[3:]
    with (
        running(host, *flags),
        nginx(tmp_path, from_manual("nginx", here), port),
        chromium() as browser,
        open_page(browser, ignore_https_errors=True) as page,
    ):
        host.login()
        laptop.login("--server", f"https://localhost:{port}")
        person = laptop.person
        assert upload(person, "notes.txt", "x" * 3_000_000)["bytes"] == 3_000_000
        laptop.write("project/app.py", APP)
        size, drip, site = (person(f"deploy project/app.py:{name}") for name in ("size", "drip", "site"))

        page.goto(size["url"] + "/health")
        assert page.evaluate(f"{POST}.then(reply => reply.json())", [size["url"], "x" * 2**21]) == 2**21
        # The stream never ends, so its first value arrives only if nothing buffers it.
        first = "reply => reply.body.getReader().read().then(read => new TextDecoder().decode(read.value))"
        assert json.loads(page.evaluate(f"{POST}.then({first})", [drip["url"], "one"])) == {"data": "one"}

        root = site["site_url"].rstrip("/")
        assert page.goto(root + "/cart").json() == ["https", root.removeprefix("https://"), "/cart"]
        assert page.evaluate("document.cookie") == "visit=1" and page.evaluate(OVER_A_SOCKET) == "HELLO"

        person("runtime create production --protected --yes")
        line = "--agent general proposal create --reason Ready -- backend deploy size --runtime production"
        page.goto(person(line)["review_url"])
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("Approved, and done").wait_for()
        assert page.url.startswith(f"https://localhost:{port}/review/")

        laptop.login("--server", f"https://localhost:{port}")
        assert person("server restart --yes")["url"] == f"https://localhost:{port}"
        assert person.fails("server restart --yes --site-domain other.example")["code"] == "forbidden"
        page.goto(size["url"] + "/health")
        assert page.evaluate(f"{POST}.then(reply => reply.json())", [size["url"], "abc"]) == 3
