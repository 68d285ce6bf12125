"""An endpoint's history adds up what several processes write, and stays small."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ppl.home import Home
from ppl.runtime.engine.outcomes import OutcomeCounter
from ppl.runtime.history import DAY, Figures, History, Repeated
from ppl.runtime.reports import ABANDONED, Failure


@pytest.fixture
def history(tmp_path):
    return History(Home(tmp_path), "end_a")


def minute(ago=0):
    return int(time.time() - ago) // 60 * 60


def failure(text="Boom.", ago=0):
    return Failure(time=time.time() - ago, code="component_error", text=text, vertex="step")


def test_two_gateways_and_the_server_add_to_one_minute(history):
    start = minute()

    def serve(figures):
        for _ in range(10):
            history.add("dep_a", {start: figures}, [Repeated("dep_a", False, 1, 5, failure())])

    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                serve,
                [Figures(3, 1, durations=[1, 2]), Figures(2, durations=[2, 0]), Figures(health="failing")],
            )
        )
    history.add("dep_b", {start: Figures(1, health="healthy")})
    expected = Figures(51, 10, durations=[30, 20], health="failing")
    for step in (60, 1800, 43_200):
        assert history.timeline(0, step) == {start - start % step: expected}
    assert [(each.count, each.first_at) for each in history.errors(0)] == [(30, 5)]
    assert history.last_hour_of("dep_b").calls == 1


def test_forty_busy_days_leave_thirty_in_a_small_file(history):
    busy = Figures(10**6, 1000, 1000, 1000, [15_000] * 64, "degraded")
    minutes = [*range(0, DAY, 60), *range(DAY, 40 * DAY, 1800)]
    history.add("dep_a", {minute(ago): busy for ago in minutes[:2000]})
    history.add("dep_a", {minute(ago): busy for ago in minutes[2000:]})
    errors = [Repeated("dep_a", False, 1, 0, failure(f"Own {n}", ago=100 - n)) for n in range(50)]
    errors += [Repeated("dep_a", True, 1, 0, failure(f"Refused {n}")) for n in range(50)]
    history.add("dep_a", {}, [*errors, Repeated("dep_old", False, 1, 0, failure(ago=31 * DAY))])

    assert 29.9 < (time.time() - min(history.timeline(0, 1800))) / DAY < 30.1
    assert len(history.timeline(0, 60)) <= 1440
    assert [each.latest.text for each in history.errors(0) if not each.is_refusal] == [
        f"Own {n}" for n in range(49, 29, -1)
    ]
    assert history.last_hour_of("dep_a").calls == 60 * 10**6
    assert history.path.stat().st_size < 3 * 2**20


def test_counts_outlast_a_save_that_fails_on_a_damaged_file(history):
    history.path.parent.mkdir(parents=True)
    history.path.write_bytes(b"not a database" * 100)

    async def serve():
        counter = OutcomeCounter("dep_a")
        counter.history = history
        for _ in range(2):
            counter.count(200, 0.01, None)
            await counter.save()

    asyncio.run(serve())
    assert history.last_hour_of("dep_a").calls == 2


def test_calls_are_counted_while_the_file_is_locked(history):
    history.add("dep_a", {})

    async def serve(lock):
        counter = OutcomeCounter("dep_a")
        counter.history = history
        counter.count(200, 0.01, None)
        saving = asyncio.create_task(counter.save())
        await asyncio.sleep(0)
        counter.count(500, 0.01, failure())
        assert counter.recent().calls == 2 and not saving.done()
        lock.close()
        await saving
        await counter.save()

    lock = sqlite3.connect(history.path)
    lock.execute("BEGIN EXCLUSIVE")
    asyncio.run(serve(lock))
    assert history.last_hour_of("dep_a").calls == 2


def test_a_caller_that_leaves_is_an_error_only_after_an_unusual_wait():
    counter = OutcomeCounter("dep_a")
    counter.count(200, 2, None)
    counter.count(ABANDONED, 3, failure())
    counter.count(ABANDONED, 60, None)
    assert counter.recent().errors == 0
    counter.count(ABANDONED, 5, failure())
    assert (counter.recent().errors, len(counter.recent().given_up)) == (1, 1)
    counter.count(200, 2, None)
    assert counter.recent().given_up == []
