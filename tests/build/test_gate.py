"""How the gate relays, with hosts on loopback whose every byte the test writes."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from ppl.build.gate import gate
from ppl.build.indexes import Indexes, basic

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Rig:
    def __init__(self, listener, client, threads):
        self.listener, self._client, self._threads = listener, client, threads
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def ask(self, method="GET", url=""):
        """The future of a response whose body is still to be read."""
        request = self._client.build_request(method, url or self.url)
        return self._threads.submit(self._client.send, request, stream=True)


@pytest.fixture
def rig(no_settings, tmp_path):
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(60)
        proxy = stack.enter_context(gate(Indexes(), tmp_path, []))["http_proxy"]
        client = stack.enter_context(httpx2.Client(proxy=proxy, timeout=60))
        yield Rig(listener, client, stack.enter_context(ThreadPoolExecutor()))


def read_request(host):
    with host.makefile("rb") as stream:
        return b"".join(iter(stream.readline, b"\r\n")).decode()


def test_an_answer_is_passed_on_as_it_comes_and_a_cut_one_is_not_taken_for_whole(rig):
    asked = rig.ask()
    with rig.listener.accept()[0] as host:
        read_request(host)
        host.sendall(CHUNKED + b"5\r\nfirst\r\n")
        chunks = asked.result().iter_raw()
        assert next(chunks) == b"first"
    with pytest.raises(httpx2.RemoteProtocolError):
        next(chunks)


def test_a_request_that_a_kept_connection_drops_is_not_sent_again(rig):
    asked = rig.ask("HEAD")
    with rig.listener.accept()[0] as host:
        read_request(host)
        host.sendall(CHUNKED)
        assert asked.result().read() == b""
        asked = rig.ask()
        assert read_request(host).startswith("GET / ")
    assert asked.result(timeout=30).status_code == 502
    rig.listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        rig.listener.accept()


def test_the_servers_own_proxy_is_used_with_its_login(rig, new_host, monkeypatch):
    monkeypatch.setenv("http_proxy", rig.url.replace("http://", "robot:a%40b@"))
    wanted = f"{new_host().url}/a%2Fb?c=%20"
    asked = rig.ask(url=wanted)
    with rig.listener.accept()[0] as proxy:
        request = read_request(proxy)
        proxy.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    assert request.startswith(f"GET {wanted} ") and basic("robot", "a@b") in request
    assert request.lower().count("proxy-authorization") == 1 and asked.result().status_code == 204
