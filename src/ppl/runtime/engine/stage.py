"""A vertex at run time, and one piece of work for it."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from ppl.errors import PplError
from ppl.runtime.engine.histogram import Histogram
from ppl.runtime.plan import VertexPlan
from ppl.runtime.reports import VertexHealth, VertexMeasures
from ppl.typelang.arrays import Packed
from ppl.worker.codec import ArrayForm, Buffer, Malformed, decode

# One encoded value for each port. The gateway passes them on unread wherever it can.
Row = Sequence[Buffer]
# A function gives one row. A generator gives any number and then None. An error ends either.
Outcome = Row | PplError | None
Deliver = Callable[[Outcome], None]

_T = TypeVar("_T")
# Converting this many bytes of small records takes a few milliseconds.
LARGE = 2**16


class Job:
    __slots__ = (
        "call_id",
        "cancel",
        "deadline",
        "deliver",
        "inputs",
        "is_patient",
        "queued",
        "started",
        "taken",
        "untaken",
    )

    def __init__(self, inputs: Row, deliver: Deliver, call_id: str, is_patient: bool = False) -> None:
        self.inputs = inputs
        self.deliver = deliver
        self.call_id = call_id
        # A full queue takes it all the same. Whoever sends such jobs keeps their number small.
        self.is_patient = is_patient
        self.queued = 0.0
        # When a worker got it. Zero while it is queued, and once it has timed out.
        self.started = 0.0
        self.deadline = 0.0
        self.untaken = 0
        # The queue or replica that holds the job sets these. The call uses them to say that it wants no
        # more values, or that it has taken one.
        self.cancel: Callable[[Job], object] = ignore
        self.taken: Callable[[Job], None] = ignore


def ignore(_: object) -> None:
    pass


class Stage:
    # Whether one job gives any number of rows.
    yields = False

    def __init__(self, plan: VertexPlan) -> None:
        self.name = plan.name
        self.sources = plan.sources
        self.ports = [f"{plan.name}.{port}" for port in range(len(plan.output_types))]
        self._calls = self._errors = 0
        self._seconds: deque[float] = deque(maxlen=128)
        self._durations = Histogram()

    @property
    def capacity(self) -> int:
        """How many jobs it can work on at once."""
        return 1

    def submit(self, job: Job) -> None:
        """Never raises. The outcome may be delivered before this returns."""
        raise NotImplementedError

    def count(self, seconds: float | None, failed: bool) -> None:
        self._calls += 1
        self._errors += failed
        if seconds is not None:
            self._seconds.append(seconds)
            self._durations.add(seconds)

    def health(self) -> VertexHealth:
        latency = round(sorted(self._seconds or [0.0])[len(self._seconds) // 2] * 1000, 3)
        return VertexHealth(
            name=self.name, status="running", calls=self._calls, errors=self._errors, latency_ms=latency
        )

    def measures(self) -> VertexMeasures:
        return VertexMeasures(durations=self._durations.report())


class Watcher(Protocol):
    """Follows one call through its vertices."""

    def watch(self, stage: Stage, inputs: Row, deliver: Deliver) -> Deliver:
        """Called as a job begins. Gives `deliver`, made to tell the watcher of each outcome too."""


def is_laborious(row: Row) -> bool:
    """Whether decoding these values would hold up other calls. Text and bytes are quick at any size."""
    return any(len(part) > LARGE and part[0] not in b"sbf" for part in row)


async def off_the_loop(convert: Callable[[Row], _T], row: Row) -> _T:
    return await asyncio.to_thread(convert, row) if is_laborious(row) else convert(row)


def read_value(part: Buffer, source: str, arrays: ArrayForm = Packed.tolist) -> Any:
    try:
        return decode(part, arrays)
    except Malformed as error:
        raise PplError(
            "component_error", f"{source} gave bytes that are no value.", detail=str(error)
        ) from None
