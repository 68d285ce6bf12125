"""A vertex at run time, a call's visit to one, and the wiring between them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, Protocol

from msgspec import Struct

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

# Converting this many bytes of small records takes a few milliseconds.
LARGE = 2**16
_INPUTS = attrgetter("inputs")


class Step(Struct, eq=False):
    """One call's visit to one vertex. A stream makes a step for each of its values."""

    # A `Walk` or a `StreamingCall`, each of which has a `call_id` and says if it `bypasses_queue_limit`.
    call: Any
    stage: "Stage"
    inputs: Row
    arrived_at: float
    on_outcome: Deliver | None = None
    is_wanted: bool = True
    # A continuous graph's source may be silent for any time, as a queue is.
    is_source: bool = False

    def cancel(self) -> None:
        """Nothing more is delivered for it, and it does not begin if it is still queued."""
        if self.is_wanted:
            self.is_wanted = False
            self.stage.withdraw(self)


def inputs_of(steps: Iterable[Step]) -> Iterator[Buffer]:
    return chain.from_iterable(map(_INPUTS, steps))


Outcomes = list[tuple[Step, Outcome]]


def _deliver_each(outcomes: Outcomes) -> None:
    for step, outcome in outcomes:
        if step.is_wanted and step.on_outcome:
            step.on_outcome(outcome)


class Stage:
    # Whether one step gives any number of rows, and whether one row comes of a whole stream.
    yields = collects = False
    takes_batches = False

    def __init__(self, plan: VertexPlan) -> None:
        self.name = plan.name
        self.sources = plan.sources
        self.ports = [f"{plan.name}.{port}" for port in range(len(plan.output_types))]
        # A `Walker` replaces it, to pass the outcomes on together.
        self.deliver: Callable[[Outcomes], None] = _deliver_each
        self._calls = self._errors = 0
        self._seconds: deque[float] = deque(maxlen=128)
        self._durations = Histogram()

    @property
    def capacity(self) -> int:
        """How many steps it can work on at once."""
        return 1

    def submit(self, steps: list[Step], more_may_follow: bool = False) -> None:
        """Never raises. Outcomes may be delivered before this returns."""
        raise NotImplementedError

    def withdraw(self, step: Step) -> None:
        """The step is no longer wanted. It may have ended already."""

    def count(self, calls: int, errors: int = 0, seconds: float | None = None) -> None:
        """`seconds` is what each of them took."""
        self._calls += calls
        self._errors += errors
        if seconds is not None:
            self._seconds += [seconds] * calls
            self._durations.add(seconds, calls)

    def health(self) -> VertexHealth:
        latency = round(sorted(self._seconds or [0.0])[len(self._seconds) // 2] * 1000, 3)
        return VertexHealth(
            name=self.name, status="running", calls=self._calls, errors=self._errors, latency_ms=latency
        )

    def measures(self) -> VertexMeasures:
        return VertexMeasures(durations=self._durations.report())


class Wiring:
    """What can be known of a graph before any call."""

    def __init__(self, stages: Sequence[Stage], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """`stages` has sources first. `inputs` are the body's ports, and `outputs` feed the reply."""
        self.stages = stages
        self.inputs = inputs
        self.outputs = outputs
        # The ports that carry streams.
        self.streams: set[str] = set()
        for stage in stages:
            if not stage.collects and (stage.yields or self.streams.intersection(stage.sources)):
                self.streams.update(stage.ports)
        self.is_single_valued = not any(stage.yields or stage.collects for stage in stages)
        self.replies_with_stream = bool(self.streams.intersection(outputs))


class Watcher(Protocol):
    """Follows one call through its vertices."""

    def watch(self, stage: Stage, inputs: Row, deliver: Deliver) -> Deliver:
        """Called as a step begins. Gives `deliver`, made to tell the watcher of each outcome too."""


def watched(
    watchers: Sequence[Watcher], stage: Stage, inputs: Row, deliver: Deliver = lambda _: None
) -> Deliver:
    for watcher in watchers:
        deliver = watcher.watch(stage, inputs, deliver)
    return deliver


def is_slow_to_decode(row: Row) -> bool:
    """Whether decoding these values would hold up other calls. Text and bytes are quick at any size."""
    return any(len(part) > LARGE and part[0] not in b"sbf" for part in row)


def read_value(part: Buffer, source: str, arrays: ArrayForm = Packed.tolist) -> Any:
    try:
        return decode(part, arrays)
    except Malformed as error:
        raise PplError(
            "component_error", f"{source} gave bytes that are no value.", detail=str(error)
        ) from None
