"""Who is calling: holds each key to its rate, and counts its calls."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass

from ppl.errors import PplError
from ppl.home import Home
from ppl.runtime import key_uses
from ppl.runtime.key_uses import Uses
from ppl.runtime.reports import Lane
from ppl.runtime.routes import Key

_SAVE_SECONDS = 2


class Tally:
    """The uses that are not on disk yet. A call only adds to a number, and a thread writes it out later."""

    def __init__(self, home: Home, lane: Lane) -> None:
        self._home, self._lane = home, lane
        # By endpoint id, and then by key id.
        self._unsaved: dict[str, dict[str, Uses]] = defaultdict(lambda: defaultdict(Uses))
        self._saving = asyncio.Lock()
        self._due: asyncio.Task[None] | None = None

    def uses(self, endpoint_id: str, key_id: str) -> Uses:
        """For the caller to add to at once."""
        self._due = self._due or asyncio.create_task(self._save_soon())
        return self._unsaved[endpoint_id][key_id]

    async def save(self) -> None:
        async with self._saving:
            for endpoint_id in list(self._unsaved):
                newer = self._unsaved.pop(endpoint_id)
                try:
                    await asyncio.to_thread(key_uses.add, self._home, endpoint_id, self._lane, newer)
                except OSError:  # The disk is full, so they wait for the next save.
                    for key_id, uses in newer.items():
                        self._unsaved[endpoint_id][key_id] += uses

    async def _save_soon(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        self._due = None
        await self.save()


@dataclass(slots=True)
class Caller:
    """Whoever holds one key of one endpoint."""

    endpoint_id: str
    key: Key
    tally: Tally
    # A token bucket: how many calls were left, and when. It starts full.
    _left: float = math.inf
    _left_at: float = 0

    @property
    def is_let_in(self) -> bool:
        return self.key.expires_at is None or time.time() < self.key.expires_at

    def admit(self) -> None:
        """Counts one call, or refuses it for being past the key's rate."""
        if not self.key.id:
            return
        uses = self.tally.uses(self.endpoint_id, self.key.id)
        if rate := self.key.rate:
            now, per_second = time.monotonic(), rate.calls / rate.seconds
            self._left = min(rate.calls, self._left + (now - self._left_at) * per_second)
            self._left_at = now
            if self._left < 1:
                uses.refused += 1
                wait = math.ceil((1 - self._left) / per_second)
                raise PplError(
                    "rate_limited",
                    f"This key is past its rate of {rate.calls:,} in {rate.seconds:,} s.",
                    suggestion=f"Try again in {wait:,} s.",
                    fields={"retry_after": str(wait)},
                )
            self._left -= 1
        uses.calls += 1
        uses.last_at = time.time()
