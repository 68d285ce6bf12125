"""How jobs take their turns, and what becomes of them when things stop."""

import itertools
import os
import signal

import pytest
from msgspec.structs import replace

from ppl.runtime.policy import Policy, Range
from ppl.runtime.routes import Key, Routes, Target
from runtime.rig import builtin, ended, eventually, is_alive, open_request, request
from runtime.test_queues import HELD, is_full, let_go

_keys = (f"jobs{number}" for number in itertools.count())


@pytest.fixture
def key():
    """Names an endpoint that has no jobs yet."""
    return next(_keys)


def submit(url, value):
    return request(url, str(value), {"prefer": "respond-async"}).headers["location"]


def status(location, method="GET"):
    return request(location, method=method).json["status"]


def test_jobs_wait_on_disk_and_can_be_cancelled(rig, key):
    graph = rig.deploy(rig.vertex(HELD))
    url = graph.expose(key)
    held, unwanted, last = (submit(url, n) for n in range(3))
    eventually(graph.log)
    assert [status(held), status(unwanted), status(last)] == ["running", "queued", "queued"]
    assert status(unwanted, "DELETE") == status(held, "DELETE") == "cancelled"
    let_go(graph)
    assert ended(last)["output"] == 2
    assert status(held) == "cancelled"
    eventually(lambda: graph.log() == ["ran 0", "ran 2"])


def test_a_job_waits_at_a_full_queue_and_takes_no_place_in_it(rig, key):
    graph = rig.deploy(rig.vertex(HELD, queue=1))
    url = graph.expose(key)
    held = open_request(url, b"0")
    eventually(graph.log)
    waiting = open_request(url, b"1")
    eventually(lambda: is_full(url))
    job = submit(url, 2)
    eventually(lambda: status(job) == "running")
    waiting.close()
    eventually(lambda: not is_full(url))
    let_go(graph)
    assert (held.getresponse().read(), ended(job)["output"]) == (b"0", 2)


def test_jobs_fill_the_widest_vertex(rig, key):
    wide = rig.vertex(HELD, sources=["quick.0"], concurrency=3)
    graph = rig.deploy(rig.vertex("run(abs)", name="quick"), wide)
    url = graph.expose(key)
    jobs = [submit(url, 0) for _ in range(4)]
    eventually(lambda: "".join(graph.log()).count("ran") == 3)
    assert list(map(status, jobs)) == ["running"] * 3 + ["queued"]


def test_a_running_job_ends_on_the_old_deployment_and_the_queued_run_on_the_new(rig, key):
    old, new = rig.deploy(rig.vertex(HELD)), rig.deploy(rig.vertex("run(lambda n: -n)"))
    url = old.expose(key)
    held, queued = submit(url, 0), submit(url, 1)
    eventually(old.log)
    rig.gateway.set_routes(Routes())
    assert request(queued, method="GET").status == 404
    new.expose(key)
    let_go(old)
    assert (ended(held)["output"], ended(queued)["output"]) == (0, -1)


def test_the_jobs_of_a_key_that_has_ended_never_run(rig, key):
    graph = rig.deploy(rig.vertex(HELD))
    both = replace(graph.route(key), keys=[Key.of(key), Key.of("revoked")])
    rig.gateway.set_routes(Routes(endpoints=[both]))
    url = rig.gateway.url(key)
    submit(url, 0)
    eventually(graph.log)
    dropped, kept = submit(rig.gateway.url("revoked"), 1), [submit(url, 2), submit(url, 3)]
    graph.expose(key)
    let_go(graph)
    assert [ended(job)["output"] for job in kept] == [2, 3]
    rig.gateway.set_routes(Routes(endpoints=[both]))
    assert status(dropped) == "cancelled" and "ran 1" not in graph.log()


def test_a_canary_gets_its_share_of_jobs_and_counts_them(rig, key):
    main, canary = (rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)")) for _ in range(2))
    route = replace(main.route(key), targets=[Target(main.id, 0), Target(canary.id, 1)])
    rig.gateway.set_routes(Routes(endpoints=[route]))
    assert ended(submit(rig.gateway.url(key), 1))["output"] == [1]
    assert [rig.gateway.health()[each.id].outcomes.statuses for each in (main, canary)] == [{}, {200: 1}]


def test_a_job_wakes_a_vertex_at_zero(rig, key):
    graph = rig.deploy(rig.vertex("run(abs)"))
    rig.gateway.set_policies({graph.id: Policy(ranges={"v": Range(min=0, max=1, idle=0.2)})})
    url = graph.expose(key)
    eventually(lambda: graph.health().status == "idle")
    assert ended(submit(url, -4))["output"] == 4


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_job_that_had_begun_is_interrupted_and_the_rest_go_on_in_the_other_lane(own_rig, end):
    (process,) = own_rig.gateway.ensure()
    graph = own_rig.deploy(own_rig.vertex(HELD))
    url = graph.expose()
    done = submit(url, 1)
    held, queued = submit(url, 0), submit(url, 2)
    eventually(lambda: "ran 0" in graph.log())
    if end == "kill":
        os.kill(process.pid, signal.SIGKILL)
        eventually(lambda: not is_alive(process.pid))
    else:
        own_rig.gateway.stop(graph.id, drain=0)
    own_rig.gateway.ensure("production")
    graph = own_rig.deploy(own_rig.vertex(HELD), lane="production")
    graph.expose()
    # Nobody has asked for a job yet, so it is the gateway that remembers them.
    eventually(lambda: graph.log() == ["ran 2"])
    assert (ended(done)["output"], ended(queued)["output"]) == (1, 2)
    assert ended(held)["error"]["code"] == "interrupted"
