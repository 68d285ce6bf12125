"""Vertices that run inside the gateway."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

from ppl.errors import PplError
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.stage import Outcome, Outcomes, Row, Stage, Step, is_slow_to_decode, read_value
from ppl.runtime.plan import VertexPlan
from ppl.typelang.arrays import Packed
from ppl.typelang.values import unchanged
from ppl.worker.codec import encode


class Evaluated(Stage):
    """One value from one row: pack, pick, constant and convert."""

    def __init__(self, plan: VertexPlan, evaluate: Callable[..., Any], mask: Masker) -> None:
        super().__init__(plan)
        self._evaluate = evaluate
        self._mask = mask
        # Only convert looks inside an array. The others pass its bytes on.
        self._arrays = Packed.tolist if plan.builtin == "convert" else unchanged

    def submit(self, steps: list[Step], more_may_follow: bool = False) -> None:
        started, outcomes = time.perf_counter(), Outcomes()
        for step in steps:
            if is_slow_to_decode(step.inputs):
                working = asyncio.get_running_loop().run_in_executor(None, self._outcome, step.inputs)
                working.add_done_callback(partial(self._finish_in_thread, step, started))
            else:
                outcomes.append((step, self._outcome(step.inputs)))
        if outcomes:
            self._finish(outcomes, started)

    def _finish_in_thread(self, step: Step, started: float, working: asyncio.Future[Outcome]) -> None:
        self._finish([(step, working.result())], started)

    def _finish(self, outcomes: Outcomes, started: float) -> None:
        errors = sum(isinstance(outcome, PplError) for _, outcome in outcomes)
        self.count(len(outcomes), errors, (time.perf_counter() - started) / len(outcomes))
        self.deliver(outcomes)

    def _outcome(self, inputs: Row) -> Outcome:
        try:
            values = map(read_value, inputs, self.sources, repeat(self._arrays))
            return [encode(self._evaluate(*values))]
        # Any error, since a worker may have sent a value that is not of the type it promised.
        except Exception as error:
            detail = self._mask.shortened(str(error))
            return PplError("component_error", f"Vertex {self.name} cannot take its input.", detail=detail)


class Flatten(Stage):
    yields = True

    def rows(self, inputs: Row) -> Iterator[Row]:
        items = read_value(inputs[0], self.sources[0], unchanged)
        if not isinstance(items, list):
            raise PplError("component_error", f"{self.sources[0]} gave vertex {self.name} no list.")
        return ([encode(item)] for item in items)


class Filter(Stage):
    yields = True

    def rows(self, inputs: Row) -> Iterator[Row]:
        if read_value(inputs[1], self.sources[1]) is True:
            yield inputs[:1]


class Collect(Stage):
    """Gathers every value of one call into a list."""

    collects = True


STREAM_BUILTINS = {"flatten": Flatten, "filter": Filter, "collect": Collect}
