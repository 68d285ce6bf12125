"""Where the charts of a timeline put their bars, lines and marks."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from ppl.api.activity import Period
from ppl.server.review.charts import Timeline

NOW = datetime(2030, 1, 1, 0, 20, 30, tzinfo=UTC)


def minute(ago, calls=1, errors=0, refused=0, ms=0):
    start = NOW.replace(second=0) - timedelta(minutes=ago)
    counts = {"calls": calls, "errors": errors, "refused": refused, "abandoned": 0}
    return Period(start=start, **counts, median_ms=ms / 2, p95_ms=ms, health=None)


def test_bars_stand_at_their_minute_and_one_error_is_seen():
    hour = Timeline(
        "hour", [minute(60, 99_000), minute(59, 10_000, errors=1), minute(0, 5000, 2500, 500)], NOW
    )
    calls, errors, _ = hour.charts
    assert hour.ticks == {9: "23:30", 24: "23:45", 39: "00:00", 54: "00:15"}
    assert (calls.summary, calls.scale, errors.scale) == ("15,000 calls", ("10k", "5k"), ("60%", "30%"))
    assert [(bar.kind, bar.slot, bar.y, bar.height) for bar in calls.bars] == [
        ("failed", 0, 98.5, 1.5),
        ("answered", 0, 0, 98.5),
        ("failed", 59, 75, 25),
        ("refused", 59, 70, 5),
        ("answered", 59, 50, 20),
    ]


def test_a_line_breaks_where_no_call_was_timed():
    minutes = [minute(3, ms=1000), minute(2, ms=2000), minute(1, refused=1), minute(0, ms=500)]
    latency = Timeline("hour", minutes, NOW).charts[2]
    assert latency.scale == ("2 s", "1 s")
    assert latency.lines["slowest"] == "M56.5 50.00h0L57.5 0.00M59.5 75.00h0"


def test_an_hour_without_calls_has_empty_charts():
    assert not any(chart.bars or any(chart.lines.values()) for chart in Timeline("hour", [], NOW).charts)


def test_every_deploy_in_the_span_is_marked_and_labels_do_not_collide():
    rows = [SimpleNamespace(created_at=NOW - timedelta(hours=ago)) for ago in (0, 1, 12, 25)]
    day, month = Timeline("day", [], NOW), Timeline("month", [], NOW)
    assert [(mark.x, mark.has_label) for mark in day.marks(rows)] == [
        (49.34, True),
        (95.17, False),
        (99.34, True),
    ]
    assert len(month.marks(rows)) == 4
    assert list(day.ticks.values()) == ["06:00", "12:00", "18:00"]
    assert list(month.ticks.values()) == ["Dec 06", "Dec 13", "Dec 20", "Dec 27"]
