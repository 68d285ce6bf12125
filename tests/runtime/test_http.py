"""The HTTP server that the API and the gateway share, in this process."""

import asyncio
import contextlib
import http.client
import json
import shutil
import socket
import ssl
import subprocess
import threading
import time

import pytest
import uvloop

from ppl import limits
from ppl.runtime import address
from ppl.runtime.http import HttpServer
from runtime.rig import eventually

OFFER = b"POST /%41?q HTTP/1.1\r\nHost: x\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
WHOLE = OFFER + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OFFER + b"Transfer-Encoding: chunked\r\n\r\n2\r\nch\r\n3\r\nunk\r\n0\r\n\r\n"
LAST = OFFER + b"Connection: close\r\nContent-Length: 4\r\n\r\nlast"
PLAIN = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\nplain"
CLOSING = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"


async def echo(scope, receive, send):
    path, body, more = scope["path"], b"", scope["path"] != "/refused"
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    if path == "/held":
        await asyncio.Event().wait()
    body = b"<%b>" % (bytes(30_000_000) if path == "/large" else body)
    headers = [] if path in ("/stream", "/broken") else [(b"content-length", b"%d" % len(body))]
    if path == "/split":
        headers.append((b"x", b"a\r\nset-cookie: b"))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body[:1], "more_body": True})
    assert path != "/broken"
    await send({"type": "http.response.body", "body": body[1:]})


class Served:
    def __init__(self, server, loop):
        self.server, self.loop, self.port = server, loop, server.listener.getsockname()[1]

    def pass_time(self, seconds):
        self.loop.call_soon_threadsafe(lambda: setattr(self.server, "seconds", self.server.seconds + seconds))


@contextlib.contextmanager
def serving(cert="", key=""):
    server, loop = HttpServer(echo, limits.CONNECTIONS, cert, key, cancels=True), uvloop.new_event_loop()
    faults = []
    loop.set_exception_handler(lambda _, fault: faults.append(fault))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    loop.call_soon_threadsafe(server.listen, address.bind("127.0.0.1", 0))
    try:
        eventually(lambda: server.listener)
        yield Served(server, loop)
        asyncio.run_coroutine_threadsafe(server.close(0), loop).result()
        eventually(lambda: not server.tasks)
        assert not (faults or server.connections or server.idle or server.stalled or server.unread)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(scope="module")
def port():
    with serving() as served:
        yield served.port


def post(path, *headers, body=b""):
    lines = [b"POST %b HTTP/1.1" % path, b"Content-Length: %d" % len(body), *headers]
    return b"\r\n".join([*lines, b"", body])


def exchange(port, sent):
    peer = dial(port)
    peer.sendall(sent)
    return until_closed(peer)


def refusal(reply):
    head, _, body = reply.partition(b"\r\n\r\n")
    error = json.loads(body)["error"]
    assert head.startswith(b"HTTP/1.1 %d " % error["status_code"])
    return error["status_code"], error["detail"].partition(" ")[0]


def dial(port):
    peer = socket.create_connection(("127.0.0.1", port), timeout=20)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return peer


def until_closed(peer):
    with peer, peer.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize("packet", [7, 10_000])
