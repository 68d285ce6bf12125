"""Places an endpoint's timeline for the SVG template.

Every position is a percentage, so that a chart fills any width and its text keeps its size.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ppl.api.activity import SPANS, HistoryRow, Period, Span
from ppl.server.review.markup import duration
from ppl.services.records.views import counted

# For each span: what its period is called, the seconds between the axis's labels, and their form.
_AXES = {
    "hour": ("a minute", 900, "%H:%M"),
    "day": ("a half hour", 6 * 3600, "%H:%M"),
    "month": ("a half day", 7 * 86_400, "%b %d"),
}
# The share of the width that a mark's label needs on a phone.
_LABEL_WIDTH = 11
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
    # The span in a few words. It also stands in for the picture, for those who cannot see it.
    summary: str
    # What the top and the middle of the chart stand for.
    scale: tuple[str, str]
    # By kind of bar or line.
    legend: dict[str, str]
    bars: list[Bar] = field(default_factory=list)
    # The `d` of each kind's path, in a box that is one wide for each slot, and 100 high.
    lines: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Mark:
    row: HistoryRow
    x: float
    # Of marks that are close together, only the newest has one.
    has_label: bool


class Timeline:
    """The last slot is the present period, which is still filling."""

    def __init__(self, span: Span, periods: list[Period], now: datetime) -> None:
        self._step, self.slots = SPANS[span]
        self._period_name, self._tick, self._tick_form = _AXES[span]
        self._first = (int(now.timestamp()) // self._step - self.slots + 1) * self._step
        placed = {int(each.start.timestamp() - self._first) // self._step: each for each in periods}
        self.periods = {slot: each for slot, each in placed.items() if 0 <= slot < self.slots}
        self._called = {slot: each for slot, each in self.periods.items() if each.calls}

    @property
    def ticks(self) -> dict[int, str]:
        """Round times, but for one whose label would cross the chart's edge."""
        starts = {slot: self._first + slot * self._step for slot in range(3, self.slots - 2)}
        return {
            slot: f"{datetime.fromtimestamp(start, UTC):{self._tick_form}}"
            for slot, start in starts.items()
            if start % self._tick == 0
        }

    def marks(self, newest_first: list[HistoryRow]) -> list[Mark]:
        marks, last_label = [], math.inf
        for row in newest_first:
            x = 100 * (row.created_at.timestamp() - self._first) / (self._step * self.slots)
            if has_label := last_label - x >= _LABEL_WIDTH:
                last_label = x
            if x >= 0:
                marks.append(Mark(row, round(x, 2), has_label))
        return marks[::-1]

    @property
    def charts(self) -> list[Chart]:
        return [self._calls(), self._errors(), self._latency()]

    def _calls(self) -> Chart:
        # Half of the top is a whole number of calls too.
        top = _round_up(max([2, *(each.calls for each in self._called.values())]))
        bars = []
        for slot, each in self._called.items():
            parts = {"failed": each.errors, "refused": each.refused, "abandoned": each.abandoned}
            bars += _stack(slot, parts | {"answered": each.calls - sum(parts.values())}, top)
        total = counted(sum(each.calls for each in self._called.values()), "call")
        legend = {kind: kind for kind in ("answered", "abandoned", "refused", "failed")}
        return Chart("calls", f"Calls {self._period_name}", total, _scale(top, _short), legend, bars)

    def _errors(self) -> Chart:
        shares = {slot: 100 * each.errors / each.calls for slot, each in self._called.items()}
        top = _round_up(max([2, *shares.values()]))
        bars = [bar for slot, share in shares.items() for bar in _stack(slot, {"failed": share}, top)]
        errors = sum(each.errors for each in self._called.values())
        summary = f"{errors:,} failed" if errors else "none failed"
        return Chart("errors", "Errors", summary, _scale(top, "{:g}%".format), {"failed": "of calls"}, bars)

    def _latency(self) -> Chart:
        timed = {slot: each for slot, each in self._called.items() if each.p95_ms}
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
    """It breaks where a period had no calls. A lone period is a step of no length, which draws a dot."""
    steps = []
    for before, slot in itertools.pairwise([None, *values]):
        assert slot is not None
        point = f"{slot + 0.5} {100 - 100 * values[slot] / top:.2f}"
        steps.append(f"L{point}" if before == slot - 1 else f"M{point}h0")
    return "".join(steps)
