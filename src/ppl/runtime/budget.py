"""Bounds the bytes of requests, and of replies, that one process holds in memory at once."""

import asyncio
import gc
from collections.abc import Callable

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.exchange import App, Message, Receive, Send

# A body up to this size is not counted, so large ones can never crowd it out.
SMALL = 64 * limits.KB


class Budget:
    def __init__(self) -> None:
        self._size, self._used, self._released = limits.IN_FLIGHT.value, 0, 0
        # The size of each large reply that is being sent, oldest first, by the task that sends it.
        self._replies: dict[asyncio.Task[object], int] = {}

    def require_room(self, wanted: int, held: int = 0) -> None:
        """A request that is alone is never refused, so the limit on one body may be set above this one."""
        if wanted > max(held, SMALL) and (others := self._used - held) and others + wanted > self._size:
            raise PplError(
                "overloaded",
                f"Large requests that are under way fill the limit of {self._size:,} bytes.",
                detail=f"{limits.IN_FLIGHT.variable} sets this limit.",
                suggestion="Try again in a moment.",
            )

    def resize(self, held: int, wanted: int) -> int:
        """Changes one request's share from `held`, and gives the new share. Raises `overloaded`."""
        if (wanted := wanted if wanted > SMALL else 0) > held:
            self.require_room(wanted, held)
        elif held:
            self._released += held - wanted
            # An error's traceback can keep a body in a cycle, and the collector counts objects, not bytes.
            if self._released > self._size // 2:
                self._released = 0
                asyncio.get_running_loop().call_soon(gc.collect)
        self._used += wanted - held
        return wanted

    async def send(self, send: Send, message: Message) -> None:
        """Replies have a budget of their own, so that a refusal can always be sent.

        The call has already run, so room is made by cutting off those who have taken longest to read.
        """
        size = len(message["body"])
        while self._replies and sum(self._replies.values()) + size > self._size:
            oldest = next(iter(self._replies))
            del self._replies[oldest]
            oldest.cancel()
        task = asyncio.current_task()
        assert task
        self._replies[task] = size
        try:
            await send(message)
        finally:
            self._replies.pop(task, None)


def within_budget(app: App, is_streamed: Callable[[str], bool]) -> App:
    """`app`, whose `receive` raises `overloaded` past a budget. Bodies at a streamed path are not held."""
    budget = Budget()

    async def bounded(scope: Message, receive: Receive, send: Send) -> None:
        held = size = 0

        async def counted() -> Message:
            nonlocal held, size
            message = await receive()
            if "body" in message:
                held = budget.resize(held, size := size + len(message["body"]))
            return message

        try:
            await app(scope, receive if is_streamed(scope["path"]) else counted, send)
        finally:
            held = budget.resize(held, 0)

    return bounded
