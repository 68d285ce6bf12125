"""Cron lines, their times across changes of the clock, and their place in a backend file."""

import itertools
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ppl.errors import PplError
from ppl.formats.backend_file import dump_backend_file, parse_backend_file
from ppl.formats.cron import in_words, next_due, read_cron
from ppl.graph.model import Schedule


def times(cron, start, count, zone="Europe/Berlin"):
    at, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        at = next_due(Schedule(cron=cron, timezone=zone), at)
        found.append(datetime.fromtimestamp(at, ZoneInfo(zone)).strftime("%d %H:%M%z")[:-2])
    return found


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 30 2 * * *"])
def test_a_time_that_is_skipped_or_repeated_runs_once(cron):
    assert times(cron, "2026-03-28T12:00+01:00", 2) == ["29 03:00+02", "30 02:30+02"]
    assert times(cron, "2026-10-24T12:00+02:00", 2) == ["25 02:30+02", "26 02:30+01"]
    # A run that began late, in the repeated hour, is not followed by another that night.
    assert times(cron, "2026-10-25T02:10+01:00", 1) == ["26 02:30+01"]


def test_an_hourly_schedule_goes_on_through_the_repeated_hour():
    assert times("0 * * * *", "2026-10-25T01:30+02:00", 3) == ["25 02:00+02", "25 02:00+01", "25 03:00+01"]


def test_seconds_come_first():
    schedule = Schedule(cron="*/20 * * * * *")
    assert [next_due(schedule, at) for at in (600, 619.9, 620, 659)] == [620, 620, 640, 660]


def test_any_line_is_refused_or_has_times_that_advance():
    dice, accepted = random.Random(1), 0
    words = ["*"] * 12 + [
        "0",
        "1",
        "2",
        "5",
        "*/2",
        "1-5",
        "1,3",
        "31",
        "L",
        "MON",
        "5#2",
        "?",
        "L,3",
        "1#1/2",
        "٣",
    ]
    for _ in range(400):
        try:
            line = read_cron(" ".join(dice.choices(words, k=dice.randint(4, 7))))
        except ValueError:
            continue
        schedule = Schedule(cron=line, timezone=dice.choice(["America/Santiago", "Australia/Lord_Howe"]))
        due = list(
            itertools.accumulate(
                range(3), lambda at, _, each=schedule: next_due(each, at), initial=1775350000
            )
        )
        assert due == sorted(set(due)) and in_words(schedule), line
        accepted += 1
    assert accepted > 20


def parsed(text):
    return parse_backend_file(f"name: demo\n{text}".encode())


def test_a_runtime_changes_only_what_it_names_and_the_file_can_be_written_again():
    file = parsed(
        """
schedule: {cron: "@daily", timezone: asia/tokyo, input: {full: true}}
runtimes:
  production: {schedule: 0  3 * * mon}
  staging: {schedule: {input: null}}
  local: {schedule: off}
"""
    )
    assert file.schedules == {
        "": Schedule(cron="0 0 * * *", timezone="Asia/Tokyo", input={"full": "true"}),
        "production": Schedule(cron="0 3 * * mon", timezone="Asia/Tokyo", input={"full": "true"}),
        "staging": Schedule(cron="0 0 * * *", timezone="Asia/Tokyo"),
        "local": None,
    }
    assert parse_backend_file(dump_backend_file(file).encode()) == file


@pytest.mark.parametrize(
    ("text", "meant"), [("true", "wait"), ("no", ""), ("{overflow: drop_oldest}", "drop_oldest")]
)
def test_continuous(text, meant):
    file = parsed(f"continuous: {text}")
    assert file.continuous == parse_backend_file(dump_backend_file(file).encode()).continuous == meant


@pytest.mark.parametrize(
    ("text", "key", "said"),
    [
        ("schedule: 0 3 * *", "schedule", "number of fields"),
        ("schedule: 0 0 30 2 *", "schedule", "day-of-month"),
        ("schedule: {timezone: UTC}", "schedule.cron", "required"),
        ("schedule: {cron: 0 3 * * *, timezone: ../../etc/passwd}", "schedule.timezone", "no time zone"),
        ("schedule: {cron: 0 3 * * *, time_zone: UTC}", "schedule.time_zone", "did you mean timezone"),
        ("schedule: [0 3 * * *, 0 4 * * *]", "schedule", "expected"),
        ("continuous: {overflow: drop}", "continuous.overflow", "wait or drop_oldest"),
    ],
)
def test_a_mistake_is_named(text, key, said):
    with pytest.raises(PplError) as caught:
        parsed(text)
    assert said in caught.value.fields[key]
