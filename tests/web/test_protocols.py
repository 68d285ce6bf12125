"""ASGI and WSGI through the real gateway and workers, with apps that need no package."""

import hashlib
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness import eventually
from ppl.errors import PplError
from ppl.formats.cases import parse_cases
from ppl.formats.model import Manifest
from ppl.worker.web.values import REPLY_TYPE, REQUEST_TYPE
from web.projects import log_of, write_app

pytestmark = pytest.mark.in_process
MB = 2**20


@pytest.fixture(scope="module")
def url(workspace):
    return workspace.agent()("deploy", write_app(workspace, "bare", "bare") + ":app")["url"]


@pytest.fixture(scope="module")
def wsgi_url(workspace):
    return workspace.agent()("deploy", write_app(workspace, "bare", "bare") + ":create_app()")["url"]


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(timeout=60) as client:
        yield client


def opened(url, head):
    """A connection on which a request's head has been sent."""
    address = urlsplit(url)
    peer = socket.create_connection((address.hostname, address.port), timeout=60)
    peer.sendall(f"{head.format(address.path)}\r\nhost: a\r\n\r\n".encode())
    return peer


def read_until(peer, ending):
    received = b""
    while ending not in received:
        more = peer.recv(65536)
        assert more, received
        received += more
    return received


def settled(read):
    """The value, once it has stopped growing."""
    values = []
    return eventually(lambda: values.append(read()) or (values[-10:] == values[-1:] * 10 and values[-1]))


@pytest.mark.parametrize(
    "path", ["", "/", "/health", "/openapi.json", "/jobs/1", "/mcp", "//a%2Fb/caf%C3%A9"]
)
def test_every_path_and_method_is_the_apps(url, http, path):
    reply = http.request("PROPFIND", f"{url}{path}?status=418&a=%20", content=b"\0hi")
    seen, prefix = reply.json(), urlsplit(url).path
    assert (reply.status_code, reply.headers.get_list("x-twice")) == (418, ["1", "2"])
    assert (seen["method"], seen["body"], seen["query_string"]) == ("PROPFIND", "\0hi", "status=418&a=%20")
    assert (seen["root_path"], seen["raw_path"]) == (prefix, prefix + (path or "/"))
    assert seen["path"] == seen["raw_path"].replace("%2F", "/").replace("%C3%A9", "é")
    assert (seen["scheme"], seen["client"][0], seen["state"]) == ("http", "127.0.0.1", {"started": True})


def test_a_proxy_on_this_machine_says_who_calls(url, http):
    seen = http.get(
        url, headers={"x-forwarded-for": "1.1.1.1, 192.0.2.7", "x-forwarded-proto": "https"}
    ).json()
    assert (seen["scheme"], seen["client"][0]) == ("https", "192.0.2.7")


def test_a_reply_with_no_body_keeps_its_connection_usable(url, http):
    assert [http.head(url).content, http.get(f"{url}?status=204").content] == [b"", b""]
    assert http.get(url).status_code == 200


