"""One call through a graph in which every port carries one value. Callbacks only: this is the hot path."""

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial

from ppl.errors import PplError
from ppl.runtime.engine.stage import Job, Outcome, Row, Stage, Watcher
from ppl.runtime.engine.wiring import Wiring
from ppl.worker.codec import Buffer


class SingleCall:
    def __init__(self, wiring: Wiring, call_id: str, watchers: Sequence[Watcher], is_patient: bool) -> None:
        self._wiring = wiring
        self._call_id = call_id
        self._watchers = watchers
        self._is_patient = is_patient
        self._values: dict[str, Buffer] = {}
        self._missing = wiring.input_counts.copy()
        self._unfinished = len(wiring.stages)
        self._runnable = deque(wiring.sourceless)
        self._is_advancing = False
        self._jobs: list[Job] = []
        self._done: asyncio.Future[PplError | None] = asyncio.get_running_loop().create_future()

    async def run(self, inputs: Row) -> Row:
        """The reply, once every vertex has run, those that feed nothing too."""
        try:
            self._advance(self._wiring.inputs, inputs)
            if error := await self._done:
                raise error.with_traceback(None)
            return [self._values[port] for port in self._wiring.outputs]
        finally:
            for job in self._jobs:
                job.cancel(job)
            # Jobs refer back to this call, and large values should not wait for the cycle collector.
            self._jobs.clear()
            self._values.clear()

    def _finish(self, stage: Stage, outcome: Outcome) -> None:
        if self._done.done():
            return
        if isinstance(outcome, PplError):
            outcome.vertex = stage.name
            self._done.set_result(outcome)
        elif outcome is not None:
            self._unfinished -= 1
            self._advance(stage.ports, outcome)

    def _advance(self, ports: Sequence[str], row: Row) -> None:
        for port, value in zip(ports, row, strict=True):
            self._values[port] = value
            for consumer in self._wiring.consumers.get(port, ()):
                self._missing[consumer] -= 1
                if not self._missing[consumer]:
                    self._runnable.append(consumer)
        # A built-in answers at once, and a long chain of them must not recurse.
        if self._is_advancing:
            return
        self._is_advancing = True
        while self._runnable and not self._done.done():
            stage = self._runnable.popleft()
            inputs = [self._values[source] for source in stage.sources]
            job = Job(inputs, partial(self._finish, stage), self._call_id, self._is_patient)
            for watcher in self._watchers:
                job.deliver = watcher.watch(stage, inputs, job.deliver)
            self._jobs.append(job)
            stage.submit(job)
        self._is_advancing = False
        if not self._unfinished and not self._done.done():
            self._done.set_result(None)
