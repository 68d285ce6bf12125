"""Holds each caller's key to its rate, and counts its calls.

Each gateway process keeps its counts in a file, and the server adds them up.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, json

from ppl.errors import PplError
from ppl.home import Home, locked_folder, write_private
from ppl.runtime.reports import Lane
from ppl.runtime.routes import Key

_SAVE_SECONDS = 2


class Uses(Struct):
    calls: int = 0
    # Past the key's rate.
    refused: int = 0
    # The Unix time of the latest call that was let in.
    last_at: float = 0

    def __add__(self, other: "Uses") -> "Uses":
        return Uses(self.calls + other.calls, self.refused + other.refused, max(self.last_at, other.last_at))


def _add(home: Home, endpoint_id: str, lane: Lane, newer: Mapping[str, Uses]) -> None:
    """`newer` is by key id."""
    path = home.endpoints / endpoint_id / f"uses-{lane}.json"
    # In a restart a lane has two processes. The lock is the lane's own, so that no draft holds up production.
    (lock := home.run / f"uses-{lane}").mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked_folder(lock):
        older = _read(path) if path.exists() else {}
        write_private(path, json.encode(older | {key: older.get(key, Uses()) + newer[key] for key in newer}))


def of_key(home: Home, endpoint_id: str, key_id: str) -> Uses:
    paths = (home.endpoints / endpoint_id).glob("uses-*.json")
    return sum((_read(path).get(key_id, Uses()) for path in paths), Uses())


def _read(path: Path) -> dict[str, Uses]:
    return json.decode(path.read_bytes(), type=dict[str, Uses])


class Tally:
    """The uses that are not on disk yet. A call only adds to a number, and a thread writes it out later."""

    def __init__(self, home: Home, lane: Lane) -> None:
        self._home, self._lane = home, lane
        # By endpoint id, and then by key id.
        self._unsaved: dict[str, dict[str, Uses]] = defaultdict(lambda: defaultdict(Uses))
        self._saving = asyncio.Lock()
        self._due: asyncio.Task[None] | None = None

    def uses(self, endpoint_id: str, key_id: str) -> Uses:
        """Add to it before the next `await`, since a save takes it away."""
        self._due = self._due or asyncio.create_task(self._save_soon())
        return self._unsaved[endpoint_id][key_id]

    async def save(self) -> None:
        async with self._saving:
            for endpoint_id in list(self._unsaved):
                newer = self._unsaved.pop(endpoint_id)
                try:
                    await asyncio.to_thread(_add, self._home, endpoint_id, self._lane, newer)
                except OSError:  # The disk is full, so they wait for the next save.
                    for key_id, uses in newer.items():
                        self._unsaved[endpoint_id][key_id] += uses

    async def _save_soon(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        self._due = None
        await self.save()


@dataclass(slots=True)
class KeyHolder:
    """Whoever holds one key of one endpoint."""

    endpoint_id: str
    key: Key
    tally: Tally
    # A token bucket: how many calls were left, and when. It starts full.
    _left: float = math.inf
    _left_at: float = 0

    @property
    def is_unexpired(self) -> bool:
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
