"""How the gate relays, with hosts on loopback whose every byte the test writes."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from ppl.build.gate import _Rules, gate
from ppl.build.indexes import Indexes, basic
from ppl.errors import PplError
from ppl.outbound.origins import Origin
from ppl.outbound.proxy import Refusal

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


@pytest.mark.parametrize(
    ("address", "is_admitted"),
    [("192.0.2.1", True), ("2001:db8::1", True)]
    + [
        (each, False)
        for each in ("10.1.2.3", "127.0.0.1", "169.254.1.1", "::1", "fd00::1", "::ffff:10.0.0.1")
    ],
)
def test_under_a_list_an_unlisted_host_must_be_public(no_settings, monkeypatch, address, is_admitted):
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, port: [(0, 0, 0, "", (address, port))])
    rules = _Rules(Indexes(), ("listed.example",))
    rules.admit(Origin.parse("listed.example"))
    with contextlib.suppress(Refusal):
        rules.admit(Origin.parse("other.example"))
    assert rules.unlisted == (set() if is_admitted else {"other.example"})


def test_a_name_that_turns_inward_after_it_was_admitted_is_sent_nothing(rig):
    request = httpx2.Request("GET", rig.url, extensions={"trace": lambda *_: None})
    with httpx2.HTTPTransport() as transport, pytest.raises(Refusal):
        _Rules(Indexes(), False).exchange(Origin.parse("other.example"), request, transport.handle_request)
    with rig.listener.accept()[0] as host:
        assert host.recv(100) == b""


def test_under_a_list_a_build_follows_the_redirects_of_the_servers_index(
    rig, new_host, monkeypatch, tmp_path
):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{rig.url}/simple")
    files = new_host().url
    with (
        pytest.raises(PplError, match="which its runtime does not list"),
        gate(Indexes(), tmp_path, [], network=False) as variables,
        httpx2.Client(proxy=variables["http_proxy"], timeout=60, follow_redirects=True) as client,
        ThreadPoolExecutor() as threads,
    ):
        assert client.get(files).status_code == 403
        asked = threads.submit(client.get, f"{rig.url}/simple/a")
        with rig.listener.accept()[0] as host:
            read_request(host)
            host.sendall(f"HTTP/1.1 302 Found\r\nLocation: {files}/a\r\nContent-Length: 0\r\n\r\n".encode())
        assert (asked.result().url, asked.result().status_code) == (f"{files}/a", 404)
