"""Two gateway processes behind one port: one for protected runtimes, and one for drafts."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ppl.home import Home
from ppl.runtime.routes import ApplicationRoute, Routes
from runtime.rig import Rig, eventually, is_alive, open_request, request, store, websocket

OCTETS = {"content-type": "application/octet-stream", "accept": "application/octet-stream"}
COUNTING = """
    def process(n):
        try:
            yield from range(n)
        finally:
            print("closed")
    run(process)
"""


@pytest.fixture(scope="module")
def lanes(tmp_path_factory):
    rig = Rig(Home(tmp_path_factory.mktemp("lanes")))
    rig.gateway.ensure("production")
    yield rig
    rig.gateway.shutdown()
    assert (rig.home.logs / "gateway.log").read_text() == ""


def test_production_takes_the_port_without_refusing_a_call(own_rig):
    (drafts,) = own_rig.gateway.ensure()
    draft = own_rig.deploy(own_rig.vertex("run(abs)"))
    url, finished = draft.expose(), threading.Event()

    def call_steadily():
        statuses = set()
        while not finished.is_set():
            statuses.add(request(url, b"-1").status)
        return statuses

    with ThreadPoolExecutor() as threads:
        caller = threads.submit(call_steadily)
        try:
            kept, production = own_rig.gateway.ensure("production")
            draft.expose()
            assert request(url, b"-2").json == 2
        finally:
            finished.set()
    assert caller.result() == {200}
    assert (kept.pid, kept.has_port, production.has_port) == (drafts.pid, False, True)
    eventually(lambda: psutil.Process(draft.health().pids[0]).nice() == 19)
    assert psutil.Process(production.pid).nice() == psutil.Process().nice()


def test_a_draft_answers_through_the_relay_as_it_does_alone(lanes):
    echo = lanes.deploy(lanes.vertex("run(lambda data: data)", takes="Bytes", gives="Bytes"))
    counting = lanes.deploy(lanes.vertex(COUNTING, streaming=True))
    page = ApplicationRoute(key="app", digest=store(lanes.home, {"index.html": "hi"}), roles={"echo": "echo"})
    routes = Routes(endpoints=[echo.route("echo"), counting.route("counting")], applications=[page])
    lanes.gateway.set_routes(routes)
    url, large = lanes.gateway.url, os.urandom(3_000_000)

    assert request(url("echo"), large, OCTETS).body == large
    assert request(url("echo"), b"{", {"content-type": "application/json"}).json["error"]["code"] == "invalid"
    assert request(url("app", "application"), method="GET").body == b"hi"
    assert request(url("app", "application") + "api/echo", b"x", OCTETS).body == b"x"
    with websocket(url("echo")) as socket:
        socket.send(large)
        assert socket.recv() == large
    endless = open_request(url("counting"), b"1000000000")
    reply = endless.getresponse()
    assert json.loads(reply.readline()) == {"data": 0}
    reply.close()
    endless.close()
    eventually(lambda: counting.log() == ["closed"])


def test_production_outlives_the_drafts_process(lanes):
    protected = lanes.deploy(lanes.vertex("run(abs)"), lane="production")
    draft = lanes.deploy(lanes.vertex("run(abs)"))
    lanes.gateway.set_routes(Routes(endpoints=[protected.route("protected"), draft.route("draft")]))
    drafts, production = lanes.gateway.processes()
    assert psutil.Process(production.pid) in psutil.Process(protected.health().pids[0]).parents()

    os.kill(drafts.pid, signal.SIGKILL)
    eventually(lambda: not is_alive(drafts.pid))
    assert request(lanes.gateway.url("protected"), b"-1").json == 1
    assert request(lanes.gateway.url("draft"), b"-1").status == 503
    assert lanes.gateway.ensure()[1] == production