def test_the_reply_streams_while_the_body_still_arrives(url):
    with opened(url, "POST {}/echo HTTP/1.1\r\ntransfer-encoding: chunked") as peer:
        assert read_until(peer, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        for word in (b"one", b"two"):
            peer.sendall(b"3\r\n%b\r\n" % word)
            read_until(peer, word.upper())
        peer.sendall(b"0\r\n\r\n")
        read_until(peer, b"0\r\n\r\n")


def test_an_app_that_does_not_read_holds_the_upload_back(url, http):
    sent, block = [], random.Random(1).randbytes(MB)

    def blocks():
        for _ in range(128):
            sent.append(1)
            yield block

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(httpx2.post, f"{url}/digest?after=upload", content=blocks(), timeout=120)
        held_at = settled(lambda: len(sent))
        http.get(f"{url}/state?opens=upload")
        assert held_at < 32
        assert reply.result().json() == hashlib.sha256(block * 128).hexdigest()


def test_a_caller_that_does_not_read_holds_the_app_back_and_a_hang_up_ends_it(url, http):
    with opened(url, "GET {}/endless HTTP/1.1"):
        assert settled(lambda: http.get(f"{url}/state").json()["produced"]) < 32
    eventually(lambda: "stream ended" in http.get(f"{url}/state").json()["events"])


def test_a_background_task_runs_on_after_the_reply(url, http):
    assert httpx2.get(f"{url}/background?until=later").status_code == 202
    assert "background later" not in http.get(f"{url}/state?opens=later").json()["events"]
    eventually(lambda: "background later" in http.get(f"{url}/state").json()["events"])


def test_a_websocket_carries_text_and_bytes_of_any_size(url, http):
    with connect(url.replace("http", "ws", 1), subprotocols=["a", "b"], max_size=None) as peer:
        assert peer.subprotocol == "b"
        for message in ("", "hi", b"\xff", "é" * MB, bytes(3 * MB)):
            peer.send(message)
            assert peer.recv() == message
        peer.send("last words")
        peer.close(4000)
    eventually(lambda: http.get(f"{url}/state").json()["events"][-2:] == ["last words", "closed 4000"])


@pytest.mark.parametrize(("message", "code", "reason"), [("close", 4001, "asked"), ("raise", 1011, "")])
def test_the_app_ends_a_websocket(url, message, code, reason):
    with connect(url.replace("http", "ws", 1)) as peer, pytest.raises(ConnectionClosed) as closed:
        peer.send(message)
        peer.recv()
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (code, reason)


def test_a_websocket_is_refused(url, wsgi_url):
    for refusing in (f"{url}/refused", wsgi_url):
        with pytest.raises(InvalidStatus, match="403"):
            connect(refusing.replace("http", "ws", 1))


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("raising", "raised KeyError"),
        ("exiting", "sys.exit(3)"),
        ("returning", "returned without a reply"),
        ("break", "line break"),
        ("name", "not valid HTTP"),
        ("length", "Content-Length"),
    ],
)
def test_a_fault_is_a_500_that_the_log_explains(workspace, url, http, how, said):
    pid = http.get(url).json()["pid"]
    reply = http.get(f"{url}/fail?how={how}")
    assert reply.status_code == 500 and said in reply.json()["error"]["error"]
    own_lines = lambda: log_of(workspace, "app", "--trace-id", reply.headers["x-request-id"])  # noqa: E731
    eventually(lambda: f"about to fail by {how}" in own_lines() and said in own_lines())
    assert http.get(url).json()["pid"] == pid


def test_a_fault_halfway_cuts_the_reply_off(url, http):
    with pytest.raises(httpx2.RemoteProtocolError):
        http.get(f"{url}/fail?how=halfway")


def test_wsgi_gets_its_environ(wsgi_url, http):
    body, headers = b"line\n" * MB, [("x-user", "a"), ("x-user", "b"), ("x_user", "forged")]
    reply = http.put(f"{wsgi_url}/caf%C3%A9?a=1", content=iter([body]), headers=headers)
    expected = {
        "REQUEST_METHOD": "PUT",
        "SCRIPT_NAME": urlsplit(wsgi_url).path,
        "PATH_INFO": "/café".encode().decode("latin-1"),
        "QUERY_STRING": "a=1",
        "REMOTE_ADDR": "127.0.0.1",
        "HTTP_X_USER": "a,b",
        "wsgi.url_scheme": "http",
        "digest": hashlib.sha256(body).hexdigest(),
    }
    assert reply.status_code == 201 and expected.items() <= reply.json().items()


def test_wsgi_requests_run_at_once(wsgi_url, http):
    with ThreadPoolExecutor(4) as pool:
        assert [reply.status_code for reply in pool.map(http.get, [f"{wsgi_url}/meet"] * 4)] == [201] * 4


