"""Where the charts of a deployment's last hour put their bars and lines."""

from datetime import UTC, datetime, timedelta

from ppl.api.activity import Minute
from ppl.server.review.charts import Hour

NOW = datetime(2030, 1, 1, 0, 20, 30, tzinfo=UTC)


def minute(ago, calls=1, errors=0, refused=0, ms=0):
    start = NOW.replace(second=0) - timedelta(minutes=ago)
    return Minute(start=start, calls=calls, errors=errors, refused=refused, median_ms=ms / 2, p95_ms=ms)


def test_bars_stand_at_their_minute_and_one_error_is_seen():
    hour = Hour([minute(60, 99_000), minute(59, 10_000, errors=1), minute(0, 5000, 2500, 500)], NOW)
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
    latency = Hour(minutes, NOW).charts[2]
    assert latency.scale == ("2 s", "1 s")
    assert latency.lines["slowest"] == "M56.5 50.00h0L57.5 0.00M59.5 75.00h0"


def test_an_hour_without_calls_has_empty_charts():
    assert not any(chart.bars or any(chart.lines.values()) for chart in Hour([], NOW).charts)
