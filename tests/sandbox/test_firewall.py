"""Code that is held to a list of hosts. Every host is a mock on a loopback address."""

import socketserver
import subprocess
import sys
import textwrap
import threading

import pytest
import uvloop

from ppl import sandbox
from ppl.build.interpreters import OWN_PYTHON
from ppl.errors import PplError
from ppl.progress import silent
from ppl.runtime.drivers import driver_for
from ppl.runtime.policy import Quota
from ppl.sandbox import seccomp
from runtime.rig import worker_plan
from runtime.test_drivers import OBEDIENT, drive, home, ray_address  # noqa: F401

# ruff: noqa: F811

needs_firewall = pytest.mark.skipif(
    bool({"files", "hosts"} & set(sandbox.gaps())), reason="This machine reports that gap."
)
# Points this thread's resolver at a loopback address, so that no query could reach a real one.
LOCAL_RESOLVER = """
import ctypes, socket, struct
libc = ctypes.CDLL(None)
libc.__res_init()
libc.__res_state.restype = ctypes.c_void_p
server = struct.pack("iH", 1, socket.AF_INET) + struct.pack("!H", 53) + socket.inet_aton("127.0.0.153")
ctypes.memmove(libc.__res_state() + 16, server, len(server))
"""
# Stands in for the name server that the broker asks. Each look-up of a name gives the next address.
MOCK_NAMES = """
import itertools, runpy, socket, sys
addresses = {b"db.test": itertools.count(2), b"dual.test": itertools.repeat(1)}
def look_up(name, *_, **__):
    print("asked for", name.decode(), file=sys.stderr)
    if name not in addresses:
        raise socket.gaierror(socket.EAI_NONAME, "")
    found = [f"127.0.0.{next(addresses[name])}"] + ["::1"] * (name == b"dual.test")
    return [(0, 0, 0, "", (each, 0)) for each in found]
socket.getaddrinfo = look_up
sys.argv.pop(0)
runpy.run_path(sys.argv[0])
"""


class Host(socketserver.ThreadingTCPServer):
    """Answers whatever it is sent with a line of HTTP, and closes the connection."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, address="127.0.0.1"):
        super().__init__((address, 0), None)
        self.port, self.heard = self.server_address[1], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, request, _):
        self.heard.append(request.recv(4096))
        request.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture
def listed():
    with Host() as host:
        yield host


@pytest.fixture
def unlisted():
    with Host() as host:
        yield host
        assert host.heard == []


def outcome_of(code):
    body = textwrap.indent(textwrap.dedent(code), " ")
    return f"try:\n{body}\nexcept OSError as error: answer = error.strerror or str(error)"


@needs_firewall
def test_clients_of_each_kind_reach_a_listed_host_and_no_other(drive, listed, unlisted):
    clients = {
        "blocking": """
            with socket.create_connection(("localhost", PORT)) as client:
                client.sendall(b"x"); answer = client.makefile().read()""",
        "with a timeout, by a mapped address": """
            with socket.create_connection(("::ffff:127.0.0.1", PORT), 30) as client:
                client.sendall(b"x"); answer = client.makefile().read()""",
        "asyncio, many at once": """
            import asyncio
            async def ask():
                reader, writer = await asyncio.open_connection("localhost", PORT)
                writer.write(b"x")
                return (await reader.read()).decode()
            async def main():
                return await asyncio.gather(*(ask() for _ in range(50)))
            (answer,) = set(asyncio.run(main()))""",
        "set up before it connects, as in Go": """
            import select
            client, events = socket.socket(), select.epoll()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            events.register(client, select.EPOLLIN)
            client.connect(("127.0.0.1", PORT)); client.sendall(b"x")
            assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) and events.poll(30)
            answer = client.makefile().read()""",
        "HTTP": """
            from urllib.request import ProxyHandler, build_opener
            answer = build_opener(ProxyHandler({})).open("http://localhost:PORT").read().decode()""",
        "a child process": """
            child = "import socket; c = socket.create_connection(('localhost', PORT)); c.send(b'x')"
            done = subprocess.run([sys.executable, "-c", child + "; print(c.recv(99))"], capture_output=True)
            answer = (done.stdout + done.stderr).decode()""",
    }

    async def scenario(probe):
        for name, code in clients.items():
            assert "hello" in await probe.call(outcome_of(code.replace("PORT", str(listed.port)))), name
            said = await probe.call(outcome_of(code.replace("PORT", str(unlisted.port))))
            assert "Network is unreachable" in said, name
        await probe.stop()
        assert f"[ppl] Refused a connection to localhost:{unlisted.port}".encode() in probe.output

    drive(OBEDIENT, scenario, network=(f"localhost:{listed.port}",))


@needs_firewall
def test_there_is_no_way_round_the_list(drive, listed, unlisted):
    there, unreachable = ("127.0.0.1", unlisted.port), "Network is unreachable"
    ways = {
        f"socket.create_connection(('127.0.0.2', {listed.port}))": unreachable,
        f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {there})": unreachable,
        "socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)  # Multipath TCP": unreachable,
        "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)": unreachable,
        f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {there})": "Operation not supported",
        f"socket.socket().sendmsg([b'x'], [], socket.MSG_FASTOPEN, {there})": "Operation not supported",
        "socket.socket().setsockopt(0, socket.IP_OPTIONS, bytes(4))": "Protocol not available",
        "socket.create_server(('127.0.0.1', 0))": "Permission denied",
        f"used = socket.create_connection(('127.0.0.1', {listed.port})); used.connect({there})": (
            "Transport endpoint is already connected"
        ),
    }

    async def scenario(probe):
        assert {way: await probe.call(outcome_of(way)) for way in ways} == ways

    drive(OBEDIENT, scenario, network=(f"127.0.0.1:{listed.port}",))


@needs_firewall
def test_only_listed_names_are_looked_up(tmp_path):
    with Host("127.0.0.2") as database:
        code = f"""{LOCAL_RESOLVER}
