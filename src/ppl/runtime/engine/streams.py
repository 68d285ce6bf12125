"""One call through a graph that has streams: a task for each vertex, and a pipe for each edge."""

import asyncio
import contextlib
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from time import perf_counter
from typing import Any

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.engine.builtins import Collect, Filter, Flatten
from ppl.runtime.engine.pool import Pool
from ppl.runtime.engine.stage import Outcome, Row, Stage, Step, Watcher, Wiring, is_slow_to_decode, watched
from ppl.runtime.reports import SourceHealth
from ppl.worker.codec import Buffer, encoded_list

Submitted = tuple[Step, asyncio.Queue[Outcome]]
Emit = Callable[[Sequence[str], Row], Awaitable[bool]]

_WINDOW = 8
_STALL_CHECK = 0.02
# Roughly what Python spends on holding one value, however small.
_OVERHEAD = 64


class Pipe:
    """One edge. `put` waits while it is full, which is how a slow vertex holds back those before it."""

    def __init__(self, join: "Join", is_stream: bool, window: int) -> None:
        self.is_stream = is_stream
        self.is_wanted = True
        self._join = join
        self._values: deque[Buffer] = deque()
        self._window = window
        self._has_ended = False
        self._error: PplError | None = None
        self._changed = asyncio.Event()

    async def put(self, value: Buffer) -> None:
        while self.is_wanted and len(self._values) >= self._window:
            await self._wait_for_room()
        if self.is_wanted:
            self._values.append(value)
            self._changed.set()

    def end(self, error: PplError | None) -> None:
        """An error travels behind the values that came before it."""
        self._has_ended, self._error = True, error
        self._changed.set()

    async def get(self) -> Buffer | None:
        while not self._values:
            if self._error:
                raise self._error.with_traceback(None)
            if self._has_ended:
                return None
            self._changed.clear()
            await self._changed.wait()
        self._changed.set()
        return self._values.popleft()

    def abandon(self) -> None:
        self.is_wanted = False
        self._values.clear()
        self._changed.set()

    async def _wait_for_room(self) -> None:
        """Widen a full pipe only when nothing else can move.

        A join may need all of a stream before it takes the first value, say to pair each with their total.
        """
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STALL_CHECK if len(self._join.pipes) > 1 else None):
                await self._changed.wait()
                return
        if self._join.is_waiting and self._join.is_stalled():
            held = sum(map(len, self._values)) + _OVERHEAD * len(self._values)
            limits.CALL_BODY.check(held, f"The stream that waits to be joined at {self._join.name}")
            self._window *= 2


class Join:
    """The inputs of one vertex, taken in step. Single values repeat, and the shortest stream ends it."""

    def __init__(
        self, name: str, are_streams: list[bool], is_stalled: Callable[[], bool], window: int
    ) -> None:
        self.name = name
        self.is_stalled = is_stalled
        self.is_waiting = False
        self.pipes = [Pipe(self, is_stream, window) for is_stream in are_streams]
        self._streams = [index for index, is_stream in enumerate(are_streams) if is_stream]
        # Single values first, so that a failure behind one is not hidden by an empty stream.
        self._to_read = sorted(range(len(are_streams)), key=are_streams.__getitem__)
        self._row: list[Buffer] = [b""] * len(are_streams)
        self._is_spent = False

    async def next(self) -> Row | None:
        if self._is_spent:
            return None
        self.is_waiting = True
        try:
            for index in self._to_read:
                if (value := await self.pipes[index].get()) is None:
                    self.abandon()
                    return None
                self._row[index] = value
        finally:
            self.is_waiting = False
        self._to_read, self._is_spent = self._streams, not self._streams
        return self._row.copy()

    def abandon(self) -> None:
        self._is_spent = True
        for pipe in self.pipes:
            pipe.abandon()


def _waits_for_generator(step: Step) -> bool:
    """Whether the step is queued for a generator function.

    That is not progress, since the call that holds the generator may be waiting on this call.
    """
    return isinstance(step.stage, Pool) and step.stage.yields and step.stage.is_queued(step)