def test_a_request_that_offers_an_upgrade_keeps_its_body(port, packet):
    sent = WHOLE + PLAIN + CHUNKED + OFFER + b"\r\n" + LAST
    peer = dial(port)
    for start in range(0, len(sent), packet):
        peer.sendall(sent[start : start + packet])
        time.sleep(0.001)
    bodies = [part.partition(b">")[0] for part in until_closed(peer).split(b"<")[1:]]
    assert bodies == [b"hello", b"plain", b"chunk", b"", b"last"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("body", [b"hello", b"x" * 3_000_000], ids=["small", "large"])
def test_curl_asking_for_http2_is_heard(port, body):
    command = ["curl", "-sS", "--noproxy", "*", "--http2", "--data-binary", "@-", f"http://127.0.0.1:{port}"]
    assert subprocess.run(command, input=body, capture_output=True, check=True).stdout == b"<%b>" % body


@pytest.mark.parametrize("sent", [b"CONNECT x:1 HTTP/1.1\r\nUpgrade: h2c\r\n\r\n", b"nonsense\r\n\r\n"])
def test_what_is_no_request_is_refused(port, sent):
    peer = dial(port)
    peer.sendall(sent)
    assert until_closed(peer).startswith(b"HTTP/1.1 400")


def test_a_reply_is_framed_as_its_request_allows(port):
    chunked = exchange(port, post(b"/stream", b"Connection: close", body=b"hi"))
    assert chunked.endswith(b"transfer-encoding: chunked\r\n\r\n1\r\n<\r\n3\r\nhi>\r\n0\r\n\r\n")
    old = exchange(port, post(b"/stream", b"Expect: 100-continue", body=b"hi").replace(b"1.1", b"1.0"))
    assert old.startswith(b"HTTP/1.1 200") and old.endswith(b"connection: close\r\n\r\n<hi>")
    head, _, following = exchange(port, b"HEAD / HTTP/1.1\r\n\r\n" + CLOSING).partition(b"\r\n\r\n")
    assert b"content-length: 2" in head and b"\r\ndate: " in head and following.startswith(b"HTTP/1.1 200")


def test_a_fault_of_the_app_never_passes_for_a_whole_reply(port):
    assert exchange(port, post(b"/broken") + PLAIN).endswith(b"\r\n\r\n1\r\n<\r\n")
    split = exchange(port, post(b"/split"))
    assert refusal(split)[0] == 500 and b"cookie" not in split


def test_a_body_is_asked_for_only_if_the_app_reads_it(port):
    peer = dial(port)
    peer.sendall(post(b"/", b"Expect: 100-continue", b"Connection: close", body=b"hi")[:-2])
    assert peer.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    peer.sendall(b"hi")
    assert until_closed(peer).endswith(b"<hi>")
    refused = exchange(port, post(b"/refused", b"Expect: 100-continue", body=b"hi")[:-2])
    assert refused.startswith(b"HTTP/1.1 200") and b"connection: close" in refused


def test_a_peer_that_was_answered_early_may_send_the_rest_and_go_on(port):
    assert exchange(port, post(b"/refused", body=bytes(20_000_000)) + LAST).endswith(b"<last>")
    assert exchange(port, post(b"/refused", b"Connection: close", body=bytes(20_000_000))).endswith(b"<>")


def test_requests_sent_ahead_are_answered_in_order_up_to_a_fault_or_a_limit(port):
    for fault in (b"nonsense\r\n\r\n", CHUNKED.replace(b"3\r\nunk", b"?")):
        answered, _, refused = exchange(port, PLAIN + fault).partition(b"<plain>")
        assert answered.startswith(b"HTTP/1.1 200") and refusal(refused)[0] == 400
    both = post(b"/", b"Transfer-Encoding: chunked", body=b"0\r\n\r\n")
    assert refusal(exchange(port, both))[0] == 400
    replies = exchange(port, PLAIN * 500).split(b"<plain>")
    assert len(replies) == 129 and b"connection: close" in replies[-2]


@pytest.mark.parametrize(
    "sent",
    [
        b"GET /" + b"a" * 70_000,
        b"GET / HTTP/1.1\r\nx: " + b"a" * 64_000_000,
        b"GET / HTTP/1.1\r\n" + b"x: a\r\n" * 257 + b"\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nx: " + b"a" * 1_000_000,
    ],
    ids=["url", "value", "lines", "trailer"],
)
def test_headers_past_the_limit_are_refused(port, sent):
    assert refusal(exchange(port, sent)) == (431, "PPL_MAX_HEADER_BYTES")


def test_requests_sent_ahead_share_the_limit_on_header_lines(port):
    replies = exchange(port, post(b"/", *[b"a: b"] * 200) * 10 + CLOSING)
    assert replies.count(b"200 OK") == 2 and replies.count(b"connection: close") == 1


def test_headers_up_to_the_limit_are_read(port):
    head = post(b"/", b"Connection: close", b"x: ", body=b"hi")[:-2]
    head = head.replace(b"x: ", b"x: " + b"a" * (limits.HEADERS.value - len(head)))
    assert exchange(port, head + b"hi").endswith(b"<hi>")


def test_each_silence_of_a_peer_has_a_deadline():
    with serving() as served:
        server = served.server
        silent, heading, sending, deaf, held = (dial(served.port) for _ in range(5))
        heading.sendall(OFFER)
        sending.sendall(PLAIN[:-1])
        deaf.sendall(post(b"/large"))
        held.sendall(post(b"/held"))
        eventually(lambda: (len(server.idle), len(server.stalled), len(server.unread)) == (2, 1, 1))
        served.pass_time(limits.HEADER_TIME.value)
        assert refusal(until_closed(heading)) == (408, "PPL_MAX_HEADER_SECONDS")
        assert until_closed(silent) == b""
        served.pass_time(limits.STALL_TIME.value)
        assert refusal(until_closed(sending)) == (408, "PPL_MAX_STALL_SECONDS")
        # Only the one whose answer is being worked out is left, and its task ends with it.
        eventually(lambda: len(server.connections) == len(server.tasks) == 1)
        held.close()
        eventually(lambda: not server.tasks)
        deaf.close()


def test_a_full_port_drops_the_idle_first_then_the_stalled_and_never_the_busy(monkeypatch):
    monkeypatch.setenv("PPL_MAX_CONNECTIONS", "3")
    with serving() as served, contextlib.ExitStack() as peers:
        server, stalled = served.server, peers.enter_context(dial(served.port))
        stalled.sendall(PLAIN[:-1])
        eventually(lambda: server.stalled)
        for _ in range(20):
            peers.enter_context(dial(served.port))
        assert exchange(served.port, LAST).endswith(b"<last>") and len(server.stalled) == 1
        for count in (1, 2, 3):
            peers.enter_context(dial(served.port)).sendall(post(b"/held"))
            eventually(lambda n=count: len(server.connections - {*server.idle, *server.stalled}) == n)
        assert until_closed(stalled) == b""
        assert refusal(exchange(served.port, LAST)) == (503, "PPL_MAX_CONNECTIONS")


def test_peers_that_never_read_cannot_fill_the_port(monkeypatch):
    monkeypatch.setenv("PPL_MAX_CONNECTIONS", "1")
    with serving() as served, dial(served.port) as deaf:
        deaf.sendall(post(b"/large"))
        eventually(lambda: served.server.unread)
        assert exchange(served.port, LAST).endswith(b"<last>")


@pytest.mark.skipif(not shutil.which("openssl"), reason="the certificate is made with openssl")
def test_tls_has_the_same_bounds(tmp_path, monkeypatch):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    monkeypatch.setenv("PPL_MAX_CONNECTIONS", "3")
    with serving(cert, key) as served:
        # These never begin their handshakes.
        strangers = [dial(served.port) for _ in range(10)]
        trusting = ssl.create_default_context(cafile=cert)
        secure = http.client.HTTPSConnection("127.0.0.1", served.port, context=trusting)
        with contextlib.closing(secure):
            secure.request("POST", "/", body := bytes(5_000_000))
            assert secure.getresponse().read() == b"<%b>" % body
            secure.request("POST", "/", headers={"x": "a" * 5_000_000})
            assert secure.getresponse().status == 431
        assert until_closed(strangers[0]) == b""
        for each in strangers:
            each.close()
