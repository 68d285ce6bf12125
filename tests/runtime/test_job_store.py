"""The rules of one endpoint's file of jobs."""

import contextlib
import json

import pytest

from ppl.runtime.job_store import JobStore
from runtime.rig import failure


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(JobStore(tmp_path / "jobs.db")) as opened:
        yield opened


def add(store, owner="a", body=b"1"):
    return store.add(owner, None, (body, True)).id


def test_keys_take_turns_and_each_keeps_its_order(store):
    for owner, body in [("a", b"1"), ("a", b"2"), ("a", b"3"), ("b", b"4"), ("b", b"5")]:
        add(store, owner, body)
    assert [job.input[0] for job in iter(store.take, None)] == [b"1", b"4", b"2", b"5", b"3"]


def test_a_key_is_held_to_its_share_of_waiting_jobs(store, monkeypatch):
    monkeypatch.setenv("PPL_MAX_JOBS", "2")
    monkeypatch.setenv("PPL_MAX_JOB_BYTES", "10")
    first = add(store, body=b"123456")
    assert failure(add, store, body=b"12345").code == "overloaded"
    assert failure(add, store, "b", b"x" * 11).code == "too_large"
    add(store)
    assert failure(add, store).code == "overloaded"
    assert add(store, "b")
    store.cancel("a", first)
    assert add(store)


def test_a_keys_oldest_results_make_room(store, monkeypatch):
    monkeypatch.setenv("PPL_MAX_JOB_BYTES", "10")
    others, *jobs = add(store, "b"), add(store), add(store), add(store)
    for job in (others, *jobs):
        store.end(job, "succeeded", b"1234")
    assert failure(store.report, "a", jobs[0]).code == "not_found"
    assert [store.report("a", job).result for job in jobs[1:]] == [b"1234"] * 2
    assert store.report("b", others).result == b"1234"


def test_age_ends_a_wait_and_then_removes_the_result_but_spares_what_runs(store, monkeypatch):
    running, waiting = add(store), add(store)
    store.take()
    monkeypatch.setenv("PPL_MAX_JOB_SECONDS", "0")
    store.expire()
    assert json.loads(store.report("a", waiting).result)["code"] == "timeout"
    store.expire()
    assert failure(store.report, "a", waiting).code == "not_found"
    assert store.report("a", running).status == "running"


def test_one_process_leads_and_the_next_finds_its_jobs_interrupted(store, tmp_path):
    job = add(store)
    with contextlib.closing(JobStore(tmp_path / "jobs.db")) as other:
        assert store.lead() and store.take().id == job
        assert not other.lead() and other.report("a", job).status == "running"
        store.close()
        assert other.lead() and other.take() is None
        other.end(job, "succeeded", b"1")
        assert json.loads(other.report("a", job).result)["code"] == "interrupted"
