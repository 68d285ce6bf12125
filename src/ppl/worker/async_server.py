"""Serves an `async def` function or generator, with one task for each call."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ppl.worker import event_loop
from ppl.worker.channel import Channel
from ppl.worker.codec import Buffer
from ppl.worker.faults import Misuse
from ppl.worker.frames import CALL, CREDIT, END, ITEM, MORE, Outgoing
from ppl.worker.function import Function
from ppl.worker.output import CURRENT_CALL


def attach(calls: Calls, channel: Channel, variables: Iterable[Any]) -> Callable[[], None]:
    """Gives what answers calls for ever. The set-up may have left its event loop in one of `variables`."""
    loop = event_loop.current(variables)
    if not (run_forever := event_loop.prepare_to_run(loop)):
        raise Misuse(
            "called run() inside an event loop that is not asyncio's own", "Call it after the loop has ended."
        )
    loop.add_reader(channel.descriptor, calls.receive)
    return run_forever


class Calls:
    def __init__(self, function: Function, channel: Channel) -> None:
        self._function = function
        self._channel = channel
        self._running: dict[int, tuple[asyncio.Task[Any], asyncio.Semaphore]] = {}

    def receive(self) -> None:
        while self._channel.has_news():
            self.on_frame(*self._channel.receive())

    def on_frame(self, kind: int, call: int, parts: Sequence[Buffer]) -> None:
        if kind == CALL:
            credit = asyncio.Semaphore(CREDIT - 1)
            task = asyncio.create_task(self._run(call, parts, credit))
            task.add_done_callback(partial(self._finish, call, parts))
            self._running[call] = task, credit
        elif call in self._running:
            task, credit = self._running[call]
            if kind == MORE:
                credit.release()
            else:
                task.cancel()

    async def _run(self, call: int, parts: Sequence[Buffer], credit: asyncio.Semaphore) -> list[Outgoing]:
        function = self._function
        CURRENT_CALL.set(call)
        returned = function.call(parts)
        if inspect.isawaitable(returned):
            returned = await returned
        if not function.streaming:
            return function.answers(call, parts, returned)
        values = function.values(returned)
        try:
            async for value in values:
                self._channel.send(ITEM, call, function.results(value))
                await credit.acquire()
        finally:
            await values.aclose()
        return [(END, call, ())]

    def _finish(self, call: int, parts: Sequence[Buffer], task: asyncio.Task[list[Outgoing]]) -> None:
        # A callback, because a task that is cancelled before its first step never runs a line.
        del self._running[call]
        try:
            answers = task.result()
        except BaseException as error:
            answers = self._function.failures(call, parts, error)
        self._channel.send_together(answers)
