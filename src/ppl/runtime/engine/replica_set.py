"""Keeps a wanted number of workers alive for one vertex, and restarts those that end."""

import asyncio
import logging
import time
from math import inf
from typing import Protocol

from ppl.errors import PplError
from ppl.runtime.drivers import Worker
from ppl.runtime.engine.replica import Owner, Replica
from ppl.runtime.engine.web import WebReplica
from ppl.runtime.reports import Failure, VertexStatus

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 10.0
# A worker that lived this long, or answered a call, was not in a crash loop.
_STEADY = 10.0
_SHORTEST_SETUP_LIMIT = 120.0
# The pause after a vertex's first eviction, after its second, and so on. Calls wait only through the first.
_EVICTION_DELAYS = (2.0, 15.0, 60.0, 300.0)
_EVICTIONS_FORGOTTEN_AFTER = 900.0


class Vertex(Owner, Protocol):
    async def start_worker(self, replica: Replica) -> Worker: ...
    def on_outage(self, cause: PplError) -> None:
        """No replica serves, and none is about to."""


class ReplicaSet:
    def __init__(self, vertex: Vertex, setup_limit: float) -> None:
        self._vertex = vertex
        self._setup_limit = max(setup_limit, _SHORTEST_SETUP_LIMIT)
        # One task for each wanted replica, with the replica that it keeps at present.
        self._places: dict[asyncio.Task[None], Replica | None] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        # Each first set-up puts its failure, or None, here until `start` has returned.
        self._verdicts: asyncio.Queue[PplError | None] | None = asyncio.Queue()
        # The places whose worker has ended, until its replacement is ready.
        self._failing: set[asyncio.Task[None]] = set()
        self._evictions = 0
        self._held_back_until = -inf
        self.restarts = 0
        self.last_crash: Failure | None = None

    def __len__(self) -> int:
        return len(self._places)

    @property
    def has_started(self) -> bool:
        return self._verdicts is None

    @property
    def status(self) -> VertexStatus:
        is_serving = any(replica.is_serving for replica in self.replicas)
        if not self.has_started:
            return "starting"
        if not self._places:
            return "idle"
        if any(place in self._failing or (each and each.failure) for place, each in self._places.items()):
            return "degraded" if is_serving else "restarting"
        return "running" if is_serving else "starting"

    @property
    def replicas(self) -> list[Replica]:
        return [replica for replica in self._places.values() if replica]

    async def start(self, count: int) -> None:
        """Raises the first failure of a set-up. That fails the deploy, so it is not tried again."""
        assert self._verdicts
        self.resize(count)
        for _ in range(count):
            if failure := await self._verdicts.get():
                raise failure
        self._verdicts = None

    def resize(self, count: int) -> None:
        """A replica that is no longer wanted finishes the calls that it holds."""
        while len(self._places) < count:
            self._places[asyncio.create_task(self._keep_running())] = None
        while len(self._places) > count:
            task, replica = self._places.popitem()
            self._failing.discard(task)
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)
            if replica and replica.is_serving:
                replica.retire()
            else:
                task.cancel()

    def renew(self) -> None:
        """Replaces each worker once it has finished the calls that it holds."""
        for replica in self.replicas:
            replica.is_outdated = True
            if replica.is_serving:
                replica.retire()

    async def stop(self) -> None:
        tasks = [*self._places, *self._retiring]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_running(self) -> None:
        place = asyncio.current_task()
        delay, verdicts = 0.0, self._verdicts
        kind = WebReplica if self._vertex.plan.is_web_app else Replica
        while place in self._places:
            replica = self._places[place] = kind(self._vertex)
            began = time.monotonic()
            try:
                failure = await self._set_up(replica)
                if verdicts:
                    verdicts.put_nowait(failure)
                    if failure:
                        return
                    verdicts = None
                if not failure:
                    self._failing.discard(place)
                    failure = await replica.exit()
            finally:
                await replica.end()
            if place not in self._places:
                return
            if replica.is_outdated:
                continue
            self._failing.add(place)
            failure.vertex = self._vertex.name
            self.last_crash = Failure.of(failure)
            if replica.has_succeeded or time.monotonic() - began > _STEADY:
                delay = 0
            pause = self._hold_back(failure) if replica.was_evicted else delay
            self._vertex.log([f"{failure.message} It restarts in {pause:g} s."])
            await asyncio.sleep(pause)
            delay = min(max(delay * 2, _FIRST_DELAY), _LONGEST_DELAY)
            self.restarts += 1

    def _hold_back(self, eviction: PplError) -> float:
        """Gives the pause before a restart. Replicas that are evicted within one pause count once."""
        now = time.monotonic()
        if now > self._held_back_until:
            is_repeated = now < self._held_back_until + _EVICTIONS_FORGOTTEN_AFTER
            self._evictions = min(self._evictions + 1, len(_EVICTION_DELAYS)) if is_repeated else 1
            self._held_back_until = now + _EVICTION_DELAYS[self._evictions - 1]
        pause = _EVICTION_DELAYS[self._evictions - 1]
        if self._evictions > 1 and not any(replica.is_serving for replica in self.replicas):
            cause = PplError("unavailable", f"{eviction.message} It is paused for {pause:g} s.")
            self._vertex.on_outage(cause)
        return pause

    async def _set_up(self, replica: Replica) -> PplError | None:
        """Starts the worker and offers it work, or gives the reason why it could not."""
        vertex = self._vertex
        try:
            async with asyncio.timeout(self._setup_limit):
                await replica.set_up(vertex.start_worker(replica))
            if replica.is_stateful and len(self) > 1:
                message = f"Vertex {vertex.name} keeps state, so it cannot have {len(self)} replicas."
                raise PplError("invalid", message, detail="Scale it to 1.")
        except Exception as error:
            failure = self._explain(error)
            if not any(other.is_serving for other in self.replicas if other is not replica):
                vertex.on_outage(failure)
            return failure
        if replica.is_outdated:
            replica.retire()
        else:
            vertex.offer(replica)
        return None

    def _explain(self, error: Exception) -> PplError:
        name = self._vertex.name
        if isinstance(error, PplError):
            if error.message.startswith(f"Vertex {name} "):
                return error
            detail = f"{error.message}\n{error.detail}".strip()
        elif isinstance(error, TimeoutError):
            detail = "Its set-up took too long."
        elif isinstance(error, OSError):
            detail = str(error)
        else:
            logging.getLogger(__name__).error("A worker could not be started", exc_info=error)
            detail = f"{type(error).__name__}: {error}"
        return PplError(
            "unavailable", f"Vertex {name} could not be started.", detail=self._vertex.failures.mask(detail)
        )
