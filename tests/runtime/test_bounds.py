"""What strangers and drafts' callers can hold of a gateway, and what is left for production's callers."""

import contextlib
import json
import resource
import select
import socket
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosedError

from ppl.limits import MB
from ppl.runtime.routes import Routes
from runtime.rig import builtin, eventually, request, websocket
from runtime.test_http import refusal, until_closed

OCTETS = {"content-type": "application/octet-stream"}
HANDSHAKE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


@pytest.fixture
def peers():
    with contextlib.ExitStack() as opened:

        def begin(url, headers, method="POST"):
            parts = urlsplit(url)
            peer = opened.enter_context(socket.create_connection((parts.hostname, parts.port), timeout=60))
            peer.sendall(f"{method} {parts.path} HTTP/1.1\r\n{headers}".encode())
            return peer

        yield begin


def two_lanes(rig):
    """The production process, and the URLs of a protected backend and of a draft. Both take any bytes."""
    _, process = rig.gateway.ensure("production")
    vertex = builtin("pack", ["input"], ["Bytes"], "(Bytes,)")
    routes = [rig.deploy(vertex, lane=lane).route(lane) for lane in ("production", "drafts")]
    rig.gateway.set_routes(Routes(endpoints=routes))
    return psutil.Process(process.pid), rig.gateway.url("production"), rig.gateway.url("drafts")


def answered(sockets):
    waiting = select.poll()
    for each in sockets:
        waiting.register(each, select.POLLIN)
    ready = {descriptor for descriptor, _ in waiting.poll(0)}
    return [each for each in sockets if each.fileno() in ready]


def unfinished_message(peers, url, size):
    peer = peers(url, HANDSHAKE + "\r\n", "GET")
    assert peer.recv(1000).startswith(b"HTTP/1.1 101")
    peer.sendall(b"\x82\xff" + (size + 1).to_bytes(8) + bytes(4 + size))
    return peer


def test_stalled_calls_to_a_draft_and_strangers_leave_production_its_connections(own_rig, peers, monkeypatch):
    launch = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    (own_rig.home.root.parent / "sitecustomize.py").write_text(launch)
    monkeypatch.setenv("PYTHONPATH", str(own_rig.home.root.parent))
    process, production, draft = two_lanes(own_rig)
    assert process.rlimit(resource.RLIMIT_NOFILE) == (256, 256)
    uploading = peers(production, "Connection: close\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
    assert b"100 Continue" in uploading.recv(100)

    stalled = [peers(draft, "Content-Length: 9\r\n\r\n") for _ in range(300)]
    eventually(lambda: len(answered(stalled)) == 300 - 64)
    refused = request(draft, b"x", OCTETS)
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    assert refused.json["error"]["error"] == "Drafts are at their limit of 64 open requests."
    for index in range(300):
        peers(own_rig.gateway.url("wrong"), "Content-Length: 9\r\n\r\n" * (index % 2))
    assert request(production, b"x", OCTETS).status == 200
    uploading.sendall(b"x")
    assert until_closed(uploading).startswith(b"HTTP/1.1 200")

    for peer in stalled:
        peer.close()
    eventually(lambda: request(draft, b"x", OCTETS).status == 200)
    assert (own_rig.home.logs / "gateway.log").read_text() == ""


def test_a_body_or_a_message_that_stalls_is_given_up(own_rig, peers, monkeypatch):
    monkeypatch.setenv("PPL_MAX_STALL_SECONDS", "1")
    _, *urls = two_lanes(own_rig)
    bodies = [peers(url, "Content-Length: 9\r\n\r\nhalf") for url in urls]
    messages = [unfinished_message(peers, url, 10) for url in urls]
    with websocket(urls[1]) as quiet:
        assert [refusal(until_closed(each)) for each in bodies] == [(408, "PPL_MAX_STALL_SECONDS")] * 2
        assert all(until_closed(each).endswith(b"message did not arrive.") for each in messages)
        quiet.send(b"x")
        assert quiet.recv() == '{"data":["eA=="]}'


def test_refused_and_abandoned_bodies_do_not_pile_up(own_rig, peers, monkeypatch):
    monkeypatch.setenv("PPL_MAX_IN_FLIGHT_BYTES", str(45 * MB))
    process, production, _ = two_lanes(own_rig)
    before = process.memory_info().rss
    for _ in range(10):
        assert request(production, bytes(20 * MB), {"content-type": "application/json"}).status in (422, 429)
        with peers(production, f"Content-Length: {20 * MB + 1}\r\n\r\n") as peer:
            peer.sendall(bytes(20 * MB))
        unfinished_message(peers, production, 20 * MB).close()
    assert process.memory_info().rss < before + 150 * MB


@pytest.mark.slow
def test_bytes_in_flight_are_bounded_in_each_lane(own_rig, peers, monkeypatch):
    monkeypatch.setenv("PPL_MAX_IN_FLIGHT_BYTES", str(45 * MB))
    process, production, draft = two_lanes(own_rig)
    large, before = bytes(10 * MB), process.memory_info().rss

    messages = [unfinished_message(peers, draft, 20 * MB) for _ in range(8)]
    eventually(lambda: len(answered(messages)) == 6)
    assert b'"code":"overloaded"' in answered(messages)[0].recv(1000)
    assert process.memory_info().rss < before + 15 * MB
    eventually(lambda: request(draft, large, OCTETS).status == 429)
    assert request(production, large, OCTETS).status == 200

    bodies = [peers(production, f"Content-Length: {20 * MB + 1}\r\n\r\n") for _ in range(16)]
    for peer in bodies:
        peer.sendall(bytes(20 * MB))
    eventually(lambda: len(answered(bodies)) == 14)
    assert process.memory_info().rss < before + 150 * MB
    eventually(lambda: request(production, large, OCTETS).status == 429)
    with websocket(production) as refused:
        refused.send(large)
        assert json.loads(refused.recv())["error"]["code"] == "overloaded"
        with pytest.raises(ConnectionClosedError, match="1013"):
            refused.recv()
    assert {request(url, b"small", OCTETS).status for url in (production, draft)} == {200}

    for peer in (*messages, *bodies):
        peer.close()
    for url in (production, draft):
        eventually(lambda url=url: request(url, large, OCTETS).status == 200)
        # A socket's share is given back after each answer.
        with websocket(url) as first, websocket(url) as second:
            for each in [first, second] * 3:
                each.send([large[:MB]] * 10)
                assert each.recv().startswith('{"data":')
    assert (own_rig.home.logs / "gateway.log").read_text() == ""


@pytest.mark.slow
def test_replies_that_nobody_reads_are_cut_off_oldest_first(own_rig, peers, monkeypatch):
    monkeypatch.setenv("PPL_MAX_IN_FLIGHT_BYTES", str(60 * MB))
    _, *urls = two_lanes(own_rig)
    headers = (
        f"Connection: close\r\nContent-Type: application/octet-stream\r\nContent-Length: {18 * MB}\r\n\r\n"
    )
    for url in urls:
        unread = []
        for _ in range(4):
            unread.append(peer := peers(url, headers))
            peer.sendall(bytes(18 * MB))
            assert peer.recv(12) == b"HTTP/1.1 200"
        assert [until_closed(each).endswith(b'"]') for each in unread] == [False, False, True, True]
        assert request(url, b"x", OCTETS).status == 200
    assert (own_rig.home.logs / "gateway.log").read_text() == ""
