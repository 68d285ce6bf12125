"""The HTTP protocol that the server and the gateway share, under a real uvicorn."""

import http.client
import shutil
import socket
import subprocess
import threading
import time

import pytest
import uvicorn
from websockets.sync.client import connect

from ppl.runtime import address
from ppl.runtime.http import HttpProtocol

IDLE_SECONDS = 1
OFFER = b"POST /%41?q HTTP/1.1\r\nHost: x\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
WHOLE = OFFER + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OFFER + b"Transfer-Encoding: chunked\r\n\r\n2\r\nch\r\n3\r\nunk\r\n0\r\n\r\n"
LAST = OFFER + b"Connection: close\r\nContent-Length: 4\r\n\r\nlast"
PLAIN = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\nplain"


async def echo(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": (await receive())["text"]})
        return
    body, more = b"", scope["path"] != "/refused"
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    body = b"<%b>" % body
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


@pytest.fixture(scope="module")
def port():
    config = uvicorn.Config(
        echo,
        http=HttpProtocol,
        ws="websockets-sansio",
        lifespan="off",
        log_config=None,
        timeout_keep_alive=IDLE_SECONDS,
    )
    config.load()
    server, listener = uvicorn.Server(config), address.bind("127.0.0.1", 0)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    yield listener.getsockname()[1]
    server.should_exit = True
    thread.join()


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


def test_silent_peers_are_closed_and_busy_ones_are_not(port):
    silent, unfinished, unfinished_second, slow = (dial(port) for _ in range(4))
    unfinished.sendall(OFFER)
    unfinished_second.sendall(PLAIN)
    assert unfinished_second.recv(1) == b"H"
    unfinished_second.sendall(OFFER)
    slow.sendall(LAST[:-1])

    def trickle():
        for _ in range(15):
            time.sleep(IDLE_SECONDS / 10)
            yield b"x"

    with connect(f"ws://127.0.0.1:{port}", proxy=None) as websocket:
        refused = http.client.HTTPConnection("127.0.0.1", port)
        refused.request("POST", "/refused", trickle())
        assert refused.getresponse().read() == b"<>"
        refused.close()
        assert until_closed(silent) == until_closed(unfinished) == b""
        assert until_closed(unfinished_second).endswith(b"<plain>")
        slow.sendall(LAST[-1:])
        assert until_closed(slow).endswith(b"<last>")
        websocket.send("still open")
        assert websocket.recv() == "still open"
