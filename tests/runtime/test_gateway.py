"""The gateway as a process: starting, finding and ending it."""

import fcntl
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest

from ppl.runtime.control import Address, Gateway
from runtime.rig import Deployed, eventually, failure, is_alive, request

STUBBORN = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    def process(n):
        print(os.getpid(), os.getppid(), child.pid)
        time.sleep(600)
    run(process)
"""


def test_one_gateway_serves_a_home_and_its_url_outlives_it(own_rig):
    gateway = own_rig.gateway
    url = gateway.url("key")
    assert (gateway.attach(), gateway.health()) == (None, {})
    assert failure(gateway.call, "dep", b"1").code == "unavailable"
    with ThreadPoolExecutor(6) as threads:
        (first,) = set(threads.map(lambda _: Gateway(own_rig.home).ensure()[0], range(6)))
    assert gateway.attach() == first and url == f"{first.url}/e/key"
    gateway.shutdown()
    assert gateway.attach() is None and not is_alive(first.pid)

    port = urlsplit(url).port
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port}" in failure(gateway.ensure).message

    starter = "from ppl.home import Home; from ppl.runtime.control import Gateway; "
    starter += "Gateway(Home.from_environment()).ensure()"
    subprocess.run(
        [sys.executable, "-c", starter], env={**os.environ, "PPL_HOME": str(own_rig.home.root)}, check=True
    )
    assert gateway.attach().instance != first.instance
    # The port is the same, and no server has told the new process its routes yet.
    assert request(url, b"1").status == 503


def test_a_new_process_waits_for_a_dying_one_to_let_go_of_the_port(own_rig, monkeypatch):
    port = urlsplit(own_rig.gateway.url("key")).port
    # It answers no command any more, but still has its lock and the port.
    with (
        (own_rig.home.run / "gateway.lock").open("ab") as lock,
        socket.create_server(("127.0.0.1", port)) as held,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        sleep = time.sleep
        monkeypatch.setattr(time, "sleep", lambda seconds: (held.close(), lock.close(), sleep(seconds)))
        assert own_rig.gateway.ensure("production")[1].has_port


def test_urls_follow_the_address(own_rig):
    def url(**address):
        return Gateway(own_rig.home, Address(**address)).url("k", "application")

    assert url(host="::1", port=8443, tls_cert="cert.pem") == "https://[::1]:8443/a/k/"
    assert url(public_url="https://ppl.example/edge/") == "https://ppl.example/edge/a/k/"


@pytest.mark.skipif(not shutil.which("openssl"), reason="the certificate is made with openssl")
def test_a_new_address_replaces_the_gateway_and_may_use_tls(own_rig, tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    (plain,) = own_rig.gateway.ensure()
    (secure,) = Gateway(own_rig.home, Address(tls_cert=cert, tls_key=key)).ensure()
    assert not is_alive(plain.pid) and secure.url == plain.url.replace("http", "https")
    trusting = ssl.create_default_context(cafile=cert)
    with closing(HTTPSConnection(urlsplit(secure.url).netloc, context=trusting)) as connection:
        connection.request("POST", "/e/key", b"1")
        assert connection.getresponse().status == 503


def test_a_worker_whose_keeper_is_killed_ends_and_is_replaced(rig):
    graph = rig.deploy(rig.vertex("run(lambda n: [os.getpid(), os.getppid()])", gives="[Int64]"))
    worker, keeper = graph(0)
    os.kill(keeper, signal.SIGKILL)
    eventually(lambda: graph.health().restarts and not is_alive(worker))
    assert graph(0)[0] != worker


def test_the_control_channel_answers_nobody_without_the_secret(rig):
    record = rig.home.run / "gateway.json"
    assert record.stat().st_mode & 0o777 == 0o600
    with socket.create_connection(("127.0.0.1", json.loads(record.read_text())["control_port"])) as channel:
        channel.sendall(b"0" * 64)
        assert channel.recv(100) == b""


@pytest.mark.parametrize("end", ["shutdown", "kill"])
def test_no_process_outlives_the_gateway(own_rig, end):
    pid = own_rig.gateway.ensure()[0].pid
    graph = own_rig.deploy(own_rig.vertex(STUBBORN))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(graph, 0)
        family = [pid, *map(int, eventually(graph.log)[0].split())]
        if end == "kill":
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: not any(map(is_alive, family)))
        else:
            threads.submit(own_rig.gateway.stop, graph.id, 0)
            own_rig.gateway.shutdown()
        assert not any(map(is_alive, family))
    assert call.exception().code == "unavailable"


def test_a_start_carries_on_without_its_caller_and_a_second_joins_it(rig):
    plan = rig.plan(rig.vertex("print('set-up')\ntime.sleep(0.2)\nrun(abs)"))

    def leave(channel, text):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rig.gateway.start(plan, 60, leave)
    assert list(rig.gateway.health()) == [plan.id]
    with ThreadPoolExecutor() as threads:
        list(threads.map(rig.gateway.start, [plan] * 3, [60] * 3))
    graph = Deployed(rig, plan.id)
    assert (graph(-1), graph.log()) == (1, ["set-up"])


def test_a_stop_ends_a_start_that_is_under_way(rig):
    plan = rig.plan(rig.vertex("print(os.getpid())\ntime.sleep(600)"))
    with ThreadPoolExecutor() as threads:
        starting = threads.submit(rig.gateway.start, plan, 600)
        (pid,) = eventually(Deployed(rig, plan.id).log)
        assert rig.gateway.health()[plan.id].state == "deploying"
        rig.gateway.stop(plan.id)
    assert starting.exception().code == "deploy_failed"
    assert not is_alive(int(pid))


@pytest.mark.parametrize(
    "sent",
    [
        "b'\\xff' * 64",
        "b''.join(pieces(RESULT, 99, [b'N']))",
        "b''.join(pieces(RESULT, 1, []))",
        "b''.join(pieces(RESULT, 1, [b'N']))",
        "b''.join(pieces(ERROR, 1, [b'N']))",
    ],
)
def test_a_worker_that_breaks_the_protocol_harms_only_its_own_call(rig, sent):
    code = f"""
        from ppl.worker.frames import ERROR, RESULT, pieces
        run(lambda n: os.write(int(sys.orig_argv[-1]), {sent}))
    """
    assert failure(rig.deploy(rig.vertex(code)), 0).code == "component_error"
