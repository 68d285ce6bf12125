"""Vertices that run inside the gateway."""

import asyncio
import time
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from ppl.errors import PplError
from ppl.runtime.engine.masking import Masker
from ppl.runtime.engine.stage import Job, Outcome, Row, Stage, is_laborious, read_value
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

    def submit(self, job: Job) -> None:
        started = time.perf_counter()

        def finish(outcome: Outcome) -> None:
            self.count(time.perf_counter() - started, isinstance(outcome, PplError))
            job.deliver(outcome)

        if is_laborious(job.inputs):
            working = asyncio.get_running_loop().run_in_executor(None, self._outcome, job.inputs)
            working.add_done_callback(lambda _: finish(working.result()))
        else:
            finish(self._outcome(job.inputs))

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


STREAM_BUILTINS = {"flatten": Flatten, "filter": Filter, "collect": Collect}
