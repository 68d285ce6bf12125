"""The client against small servers and proxies that misbehave in one way each."""

import contextlib
import hashlib
import json
import os
import socket
import ssl
import subprocess
import sys
import threading

import pytest

from ppl import __version__, launcher
from ppl.client import Client, PplError
from ppl.client.transport import proxy_for, refuse_plain_http


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@contextlib.contextmanager
def listening(serve):
    """The address at which `serve` takes connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def reply(connection, answer):
    """Reads the start of a request, sends `answer`, and gives the request's head."""
    with connection.makefile("rb") as request:
        head = b"".join(iter(request.readline, b"\r\n"))
        request.read(min(1000, int((head.partition(b"Content-Length: ")[2] or b"0").split()[0])))
    connection.sendall(answer)
    return head.decode()


@contextlib.contextmanager
def answering(*answers):
    """A client whose server gives these answers in turn, having read only the start of each request."""

    def serve(listener):
        for answer in answers:
            with listener.accept()[0] as connection:
                reply(connection, answer)

    with listening(serve) as address:
        yield Client(f"http://{address}", "token")


def response(body, status=200, version=__version__):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return (
        f"HTTP/1.1 {status} X\r\nPpl-Version: {version}\r\nContent-Length: {len(content)}\r\n\r\n".encode()
        + content
    )


def test_an_upload_refused_early_shows_the_refusal(tmp_path):
    with (tmp_path / "big").open("wb") as big:
        big.truncate(200 * 2**20)
    refusal = response(PplError("too_large", "No room.").envelope(), 413)
    with answering(refusal) as client, pytest.raises(PplError, match="No room"):
        client.upload("file upload", tmp_path / "big")


def test_a_refused_upload_ends_though_the_server_reads_on(tmp_path):
    def serve(listener):
        with listener.accept()[0] as connection:
            reply(connection, response(PplError("too_large", "No room.").envelope(), 413))
            while connection.recv(2**20):
                pass

    with (tmp_path / "big").open("wb") as big:
        big.truncate(200 * 2**20)
    sent = [0]
    with listening(serve) as address, pytest.raises(PplError, match="No room"):
        client = Client(f"http://{address}", "token")
        client.upload("file upload", tmp_path / "big", meter=lambda done, _: sent.append(done))
    assert sent[-1] < 100 * 2**20


def test_a_streamed_answer_is_split_only_at_line_feeds():
    def streamed(content):
        return response(content).replace(b"\r\n", b"\r\nContent-Type: application/x-ndjson\r\n", 1)

    text, heard = "a\u2028b" * 50_000, []
    events = [{"progress": {"channel": "step", "text": text}}, {"result": {"ok": True, "data": {"id": text}}}]
    lines = "".join(f" {json.dumps(event, ensure_ascii=False)}\n" for event in events).encode()
    with answering(streamed(lines), streamed(lines[:-1])) as client:
        assert client.call("backend deploy", progress=lambda _, said: heard.append(said)) == {"id": text}
        assert heard == [text]
        with pytest.raises(PplError, match="broke before the answer came"):
            client.call("backend deploy")


@pytest.mark.parametrize("content", [response(b"wrong"), response(b"right")[:-2]], ids=["altered", "cut"])
def test_a_bad_download_leaves_nothing(tmp_path, content):
    record = {"name": "f", "digest": hashlib.sha256(b"right").hexdigest(), "bytes": 5, "is_folder": False}
    with answering(response({"ok": True, "data": record}), content) as client, pytest.raises(PplError):
        client.download("file download", tmp_path, file="f")
    assert not list(tmp_path.iterdir())


def test_a_change_is_not_sent_twice():
    with (
        answering(b"", response({"ok": True, "data": {}})) as client,
        pytest.raises(PplError, match="may not have"),
    ):
        client.call("backend create", name="demo")


