"""A vertex at run time, and one piece of work for it."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ppl.errors import PplError
from ppl.runtime.plan import VertexPlan
from ppl.runtime.reports import VertexHealth
from ppl.worker.codec import Buffer, Malformed, decode

# One encoded value for each port. The gateway passes them on unread wherever it can.
Row = Sequence[Buffer]
# A function gives one row. A generator gives any number and then None. An error ends either.
Outcome = Row | PplError | None
Deliver = Callable[[Outcome], None]


class Job:
    __slots__ = ("cancel", "deadline", "deliver", "inputs", "started", "taken", "untaken")

    def __init__(self, inputs: Row, deliver: Deliver) -> None:
        self.inputs = inputs
        self.deliver = deliver
        # When a worker got it. Zero while it is queued, and once it has timed out.
        self.started = 0.0
        self.deadline = 0.0
        self.untaken = 0
        # Whoever holds the job sets these. The caller calls them: it wants no more, or it took a value.
        self.cancel: Callable[[Job], None] = ignore
        self.taken: Callable[[Job], None] = ignore


def ignore(_: object) -> None:
    pass


class Stage:
    # How many jobs it can work on at once.
    capacity = 1
    # Whether one job gives any number of rows.
    yields = False

    def __init__(self, plan: VertexPlan) -> None:
        self.name = plan.name
        self.sources = plan.sources
        self.ports = [f"{plan.name}.{port}" for port in range(len(plan.output_types))]
        self._calls = self._errors = 0
        self._seconds: deque[float] = deque(maxlen=128)

    def submit(self, job: Job) -> None:
        """Never raises. The outcome may be delivered before this returns."""
        raise NotImplementedError

    def count(self, seconds: float | None, failed: bool) -> None:
        self._calls += 1
        self._errors += failed
        if seconds is not None:
            self._seconds.append(seconds)

    def health(self) -> VertexHealth:
        latency = round(sorted(self._seconds or [0.0])[len(self._seconds) // 2] * 1000, 3)
        return VertexHealth(
            name=self.name, status="running", calls=self._calls, errors=self._errors, latency_ms=latency
        )


def read_value(part: Buffer, source: str) -> Any:
    try:
        return decode(part)
    except Malformed as error:
        raise PplError(
            "component_error", f"{source} gave bytes that are no value.", detail=str(error)
        ) from None
