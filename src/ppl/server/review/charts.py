"""Places a deployment's last hour for the SVG template.

Every position is a percentage, so that a chart fills any width and its text keeps its size.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ppl.api.activity import Minute
from ppl.server.review.markup import duration
from ppl.services.records.views import counted

_MINUTE = timedelta(minutes=1)
SLOTS = 60
# One error among thousands of calls must still be seen.
_LEAST_HEIGHT = 1.5


@dataclass(frozen=True)
class Bar:
    kind: str
    slot: int
    # From the top of the chart.
    y: float
    height: float


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    # The hour in a few words. It also stands in for the picture, for those who cannot see it.
    summary: str
    # What the top and the middle of the chart stand for.
    scale: tuple[str, str]
    # By kind of bar or line.
    legend: dict[str, str]
    bars: list[Bar] = field(default_factory=list)
    # The `d` of each kind's path, in a box that is `SLOTS` wide and 100 high.
    lines: dict[str, str] = field(default_factory=dict)


class Hour:
    """The last slot is the present minute, which is still filling."""

    def __init__(self, minutes: list[Minute], now: datetime) -> None:
        self._first = now.replace(second=0, microsecond=0) - (SLOTS - 1) * _MINUTE
        self.minutes = {slot: each for each in minutes if 0 <= (slot := self.slot_of(each.start)) < SLOTS}

    def slot_of(self, moment: datetime) -> int:
        return (moment - self._first) // _MINUTE

    @property
    def ticks(self) -> dict[int, str]:
        """The quarters of the hour, but for one whose label would cross the chart's edge."""
        starts = {slot: self._first + slot * _MINUTE for slot in range(3, SLOTS - 2)}
        return {slot: f"{start:%H:%M}" for slot, start in starts.items() if start.minute % 15 == 0}

    @property
    def charts(self) -> list[Chart]:
        return [self._calls(), self._errors(), self._latency()]

    def _calls(self) -> Chart:
        # Half of the top is a whole number of calls too.
        top = _round_up(max([2, *(each.calls for each in self.minutes.values())]))
        bars = []
        for slot, each in self.minutes.items():
            parts = {"failed": each.errors, "refused": each.refused}
            bars += _stack(slot, parts | {"answered": each.calls - each.errors - each.refused}, top)
        total = counted(sum(each.calls for each in self.minutes.values()), "call")
        legend = {kind: kind for kind in ("answered", "refused", "failed")}
        return Chart("calls", "Calls a minute", total, _scale(top, _short), legend, bars)

    def _errors(self) -> Chart:
        shares = {slot: 100 * each.errors / each.calls for slot, each in self.minutes.items()}
        top = _round_up(max([2, *shares.values()]))
        bars = [bar for slot, share in shares.items() for bar in _stack(slot, {"failed": share}, top)]
        errors = sum(each.errors for each in self.minutes.values())
        summary = f"{errors:,} failed" if errors else "none failed"
        return Chart("errors", "Errors", summary, _scale(top, "{:g}%".format), {"failed": "of calls"}, bars)

    def _latency(self) -> Chart:
        timed = {slot: each for slot, each in self.minutes.items() if each.p95_ms}
        worst = max((each.p95_ms for each in timed.values()), default=0)
        top = _round_up(max(1, worst))
        lines = {
            "slowest": _line({slot: each.p95_ms for slot, each in timed.items()}, top),
            "median": _line({slot: each.median_ms for slot, each in timed.items()}, top),
        }
        summary = f"worst p95 {duration(worst)}" if timed else ""
        legend = {"median": "median", "slowest": "95th percentile"}
        return Chart("latency", "Latency", summary, _scale(top, duration), legend, lines=lines)


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)


def _scale(top: float, label: Callable[[float], str]) -> tuple[str, str]:
    return label(top), label(top / 2)


def _short(count: float) -> str:
    return f"{count / 1000:,g}k" if count >= 1000 else f"{count:g}"


def _stack(slot: int, parts: dict[str, float] | dict[str, int], top: float) -> list[Bar]:
    """The first part is at the bottom."""
    bars, y = [], 100.0
    for kind, value in parts.items():
        if value > 0:
            height = min(y, max(_LEAST_HEIGHT, 100 * value / top))
            y -= height
            bars.append(Bar(kind, slot, round(y, 2), round(height, 2)))
    return bars


def _line(values: dict[int, float], top: float) -> str:
    """It breaks where a minute had no calls. A lone minute is a step of no length, which draws a dot."""
    steps = []
    for before, slot in itertools.pairwise([None, *values]):
        assert slot is not None
        point = f"{slot + 0.5} {100 - 100 * values[slot] / top:.2f}"
        steps.append(f"L{point}" if before == slot - 1 else f"M{point}h0")
    return "".join(steps)
