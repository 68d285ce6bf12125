"""When the gateway fires a schedule or a source, and what becomes of them when things stop."""

import itertools
import json
import os
import signal
import time

import pytest
from msgspec.structs import replace

from ppl.graph.model import Schedule
from ppl.runtime.gateway.jobs.trigger import Feed, last_fired
from ppl.runtime.policy import Policy, Range
from ppl.runtime.reports import Failure
from ppl.runtime.routes import Routes, Target, Trigger
from ppl.runtime.run_log import KEPT_RUNS, Run, RunLog
from ppl.services.rollouts.run_watch import is_news
from runtime.rig import eventually, is_alive, open_request, request
from runtime.test_queues import HELD, let_go

_keys = (f"trigger{number}" for number in itertools.count())
YEAR = 366 * 86_400
# Ten times have been missed, and the next is far off.
MISSED = Trigger(Schedule(cron="0 0 29 2 *", input=0), time.time() - 40 * YEAR)
EACH_SECOND = Trigger(Schedule(cron="* * * * * *", input=0), time.time())
COUNT = """
    def process():
        try:
            for number in range(10**9):
                yield {}
                time.sleep(0.002)
        finally:
            print("closed")
    run(process)
"""
NUMBERS = COUNT.format("number")


@pytest.fixture
def key():
    return next(_keys)


def fire(rig, key, trigger, *graphs):
    """Routes to the first graph, with any other as its canary. Gives the reader of its runs."""
    targets = [Target(graph.id, weight=1 + 98 * place) for place, graph in enumerate(graphs)]
    rig.gateway.set_routes(
        Routes(endpoints=[replace(graphs[0].route(key), targets=targets, trigger=trigger)])
    )
    return RunLog(rig.home, key).read


def statuses(runs):
    return [run.status for run in runs()]


def source(rig, code=NUMBERS, **options):
    return rig.vertex(code, name="source", sources=[], streaming=True, **options)


def watch(rig, key):
    reply = open_request(f"{rig.gateway.url(key)}/events", method="GET").getresponse()
    return (json.loads(line[5:])["data"] for line in reply if line.startswith(b"data:"))


def test_missed_times_are_made_up_once_by_the_live_deployment_which_is_woken(rig, key):
    live, canary = (rig.deploy(rig.vertex("run(lambda n: print('ran') or n)")) for _ in range(2))
    rig.gateway.set_policies({live.id: Policy(ranges={"v": Range(min=0, max=1, idle=0.1)})})
    eventually(lambda: live.health().status == "idle")
    runs = fire(rig, key, MISSED, live, canary)
    eventually(lambda: statuses(runs) == ["succeeded"])
    # After a redeploy, the only run that follows is that of a new schedule.
    fire(rig, key, MISSED, canary)
    fire(rig, key, replace(EACH_SECOND, since=time.time()), live, canary)
    eventually(lambda: len(runs()) > 1)
    assert runs()[1].due_at > runs()[0].started_at
    assert (canary.log(), {run.deployment_id for run in runs()}) == ([], {live.id})


@pytest.mark.slow
def test_a_run_never_overlaps_another_even_across_a_redeploy(rig, key):
    old, new = rig.deploy(rig.vertex(HELD, concurrency=4)), rig.deploy(rig.vertex("run(abs)"))
    runs = fire(rig, key, EACH_SECOND, old)
    eventually(old.log)
    for graph in (old, new):
        fire(rig, key, EACH_SECOND, graph)
        time.sleep(1.5)
        assert statuses(runs) == ["running"]
    let_go(old)
    eventually(lambda: statuses(runs)[:2] == ["succeeded"] * 2)
    first, second, *_ = runs()
    assert second.deployment_id == new.id and second.started_at >= first.started_at + first.seconds - 0.01


@pytest.mark.slow
def test_a_run_that_a_crash_cut_short_has_failed_and_is_not_made_again(own_rig, key):
    (gateway,) = own_rig.gateway.ensure()
    graph = own_rig.deploy(own_rig.vertex(HELD))
    runs = fire(own_rig, key, MISSED, graph)
    eventually(graph.log)
    os.kill(gateway.pid, signal.SIGKILL)
    eventually(lambda: not is_alive(gateway.pid))
    eventually(lambda: [run.failure and run.failure.code for run in runs()] == ["interrupted"])
    own_rig.gateway.ensure()
    again = own_rig.deploy(own_rig.vertex(HELD))
    fire(own_rig, key, MISSED, again)
    time.sleep(1)
    assert (statuses(runs), again.log()) == (["failed"], [])


def test_a_run_that_cannot_be_stored_is_not_made_and_counts_as_an_error(rig, key):
    graph = rig.deploy(rig.vertex(HELD))
    rig.home.runs_of(key).mkdir(parents=True)
    fire(rig, key, MISSED, graph)
    errors = eventually(lambda: rig.gateway.health()[graph.id].recent.last_errors)
    assert "could not be stored" in errors[""].text and graph.log() == []


def run_at(started_at, failed=False):
    failure = Failure(time=started_at, code="timeout", text="") if failed else None
    return Run(
        id=str(started_at),
        deployment_id="",
        status="succeeded",
        due_at=0,
        started_at=started_at,
        failure=failure,
    )


