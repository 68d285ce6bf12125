"""Takes a deployment's workers away for a while, so that its volumes can change hands. Calls wait."""

import asyncio
import time
from typing import TYPE_CHECKING

from ppl.errors import PplError

if TYPE_CHECKING:
    from ppl.runtime.engine.deployment import Deployment

_STREAM_GRACE_SECONDS = 3
_POLL_SECONDS = 0.01


class Pause:
    def __init__(self, deployment: "Deployment") -> None:
        self._deployment, self._pools = deployment, deployment.pools
        self.is_on = False
        # How many have begun it and not ended it. A deploy and a restore can overlap.
        self._reasons = 0
        self._stopping: asyncio.Task[None] | None = None
        self._next: Deployment | None = None
        self._released = asyncio.Event()

    async def begin(self, patience: float) -> None:
        """Returns once the workers are gone. Even if it raises, `end` must follow.

        Open calls finish first, for `patience` seconds at most. Only a stream is cut short.
        """
        self._reasons += 1
        if not self.is_on:
            self.is_on = True
            self._released.clear()
        deployment, began = self._deployment, time.monotonic()
        while deployment.open_calls:
            waited = time.monotonic() - began
            if deployment.open_calls <= deployment.open_streams and waited > _STREAM_GRACE_SECONDS:
                break
            if waited > max(patience, _STREAM_GRACE_SECONDS):
                raise PplError(
                    "deploy_failed",
                    f"The old revision still had calls open after {patience:g} s, so it keeps its volumes.",
                    suggestion="Try again when they have ended, or allow longer with --timeout.",
                )
            await asyncio.sleep(_POLL_SECONDS)
        self._stopping = self._stopping or asyncio.create_task(self._stop_workers())
        await asyncio.shield(self._stopping)

    def hand_over(self, successor: "Deployment") -> None:
        self._next = successor
        self._released.set()

    def release(self) -> None:
        """The deployment has stopped. Calls that still wait go to its successor, or else are refused."""
        self.is_on = self._next is not None
        self._released.set()

    async def end(self) -> None:
        """Starts the workers again, unless the deployment has been stopped."""
        self._reasons -= 1
        self._next = None
        self._released.clear()
        if self._stopping:
            await self._stopping
        if self._reasons:
            return
        self._stopping = None
        if self._is_wanted:
            for pool in self._pools:
                if not pool.replica_set:
                    pool.replica_set.resize(self._deployment.policy.replicas.get(pool.name, 1))
        while self._is_wanted and any(pool.replica_set.status == "starting" for pool in self._pools):
            await asyncio.sleep(_POLL_SECONDS)
        if not self._reasons:
            self.is_on = False
            self._deployment.follow(self._deployment.policy)
            self._released.set()

    async def successor(self) -> "Deployment":
        """Waits, and gives the deployment that is to answer a call to this one."""
        while self.is_on and not self._next:
            await self._released.wait()
        if not self._next:
            return self._deployment
        if self._next.replies_with_stream != self._deployment.replies_with_stream:
            message = "The backend has just been replaced by one that replies in another way."
            raise PplError("unavailable", message, suggestion="Try again.")
        return await self._next.pause.successor()

    @property
    def _is_wanted(self) -> bool:
        return self._deployment.state == "running" and not self._reasons

    async def _stop_workers(self) -> None:
        await asyncio.gather(*(pool.stop() for pool in self._pools))
        for pool in self._pools:
            pool.replica_set.resize(0)
