"""One call through a graph that has streams: a task for each vertex, and a pipe for each edge."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Coroutine, Sequence
from typing import Any

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.engine.builtins import Collect, Filter, Flatten
from ppl.runtime.engine.pipes import Join, Pipe
from ppl.runtime.engine.stage import Deliver, Job, Outcome, Row, Stage, Watcher, ignore, off_the_loop
from ppl.runtime.engine.wiring import Wiring
from ppl.worker.codec import encoded_list

Submitted = tuple[Job, asyncio.Queue[Outcome]]


class StreamingCall:
    def __init__(self, wiring: Wiring, call_id: str, watchers: Sequence[Watcher], is_patient: bool) -> None:
        self._wiring = wiring
        self._call_id = call_id
        self._watchers = watchers
        self._is_patient = is_patient
        self._pipes: dict[str, list[Pipe]] = defaultdict(list)
        self._tasks: list[asyncio.Task[None]] = []
        self._jobs: set[Job] = set()
        self._awaited: dict[Job, Stage] = {}
        self._is_replying = False
        # Failures of vertices that feed nothing, which no pipe can carry to the caller.
        self._stray_errors: list[PplError] = []

    async def run(self, inputs: Row) -> AsyncGenerator[Row]:
        joins = [self._join(f"vertex {stage.name}", stage.sources) for stage in self._wiring.stages]
        reply = self._join("the output", self._wiring.outputs)
        try:
            await self._emit(self._wiring.inputs, inputs)
            vertices = [
                self._spawn(self._vertex(*pair)) for pair in zip(self._wiring.stages, joins, strict=True)
            ]
            while (row := await reply.next()) is not None:
                self._is_replying = True
                yield row
                self._is_replying = False
            await asyncio.gather(*vertices)
            if self._stray_errors:
                raise self._stray_errors[0].with_traceback(None)
        finally:
            for task in self._tasks:
                task.cancel()
            for job in self._jobs:
                job.cancel(job)

    def _join(self, name: str, sources: Sequence[str]) -> Join:
        join = Join(name, [source in self._wiring.streams for source in sources], self._is_stalled)
        for source, pipe in zip(sources, join.pipes, strict=True):
            self._pipes[source].append(pipe)
        return join

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(task := asyncio.create_task(work))
        return task

    def _is_stalled(self) -> bool:
        # A job queued for a generator is no progress: the call that holds the generator may wait on this one.
        working = any(job.started or not stage.yields for job, stage in self._awaited.items())
        return not (working or self._is_replying)

    async def _emit(self, ports: Sequence[str], row: Row) -> bool:
        """False once everything that these ports feed has stopped listening."""
        pipes = [(pipe, value) for port, value in zip(ports, row, strict=True) for pipe in self._pipes[port]]
        for pipe, value in pipes:
            await pipe.put(value)
        return not pipes or any(pipe.is_wanted for pipe, _ in pipes)

    async def _vertex(self, stage: Stage, join: Join) -> None:
        pipes = [pipe for port in stage.ports for pipe in self._pipes[port]]
        error = None
        try:
            if isinstance(stage, Collect):
                await self._collect(stage, join)
            elif isinstance(stage, Flatten | Filter):
                await self._reshape(stage, join)
            elif stage.yields:
                await self._generate(stage, join)
            else:
                await self._map(stage, join)
        except PplError as failure:
            # An error that came down a pipe already has its vertex.
            error, failure.vertex = failure, failure.vertex or stage.name
            if not pipes:
                self._stray_errors.append(failure)
        finally:
            join.abandon()
            for pipe in pipes:
                pipe.end(error)

    async def _map(self, stage: Stage, join: Join) -> None:
        """Keep every replica busy with this stream, and still pass the results on in order."""
        room = asyncio.Semaphore(stage.capacity)
        submitted: asyncio.Queue[Submitted | PplError | None] = asyncio.Queue()

        async def submit_all() -> None:
            try:
                while await room.acquire() and (row := await join.next()) is not None:
                    submitted.put_nowait(self._submit(stage, row))
            except PplError as error:
                submitted.put_nowait(error)
            submitted.put_nowait(None)

        submitting = self._spawn(submit_all())
        try:
            while entry := await submitted.get():
                if isinstance(entry, PplError):
                    raise entry
                row = await self._take(stage, *entry)
                self._jobs.discard(entry[0])
                if row is None or not await self._emit(stage.ports, row):
                    return
                room.release()
        finally:
            submitting.cancel()

    async def _generate(self, stage: Stage, join: Join) -> None:
        while (inputs := await join.next()) is not None:
            job, outcomes = self._submit(stage, inputs)
            try:
                while (row := await self._take(stage, job, outcomes)) is not None:
                    if not await self._emit(stage.ports, row):
                        return
                    job.taken(job)
            finally:
                job.cancel(job)
                self._jobs.discard(job)

    async def _reshape(self, stage: Flatten | Filter, join: Join) -> None:
        while (inputs := await join.next()) is not None:
            stage.count(None, failed=False)
            note = self._watched(stage, inputs, ignore)
            for row in await off_the_loop(stage.rows, inputs):
                note(row)
                if not await self._emit(stage.ports, row):
                    return
            note(None)

    async def _collect(self, stage: Collect, join: Join) -> None:
        items, count, limit = bytearray(), 0, limits.CALL_BODY.value
        while (row := await join.next()) is not None:
            items += row[0]
            count += 1
            if len(items) > limit:
                limits.CALL_BODY.check(len(items), f"The list that vertex {stage.name} collects")
        stage.count(None, failed=False)
        collected = [encoded_list(count, items)]
        self._watched(stage, collected, ignore)(collected)
        await self._emit(stage.ports, collected)

    def _watched(self, stage: Stage, inputs: Row, deliver: Deliver) -> Deliver:
        for watcher in self._watchers:
            deliver = watcher.watch(stage, inputs, deliver)
        return deliver

    def _submit(self, stage: Stage, inputs: Row) -> Submitted:
        outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        job = Job(inputs, self._watched(stage, inputs, outcomes.put_nowait), self._call_id, self._is_patient)
        self._jobs.add(job)
        stage.submit(job)
        return job, outcomes

    async def _take(self, stage: Stage, job: Job, outcomes: asyncio.Queue[Outcome]) -> Row | None:
        self._awaited[job] = stage
        try:
            outcome = await outcomes.get()
        finally:
            del self._awaited[job]
        if isinstance(outcome, PplError):
            raise outcome.with_traceback(None)
        return outcome
