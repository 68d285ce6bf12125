"""The API keeps answering while its database hangs, and while peers hold connections open."""

import contextlib
import http.client
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from databases import needs_postgres, new_database
from harness import Workspace, eventually
from ppl.runtime.http import raise_descriptor_limit
from scenes import code, data

pytestmark = pytest.mark.slow


def health(workspace):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(workspace.url).netloc)) as connection:
        connection.request("GET", "/healthz")
        return connection.getresponse().status


@contextlib.contextmanager
def relayed(url, flowing):
    """Gives a URL that reaches the database through a relay, which forwards only while `flowing` is set."""
    parts = urlsplit(url)

    def forward(source, target):
        with contextlib.suppress(OSError), source:
            while (chunk := source.recv(65536)) and flowing.wait():
                target.sendall(chunk)
        flowing.wait()
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((parts.hostname, parts.port))
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=forward, args=direction, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        login = parts.netloc.rpartition("@")[0]
        try:
            yield parts._replace(netloc=f"{login}@127.0.0.1:{listener.getsockname()[1]}").geturl()
        finally:
            flowing.set()
            listener.shutdown(socket.SHUT_RDWR)


@needs_postgres
def test_a_paused_database_is_unavailable_until_it_goes_on(tmp_path):
    flowing = threading.Event()
    flowing.set()
    with (
        new_database() as direct,
        relayed(direct, flowing) as url,
        Workspace(tmp_path, PPL_DATABASE_URL=url + "?connect_timeout=2") as workspace,
        ThreadPoolExecutor() as threads,
    ):
        workspace.login()
        person, pid = workspace.person, workspace.record["pid"]
        flowing.clear()
        try:
            probe = threads.submit(health, workspace)
            change = threads.submit(person.post, "backend create", {"name": "new"})
            commands = [threads.submit(person.fails, each) for each in ("server status", "backend list")]
            assert probe.result(60) == 503
            assert code(change.result(60)) == "unavailable"
            assert [each.result(60)["code"] for each in commands] == ["unavailable"] * 2
        finally:
            flowing.set()
        eventually(lambda: health(workspace) == 200)
        assert data(person.post("backend create", {"name": "new"})) and workspace.record["pid"] == pid


def test_more_idle_peers_than_the_usual_limit_of_descriptors(home_on):
    workspace = home_on(PPL_MAX_HEADER_SECONDS="5", PPL_MAX_API_CONNECTIONS="2000")
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    try:
        workspace.login()
    finally:
        raise_descriptor_limit()
    assert resource.prlimit(workspace.record["pid"], resource.RLIMIT_NOFILE)[0] > 2048
    address = ("127.0.0.1", urlsplit(workspace.url).port)
    with contextlib.ExitStack() as held:
        peers = [held.enter_context(socket.create_connection(address, timeout=60)) for _ in range(1030)]
        assert health(workspace) == 200
        assert workspace.person("backend list")["items"] == []
        assert {peer.recv(1) for peer in peers} == {b""}