socket.create_connection((socket.gethostbyname("DB.test"), {database.port})).close()
print(sorted(each[4][0] for each in socket.getaddrinfo("dual.test", 443, type=socket.SOCK_STREAM)))
for name in "gone.test", "a-secret.db.test":
    try:
        socket.getaddrinfo(name, 443)
    except socket.gaierror as error:
        print(error.errno == socket.EAI_NONAME)
"""
        network = (f"db.test:{database.port}", "dual.test", "gone.test")
        command = sandbox.confined([OWN_PYTHON.path, "-c", code], network=network)
        command[3:3] = ["-c", MOCK_NAMES]
        done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["['127.0.0.1', '::1']", "True", "True"], done.stderr
    assert done.stderr.count("Refused") == 1
    assert set(done.stderr.splitlines()) == {
        *(f"asked for {name}.test" for name in ("db", "dual", "gone")),
        "[ppl] Refused a look-up of a-secret.db.test: it is not among the approved hosts.",
    }


@needs_firewall
def test_a_runtimes_list_bounds_a_worker_and_ends_one_that_it_no_longer_covers(drive, listed, unlisted):
    bound = (f"127.0.0.1:{listed.port}",)

    async def scenario(probe):
        connect = "socket.create_connection(('127.0.0.1', {})).close(); answer = 'connected'".format
        assert await probe.call(outcome_of(connect(listed.port))) == "connected"
        assert await probe.call(outcome_of(connect(unlisted.port))) == "Network is unreachable"
        probe.driver.set_quota(Quota(network=False))
        assert await probe.exit == "was stopped, because its runtime allows fewer hosts now"

    drive(OBEDIENT, scenario, quota=Quota(network=bound))


@pytest.mark.parametrize("lack", ["sandbox", "broker"])
def test_a_machine_that_cannot_enforce_a_list_starts_nothing(home, monkeypatch, lack):
    if lack == "sandbox":
        monkeypatch.setenv("PPL_SANDBOX", "none")
    monkeypatch.setattr(seccomp, "can_ask", lambda: lack != "broker")
    with pytest.raises(PplError, match=f"cannot hold code to a list of hosts .*{lack}"):
        uvloop.run(driver_for(home, "").start(worker_plan(home, "", network=("a.test",)), b"", None, silent))
    with pytest.raises(PplError, match=lack):
        sandbox.confined([sys.executable], network=("a.test",))


@needs_firewall
@pytest.mark.parametrize("ray_address", [""])
def test_the_operators_proxy_leads_only_to_listed_hosts(drive, monkeypatch):
    async def scenario(probe):
        fetch = "import urllib.request; answer = urllib.request.urlopen('http://{}').read().decode()".format
        assert await probe.call(outcome_of(fetch("127.0.0.2"))) == "hello"
        assert "Refused a connection to 127.0.0.3:80" in await probe.call(outcome_of(fetch("127.0.0.3")))
        direct = f"socket.create_connection(('127.0.0.1', {proxy.port}))"
        assert await probe.call(outcome_of(direct)) == "Network is unreachable"

    with Host() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        drive(OBEDIENT, scenario, network=("127.0.0.2",))
    assert [request.split()[1] for request in proxy.heard] == [b"http://127.0.0.2/"]
