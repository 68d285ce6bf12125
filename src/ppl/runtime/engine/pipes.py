"""The bounded buffers between the vertices of one streaming call."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.engine.stage import Row
from ppl.worker.codec import Buffer

_WINDOW = 8
_STALL_CHECK = 0.02
# Roughly what Python spends on holding one value, however small.
_OVERHEAD = 64


class Pipe:
    """One edge. `put` waits while it is full, which is how a slow vertex holds back those before it."""

    def __init__(self, join: "Join", is_stream: bool) -> None:
        self.is_stream = is_stream
        self.is_wanted = True
        self._join = join
        self._values: deque[Buffer] = deque()
        self._window = _WINDOW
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

    def __init__(self, name: str, are_streams: list[bool], is_stalled: Callable[[], bool]) -> None:
        self.name = name
        self.is_stalled = is_stalled
        self.is_waiting = False
        self.pipes = [Pipe(self, is_stream) for is_stream in are_streams]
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
