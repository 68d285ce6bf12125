"""Bounds the bytes of requests that one process holds in memory at once."""

from collections.abc import Callable

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.exchange import App, Message, Receive, Send

# A body up to this size is not counted, so large ones can never crowd it out.
_SMALL = 64 * limits.KB


class Budget:
    def __init__(self) -> None:
        self._size, self._used = limits.IN_FLIGHT.value, 0

    def resize(self, held: int, wanted: int) -> int:
        """Changes one request's share from `held`, and gives the new share. Raises `overloaded`.

        A request that is alone is never refused, so the limit on one body may be set higher than this one.
        """
        wanted, others = wanted if wanted > _SMALL else 0, self._used - held
        if wanted > held and others and others + wanted > self._size:
            raise PplError(
                "overloaded",
                f"Large requests that are under way fill the limit of {self._size:,} bytes.",
                detail=f"{limits.IN_FLIGHT.variable} sets this limit.",
                suggestion="Try again in a moment.",
            )
        self._used = others + wanted
        return wanted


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