class StreamingCall:
    def __init__(
        self,
        wiring: Wiring,
        call_id: str,
        watchers: Sequence[Watcher],
        bypasses_queue_limit: bool,
        source: SourceHealth | None = None,
    ) -> None:
        """`source` is given for the endless call of a continuous graph."""
        self._source = source
        self._wiring = wiring
        self.call_id = call_id
        self._watchers = watchers
        self.bypasses_queue_limit = bypasses_queue_limit
        self._pipes: dict[str, list[Pipe]] = defaultdict(list)
        self._tasks: list[asyncio.Task[None]] = []
        self._steps: set[Step] = set()
        self._awaited: set[Step] = set()
        self._is_replying = False
        # Failures of vertices that feed nothing, which no pipe can carry to the caller.
        self._stray_errors: list[PplError] = []

    async def run(self, inputs: Row) -> AsyncGenerator[Row]:
        joins = [self._join(f"vertex {stage.name}", stage.sources) for stage in self._wiring.stages]
        reply = self._reply = self._join("the output", self._wiring.outputs)
        self._note_running(True)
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
            self._note_running(False)
            for task in self._tasks:
                task.cancel()
            for step in self._steps:
                step.cancel()

    def _note_running(self, is_running: bool) -> None:
        if self._source:
            self._source.is_running = is_running

    def _join(self, name: str, sources: Sequence[str]) -> Join:
        # Values are dropped only at the source, so any that wait further on would just grow stale.
        window = 1 if self._source and self._source.drops_oldest else _WINDOW
        join = Join(name, [source in self._wiring.streams for source in sources], self._is_stalled, window)
        for source, pipe in zip(sources, join.pipes, strict=True):
            self._pipes[source].append(pipe)
        return join

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(task := asyncio.create_task(work))
        return task

    def _is_stalled(self) -> bool:
        working = any(not _waits_for_generator(step) for step in self._awaited)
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
            elif self._source and isinstance(stage, Pool) and self._is_source(stage):
                await self._follow(stage, join, self._source)
            elif isinstance(stage, Pool) and stage.yields:
                await self._generate(stage, join, self._emit)
            else:
                await self._map(stage, join)
        except PplError as failure:
            # An error that came down a pipe already has its vertex.
            error, failure.vertex = failure, failure.vertex or stage.name
            if not pipes:
                self._stray_errors.append(failure)
            if self._source and not pipes:
                # An endless call never comes to the end at which such errors are raised.
                for pipe in self._reply.pipes:
                    pipe.end(failure)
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
                row = await self._take(*entry)
                self._steps.discard(entry[0])
                if row is None or not await self._emit(stage.ports, row):
                    return
                room.release()
        finally:
            submitting.cancel()

    async def _follow(self, stage: Pool, join: Join, source: SourceHealth) -> None:
        """Runs a source. Whole rows are dropped here, so branches that join again stay in step."""
        newest: asyncio.Queue[Outcome] = asyncio.Queue()

        async def note(ports: Sequence[str], row: Row) -> bool:
            source.values, source.last_value_at = source.values + 1, time.time()
            if not source.drops_oldest:
                return await self._emit(ports, row)
            if newest.qsize() >= _WINDOW:
                newest.get_nowait()
                source.dropped += 1
            newest.put_nowait(row)
            return True

        async def read() -> None:
            try:
                await self._generate(stage, join, note)
            except PplError as error:
                newest.put_nowait(error)
            newest.put_nowait(None)

        reading = self._spawn(read())
        try:
            while (outcome := await newest.get()) is not None:
                if isinstance(outcome, PplError):
                    raise outcome
                if not await self._emit(stage.ports, outcome):
                    return
        finally:
            reading.cancel()

    def _is_source(self, stage: Stage) -> bool:
        return bool(self._source) and stage.yields and self._wiring.streams.isdisjoint(stage.sources)

    async def _generate(self, stage: Pool, join: Join, emit: Emit) -> None:
        while (inputs := await join.next()) is not None:
            step, outcomes = self._submit(stage, inputs)
            try:
                while (row := await self._take(step, outcomes)) is not None:
                    if not await emit(stage.ports, row):
                        return
                    stage.note_taken(step)
            finally:
                step.cancel()
                self._steps.discard(step)

    async def _reshape(self, stage: Flatten | Filter, join: Join) -> None:
        while (inputs := await join.next()) is not None:
            stage.count(1)
            note = watched(self._watchers, stage, inputs)
            is_slow = is_slow_to_decode(inputs)
            for row in await asyncio.to_thread(stage.rows, inputs) if is_slow else stage.rows(inputs):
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
        stage.count(1)
        collected = [encoded_list(count, items)]
        watched(self._watchers, stage, collected)(collected)
        await self._emit(stage.ports, collected)

    def _submit(self, stage: Stage, inputs: Row) -> Submitted:
        outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        step = Step(
            self, stage, inputs, perf_counter(), watched(self._watchers, stage, inputs, outcomes.put_nowait)
        )
        step.is_source = self._is_source(stage)
        self._steps.add(step)
        stage.submit([step], more_may_follow=True)
        return step, outcomes

    async def _take(self, step: Step, outcomes: asyncio.Queue[Outcome]) -> Row | None:
        self._awaited.add(step)
        try:
            outcome = await outcomes.get()
        finally:
            self._awaited.remove(step)
        if isinstance(outcome, PplError):
            raise outcome.with_traceback(None)
        return outcome
