"""Measures how far the numbers of an answer moved, so that the worst call and the worst items come first."""

import heapq
import math
import sys
from dataclasses import dataclass, field

from ppl.api.replay import Drift
from ppl.services.replays.compare import MISSING, SHORTEST_VECTOR, Field

_WORST_ITEMS = 3


def is_numeric(part: Field) -> bool:
    """An item that only one side has counts too, since a vector may have changed its length."""
    kinds = {type(value) for value in (part.running, part.candidate) if value is not MISSING}
    return bool(kinds) and kinds <= {int, float}


@dataclass
class Numbers:
    """The numbers at one place in one call's answers. It keeps totals, since a tensor has millions."""

    count: int = 0
    changed: int = 0
    # How many more the candidate gives.
    growth: int = 0
    # The Euclidean lengths of the two vectors, and of their difference.
    running: float = 0
    candidate: float = 0
    distance: float = 0
    _worst: list[tuple[float, int, Field]] = field(default_factory=list)

    def add(self, part: Field, is_different: bool) -> None:
        old, new = (0 if value is MISSING else value for value in (part.running, part.candidate))
        self.count += 1
        self.growth += (part.running is MISSING) - (part.candidate is MISSING)
        self.running, self.candidate = math.hypot(self.running, old), math.hypot(self.candidate, new)
        self.distance = math.hypot(self.distance, new - old)
        if is_different:
            self.changed += 1
            push = heapq.heappush if len(self._worst) < _WORST_ITEMS else heapq.heappushpop
            push(self._worst, (min(abs(new - old), sys.float_info.max), -self.count, part))

    @property
    def is_vector(self) -> bool:
        return self.count >= SHORTEST_VECTOR

    @property
    def gravity(self) -> float:
        """The distance as a share of the numbers' size."""
        return self.distance / max(self.running, self.candidate) if self.distance else 0

    @property
    def worst_items(self) -> list[Field]:
        return [part for *_, part in sorted(self._worst, reverse=True)]

    def drift(self) -> Drift:
        largest, similarity = max(self._worst)[0], None
        summary = f"largest difference {largest:.3g}"
        if self.is_vector:
            similarity = round(self._cosine(), 9)
            # Rounding must not make it read as 1.
            figure = "above 0.9999" if similarity > 0.9999 else f"{similarity:.4f}"
            percent = 100 * self.changed / self.count
            share = f"{self.changed:,} of {self.count:,} numbers differ ({percent:.3g}%)"
            summary = f"cosine similarity {figure}, {summary}; {share}"
        if self.growth:
            summary += f"; the candidate gives {abs(self.growth):,} {'more' if self.growth > 0 else 'fewer'}"
        return Drift(
            numbers=self.count,
            changed=self.changed,
            largest_difference=largest,
            similarity=similarity,
            summary=summary,
        )

    def _cosine(self) -> float:
        """By the law of cosines, with the lengths scaled so that squaring them cannot overflow."""
        scale = max(self.running, self.candidate) or 1
        old, new, apart = self.running / scale, self.candidate / scale, self.distance / scale
        return (old**2 + new**2 - apart**2) / (2 * old * new) if old * new > 0 else 0