def test_a_clock_that_is_set_back_doubles_nothing_and_a_wrong_one_holds_nothing_up():
    now = 50 * YEAR
    assert last_fired([run_at(now + 3600)], 0, now) == now + 3600
    assert last_fired([run_at(now - 60), run_at(now + YEAR)], 0, now) == now - 60
    assert last_fired([], now + YEAR, now) is None


def test_only_the_latest_runs_are_kept(own_rig, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    log = RunLog(own_rig.home, "kept")
    for number in range(KEPT_RUNS + 2):
        log.save(run_at(number))
    assert [run.started_at for run in log.read()] == list(range(2, KEPT_RUNS + 2))


def test_of_failures_in_a_row_one_is_announced_each_hour():
    first, soon, later = (run_at(at, failed=True) for at in (0, 60, 3600))
    assert is_news([first], first, None)
    assert not is_news([first], first, first.id)
    assert not is_news([first, soon], soon, first.id)
    assert is_news([first, run_at(30), soon], soon, first.id)
    assert is_news([first, soon, later], later, first.id)


def test_a_watcher_who_falls_behind_misses_the_oldest_values():
    feed = Feed()
    for number in range(1000):
        feed.add(b"%d" % number)
    with pytest.raises(StopIteration) as stopped:
        feed.after(0).send(None)
    assert stopped.value.value == (745, b"744")


def test_a_redeploy_closes_the_old_source_first_and_keeps_the_watcher(rig, key):
    old, new = (rig.deploy(source(rig, COUNT.format(value)), continuous="wait") for value in (1, 2))
    runs = fire(rig, key, Trigger(), old, new)
    values = watch(rig, key)
    assert (next(values), new.log(), new.health().calls) == (1, [], 0)
    assert request(f"{rig.gateway.url(key)}/health", method="GET").status == 200
    fire(rig, key, Trigger(), new)
    assert 2 in values
    assert statuses(runs) == ["cancelled", "running"]
    eventually(lambda: old.log() == ["closed"])


def test_a_watcher_that_reads_nothing_does_not_slow_the_source(rig, key):
    graph = rig.deploy(source(rig, COUNT.format("'x' * 200_000"), gives="String"), continuous="wait")
    fire(rig, key, Trigger(), graph)
    stalled = open_request(f"{rig.gateway.url(key)}/events", method="GET")
    eventually(lambda: rig.gateway.health()[graph.id].source.values > 300, 60)
    stalled.close()


def test_a_slow_vertex_holds_the_source_back(rig, key):
    graph = rig.deploy(source(rig), rig.vertex(HELD, sources=["source.0"]), continuous="wait")
    fire(rig, key, Trigger(), graph)
    values = watch(rig, key)
    eventually(lambda: rig.gateway.health()[graph.id].source.values == 10)
    time.sleep(0.2)
    assert rig.gateway.health()[graph.id].source.values == 10
    os.kill(graph.health(1).pids[0], signal.SIGUSR1)
    assert list(itertools.islice(values, 30)) == list(range(30))


def test_dropping_keeps_the_newest_values_and_branches_in_step(rig, key):
    slow = rig.vertex("run(lambda n: time.sleep(0.03) or n)", name="slow", sources=["source.0"])
    both = rig.vertex("run(lambda a, b: [a, b])", sources=["source.0", "slow.0"], gives="[Int64]")
    graph = rig.deploy(source(rig), slow, both, continuous="drop_oldest")
    fire(rig, key, Trigger(), graph)
    last = -1
    for one, other in itertools.islice(watch(rig, key), 500):
        assert one == other > last
        if last >= 0 and one > last + 1:
            break
        last = one
    assert rig.gateway.health()[graph.id].source.dropped > 0


@pytest.mark.slow
def test_a_source_is_restarted_ever_later_when_any_vertex_fails(rig, key):
    sink = rig.vertex("run(lambda n: 1 // 0)", name="sink", sources=["source.0"])
    graph = rig.deploy(source(rig), sink, outputs={"output": "source.0"}, continuous="wait")
    runs = fire(rig, key, Trigger(), graph)
    eventually(lambda: statuses(runs)[:3] == ["failed"] * 3)
    first, second, third, *_ = runs()
    assert second.started_at - first.started_at >= 1 and third.started_at - second.started_at >= 2
    assert first.failure.vertex == "sink"


@pytest.mark.slow
def test_a_silent_source_has_no_timeout_and_can_still_be_ended(rig, key):
    graph = rig.deploy(
        source(rig, "def process():\n yield 1\n time.sleep(600)\nrun(process)", timeout=0.2),
        continuous="wait",
    )
    runs = fire(rig, key, Trigger(), graph)
    eventually(lambda: rig.gateway.health()[graph.id].source.values)
    (pid,) = graph.health().pids
    time.sleep(1)
    assert statuses(runs) == ["running"]
    fire(rig, key, None, graph)
    eventually(lambda: statuses(runs) == ["cancelled"])
    assert not is_alive(pid)
