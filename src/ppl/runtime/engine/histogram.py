"""Counts values by the bucket that they fall in, so that any number of them takes the same memory."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from ppl.runtime.reports import Distribution

# Neighbours differ by at most a half, which bounds the error of a quantile. They span 0.1 ms to 800 s.
SECONDS = tuple(
    round(step * 10.0**power, 5) for power in range(-4, 3) for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
)
SIZES = tuple(float(2**power) for power in range(11))


class Histogram:
    __slots__ = ("_bounds", "_sum", "counts")

    def __init__(self, bounds: Sequence[float] = SECONDS) -> None:
        self._bounds = bounds
        # The last bucket has no upper bound.
        self.counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def add(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self._bounds, value)] += times
        self._sum += value * times

    def absorb(self, other: "Histogram") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self._sum += other._sum

    def quantile(self, share: float) -> float:
        """An estimate that takes the values of a bucket to be evenly spread. It is 0 with no values."""
        totals = list(accumulate(self.counts))
        rank = share * totals[-1]
        if not rank:
            return 0
        bucket = bisect_left(totals, rank)
        if bucket == len(self._bounds):
            return self._bounds[-1]
        low, high = self._bounds[bucket - 1] if bucket else 0, self._bounds[bucket]
        return high - (high - low) * (totals[bucket] - rank) / self.counts[bucket]

    def report(self) -> Distribution:
        *bounded, count = accumulate(self.counts)
        return Distribution(at_most=dict(zip(self._bounds, bounded, strict=True)), count=count, sum=self._sum)