def test_another_release():
    unknown = response(PplError("not_found", "No such route.").envelope(), 404, "9.9")
    with answering(response({"user": "u", "new": 1}, version="9.9"), unknown) as client:
        assert client.call("whoami") == {"user": "u", "new": 1}
        with pytest.raises(PplError) as caught:
            client.call("trash list")
    assert __version__ in caught.value.detail and "9.9" in caught.value.detail


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [
        (200, "unavailable", "not a ppl server"),
        (404, "unavailable", "not a ppl server"),
        (407, "unavailable", "wants a login, so the command did not run"),
        (413, "too_large", "too large, so the command did not run"),
        (502, "unavailable", "no answer from the server, so the command may or may not have run"),
        (504, "unavailable", "gave up waiting for the server, so the command may or may not have run"),
    ],
)
def test_a_page_that_is_not_ppls(status, code, said):
    for page in (b"<html>", {"message": "a gateway's own JSON"} if status != 200 else b""):
        with answering(response(page, status)) as client, pytest.raises(PplError, match=said) as caught:
            client.call("backend create", name="demo")
        assert caught.value.code == code and str(status) in caught.value.detail


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_remote_server_is_reached_through_the_proxy(scheme, monkeypatch, tmp_path):
    """The proxy plays the server too, so the server's name is never looked up."""
    pem, heads = tmp_path / "ppl.pem", []
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ppl.test -addext subjectAltName=DNS:ppl.test"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    done = threading.Event()

    def serve(listener):
        connection = listener.accept()[0]
        if scheme == "https":
            heads.append(reply(connection, b"HTTP/1.1 200 OK\r\n\r\n"))
            connection = tls.wrap_socket(connection, server_side=True)
        with connection:
            heads.append(reply(connection, response({"user": "u"})))
        done.set()

    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    client = Client(f"{scheme}://ppl.test:7700/under", "token", allow_http=True)
    with listening(serve) as address:
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:p%40ss@{address}")
        assert client.call("whoami") == {"user": "u"} and done.wait(30)
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in heads[0] and "Host: ppl.test:7700" in heads[-1]
    if scheme == "https":
        assert heads[0].startswith("CONNECT ppl.test:7700 ") and "token" not in heads[0]
        assert heads[1].startswith("POST /under/v1/session/whoami ") and "Proxy" not in heads[1]
    else:
        assert heads[0].startswith("POST http://ppl.test:7700/under/v1/session/whoami ")
    with pytest.raises(PplError, match=f"through the proxy at {address}") as caught:
        client.call("whoami")
    assert "p%40ss" not in str(caught.value.envelope())


def test_which_servers_have_a_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test, other.test:7700")
    assert proxy_for("https://ppl.test") == "http://127.0.0.1:3128"
    for url in ("http://ppl.test", "https://ppl.inside.test:1", "https://other.test:7700"):
        assert proxy_for(url) is None
    for wrong in ("socks5://me:secret@127.0.0.1:1", "http://127.0.0.1:port", "http://", "http://a..b"):
        monkeypatch.setenv("https_proxy", wrong)
        with pytest.raises(PplError, match=r"^HTTPS_PROXY does not name a proxy that ppl can use\.$"):
            proxy_for("https://ppl.test")
    # Even an unusable proxy does not matter to a server on this machine.
    monkeypatch.setenv("HTTP_PROXY", "http://")
    with answering(response({"user": "u"})) as client:
        assert client.call("whoami") == {"user": "u"}


# The real entry point, with shorter waits.
IMPATIENT = (
    "import sys; from ppl import launcher as it;"
    "it.QUIET_SECONDS, it.ANSWER_SECONDS = 0.05, float(sys.argv.pop(1)); sys.exit(it.main())"
)


@pytest.mark.parametrize("is_embedded", [True, False], ids=["launcher", "client"])
@pytest.mark.parametrize("health", [200, 503, None], ids=["busy", "unwell", "frozen"])
def test_a_silent_server_is_awaited_only_while_it_is_healthy(health, is_embedded, tmp_path):
    def serve(listener):
        if health is None:
            return
        with listener.accept()[0] as connection:
            reply(connection, b"")
            for _ in range(3 if health == 200 else 1):
                with listener.accept()[0] as probe:
                    asked.append(reply(probe, response({}, health)))
            if health == 200:
                answer = launcher.SUCCEEDED * is_embedded + b'{"running":true}\n'
                connection.sendall(response(answer).replace(b"Content-Length", b"content-length"))
                listener.close()
            else:
                connection.recv(1)

    asked = []
    with listening(serve) as address:
        if is_embedded:
            record = {"url": f"http://{address}", "pid": os.getpid(), "version": __version__}
            (tmp_path / "run").mkdir()
            (tmp_path / "run/server.json").write_text(json.dumps(record, separators=(",", ":")))
        variables = {"PPL_HOME": tmp_path, "PPL_TOKEN": "t", "PPL_SERVER": f"http://{address}"}
        words = ["30" if health else "0.2", "--agent=general", "server", "status"]
        done = subprocess.run(
            [sys.executable, "-c", IMPATIENT, *words],
            env=os.environ | variables | {"HTTP_PROXY": "http://"},
            capture_output=True,
            timeout=60,
        )
    assert all(head.startswith("GET /healthz ") for head in asked)
    if health == 200:
        assert json.loads(done.stdout) == {"running": True} and len(asked) == 3
    else:
        error = json.loads(done.stderr)["error"]
        assert error["code"] == "unavailable" and error["error"].startswith("No answer comes from")


def test_plain_http_is_for_loopback():
    for url in ("http://localhost:1", "http://127.0.0.2:1", "http://[::1]:1", "https://ppl.example"):
        refuse_plain_http(url)
    with pytest.raises(PplError, match="plain HTTP"):
        refuse_plain_http("http://ppl.example")