def test_backend_call_takes_a_path(workspace, url, wsgi_url):
    def call(*flags):
        return workspace.agent()("backend", "call", "app", *flags)["output"]

    output = call("--path", "/é x?status=404")
    assert (output["status"], output["headers"]["x-twice"]) == (404, "1, 2")
    assert (output["body"]["method"], output["body"]["path"]) == ("GET", "/é x")
    seen = call("--path", "items", "--data", '{"a": [1, 2.5]}', "--header", "X-Who: me")["body"]
    assert (seen["method"], seen["path"], json.loads(seen["body"])) == ("POST", "/items", {"a": [1, 2.5]})
    assert {"x-who": "me", "content-type": "application/json"}.items() <= dict(seen["headers"]).items()
    form = ["--header", "Content-Type: application/x-www-form-urlencoded", "--data", '"a=1"']
    assert call("--method", "put", *form)["body"]["body"] == "a=1"
    assert call("--path", "/", "--file", workspace.write("a.png", b"\xff\0"))["body"]["body"] == "\xff\0"
    assert workspace.agent()("backend call create_app --path /a")["output"]["body"]["PATH_INFO"] == "/a"


def test_backend_call_says_what_is_wrong(workspace, url):
    agent = workspace.agent()
    assert "--path /" in agent.fails("backend call app")["suggestion"]
    assert "KeyError" in agent.fails("backend call app --path /fail?how=raising")["error"]
    assert agent.fails("backend call app --header nothing")["fields"] == {"--header": "has no colon"}
    workspace.write("plain/main.py", "def shout(text: str) -> str: return text.upper()")
    agent("deploy plain/main.py:shout")
    assert "is no web app" in agent.fails("backend call shout --path /")["error"]


def test_tests_yml_states_the_parts_of_a_reply_that_matter(workspace):
    entry = write_app(workspace, "tested", "bare") + ":app"
    passing = """
        - input: {path: /digest, method: POST}
          expect: {status: 200, headers: {Content-Type: application/json}, body: DIGEST}
        - input: {path: "/?status=404"}
          expect: {status: 404}
        - input: {path: /, method: POST, body: {a: 1}}
        - input: {path: "/fail?how=raising"}
          error: KeyError
    """.replace("DIGEST", hashlib.sha256().hexdigest())
    failing = """
        - {name: unstated, input: {path: "/?status=500"}}
        - {name: header, input: {path: /}, expect: {headers: {location: /a}}}
        - {name: body, input: {path: /digest}, expect: {body: 1}}
    """
    workspace.write("tested/tests.yml", passing + failing)
    fields = workspace.agent().fails("component", "test", entry)["fields"]
    assert list(fields) == ["unstated", "header", "body"]
    assert fields["unstated"] == 'output.status: expected "below 400", found 500'
    assert fields["header"] == 'output.headers.location: expected "/a", found null'


def test_the_manual_is_found_by_a_frameworks_name(workspace):
    for name in ("fastapi", "flask"):
        assert "concepts/web-apps" in str(workspace.agent()("docs", "search", name))


def test_a_file_alone_suggests_its_app(workspace):
    workspace.write("guess/main.py", "app = object()\ndef index(): ...")
    assert "guess/main.py:app" in workspace.agent().fails("deploy guess/main.py")["suggestion"]


@pytest.mark.parametrize("expect", ["hello", "{stauts: 200}", "{status: ok}", "[200]"])
def test_a_case_that_expects_no_reply_is_refused(expect, tmp_path):
    types = {"input_types": [REQUEST_TYPE], "output_types": [REPLY_TYPE]}
    manifest = Manifest(name="app", display_name="app", entry="main.py:app", is_web_app=True, **types)
    with pytest.raises(PplError) as refused:
        parse_cases(f"- input: {{path: /}}\n  expect: {expect}\n".encode(), manifest, tmp_path)
    assert "expect" in str(refused.value.fields)
