"""Lets a vertex's count of replicas follow its load."""

import asyncio
import math
import time
from collections import Counter
from typing import Protocol

from ppl.runtime.engine.replica_set import ReplicaSet
from ppl.runtime.policy import Range, Room

_TICK = 0.1
# By runtime id: the replicas that this process runs beyond those with which their vertices start.
_added: Counter[str] = Counter()


class Vertex(Protocol):
    replica_set: ReplicaSet

    @property
    def steps_per_replica(self) -> int: ...
    @property
    def waiting(self) -> int: ...
    def log(self, lines: list[str]) -> None: ...


class Autoscaler:
    """Adds replicas while steps keep waiting, and retires each one that was not needed for `idle` seconds."""

    def __init__(self, vertex: Vertex, start: int, bounds: Range, room: Room) -> None:
        self._vertex, self._replicas = vertex, vertex.replica_set
        self._start, self.bounds, self.room = start, bounds, room
        self._added = 0
        # The most steps that were open at once since the last tick.
        self._peak = 0
        # For each count of replicas, when the load last needed that many.
        self._needed_at = {start: time.monotonic()}
        self._was_waiting = False
        self._timer: asyncio.TimerHandle | None = None
        self._schedule_tick()

    def notice_arrivals(self) -> None:
        """Called once steps are queued. With no replica left it starts some at once."""
        self._peak = max(self._peak, self._open_steps())
        if not self._replicas:
            self._needed_at[self._start] = time.monotonic()
            self._resize(self._start)
            self._schedule_tick()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        _added[self.room.runtime_id] -= self._added

    def _tick(self) -> None:
        self._timer, now, size = None, time.monotonic(), len(self._replicas)
        needed = math.ceil(max(self._peak, self._open_steps()) / self._vertex.steps_per_replica)
        self._peak = 0
        self._needed_at[min(needed, size)] = now
        lately = max(count for count, at in self._needed_at.items() if now - at <= self.bounds.idle)
        wanted = min(lately, size)
        # A queue that empties within a tick needs no help. Nor does one that waits for a set-up.
        is_waiting = bool(self._vertex.waiting) and all(each.is_serving for each in self._replicas.replicas)
        if is_waiting and self._was_waiting:
            wanted = max(wanted, min(needed, 2 * size))
        self._was_waiting = is_waiting
        others = _added[self.room.runtime_id] - self._added
        most = min(self.bounds.max, self._start + max(self.room.spare_workers - others, 0))
        self._resize(min(max(wanted, self.bounds.min), most))
        if len(self._replicas) > size:
            self._needed_at[len(self._replicas)] = now
        self._schedule_tick()

    def _schedule_tick(self) -> None:
        if not self._timer and (self._replicas or self.bounds.min):
            self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _resize(self, count: int) -> None:
        if count != len(self._replicas):
            self._vertex.log([f"Scaling from {len(self._replicas)} to {count} replicas."])
            added = max(count - self._start, 0)
            _added[self.room.runtime_id] += added - self._added
            self._added = added
            self._replicas.resize(count)

    def _open_steps(self) -> int:
        return self._vertex.waiting + sum(replica.held for replica in self._replicas.replicas)
