"""Takes calls through a graph in which every port carries one value. Callbacks only: this is the hot path.

Calls that arrive in successive turns of the loop go to the first vertices together, and those that a vertex
answers together go on together.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from time import perf_counter

from msgspec import Struct

from ppl.errors import PplError
from ppl.runtime.engine.stage import Outcomes, Row, Stage, Step, Watcher, Wiring, watched

# Past this, a larger group saves little and leaves the other vertices idle.
_WORTH_GATHERING = 16
# What each vertex has given so far. None stands for the body.
Rows = dict[Stage | None, Row]


class Walk(Struct, eq=False):
    """One call on its way."""

    call_id: str
    bypasses_queue_limit: bool
    watchers: Sequence[Watcher]
    rows: Rows
    # Set once every vertex has run, those that feed nothing too, or once one has failed.
    ended: asyncio.Future[PplError | None]
    steps: list[Step] = []


class Walker:
    def __init__(self, wiring: Wiring) -> None:
        self._loop = asyncio.get_running_loop()
        places: dict[str, tuple[Stage | None, int]] = {
            port: (None, n) for n, port in enumerate(wiring.inputs)
        }

        def picker(ports: Sequence[str]) -> Callable[[Rows], Row]:
            picked = [places[port] for port in ports]
            feeder = picked[0][0] if picked else None
            if list(ports) == list(feeder.ports if feeder else wiring.inputs):
                return itemgetter(feeder)
            return lambda rows: [rows[stage][port] for stage, port in picked]

        self._consumers: dict[Stage | None, list[Stage]] = {None: []}
        self._inputs: dict[Stage, Callable[[Rows], Row]] = {}
        # The stages that each one waits for.
        self._feeders: dict[Stage, set[Stage | None]] = {}
        for stage in wiring.stages:
            stage.deliver = partial(self._on_outcomes, stage)
            places |= {port: (stage, n) for n, port in enumerate(stage.ports)}
            self._consumers[stage] = []
            self._inputs[stage] = picker(stage.sources)
            self._feeders[stage] = {places[source][0] for source in stage.sources} or {None}
            for feeder in self._feeders[stage]:
                self._consumers[feeder].append(stage)
        self._outputs = picker(wiring.outputs)
        self._arrivals: list[Walk] = []
        self._open_walks = 0
        self._has_batches = any(stage.takes_batches for stage in wiring.stages)
        self._ready: deque[tuple[Stage, list[Walk]]] = deque()

    async def run(
        self, inputs: Row, call_id: str, watchers: Sequence[Watcher], bypasses_queue_limit: bool
    ) -> Row:
        walk = Walk(call_id, bypasses_queue_limit, watchers, {None: inputs}, self._loop.create_future())
        self._open_walks += 1
        try:
            # A lone call skips the rest of this turn of the loop, unless others could share its batch.
            if self._open_walks == 1 and not self._has_batches:
                self._advance(None, [walk])
            else:
                if not self._arrivals:
                    self._loop.call_soon(self._admit_arrivals)
                self._arrivals.append(walk)
            if error := await walk.ended:
                raise error.with_traceback(None)
            return self._outputs(walk.rows)
        finally:
            self._open_walks -= 1
            if len(walk.rows) < len(self._consumers):
                for step in walk.steps:
                    step.cancel()
            # Steps refer back to the walk, and large values should not wait for the cycle collector.
            walk.steps.clear()
            walk.rows.clear()

    def _admit_arrivals(self, seen: int = 0) -> None:
        # While each turn of the loop brings more, the gateway is busy, and a larger group saves it time.
        if seen < len(self._arrivals) < _WORTH_GATHERING:
            self._loop.call_soon(self._admit_arrivals, len(self._arrivals))
            return
        arrivals, self._arrivals = self._arrivals, []
        self._advance(None, [walk for walk in arrivals if not walk.ended.done()])

    def _on_outcomes(self, stage: Stage, outcomes: Outcomes) -> None:
        walks = []
        for step, outcome in outcomes:
            walk: Walk = step.call
            if walk.ended.done():
                continue
            if step.on_outcome:
                step.on_outcome(outcome)
            if isinstance(outcome, PplError):
                outcome.vertex = stage.name
                walk.ended.set_result(outcome)
            elif outcome is not None:
                walk.rows[stage] = outcome
                walks.append(walk)
        self._advance(stage, walks)

    def _advance(self, finished: Stage | None, walks: list[Walk]) -> None:
        """Sends `walks` on to the stages for which they now have every input."""
        if not (consumers := self._consumers[finished]):
            for walk in walks:
                if len(walk.rows) == len(self._consumers):
                    walk.ended.set_result(None)
            return
        # A built-in answers inside `submit`, and a long chain of them must not recurse.
        is_nested = bool(self._ready)
        for stage in consumers:
            feeders = self._feeders[stage]
            ready = walks if len(feeders) == 1 else [walk for walk in walks if walk.rows.keys() >= feeders]
            self._ready.append((stage, ready))
        if is_nested:
            return
        try:
            while self._ready:
                self._submit(*self._ready[0])
                self._ready.popleft()
        finally:
            self._ready.clear()

    def _submit(self, stage: Stage, walks: list[Walk]) -> None:
        inputs_in, steps, now = self._inputs[stage], [], perf_counter()
        for walk in walks:
            if walk.ended.done():
                continue
            step = Step(walk, stage, inputs_in(walk.rows), now)
            if walk.watchers:
                step.on_outcome = watched(walk.watchers, stage, step.inputs)
            walk.steps.append(step)
            steps.append(step)
        if steps:
            stage.submit(steps)
