"""A gateway process's part in a restart. `runtime/generations.py` has the server's part, and the whole order.

The server holds a lock for as long as a hand-over lasts. Once that is free, each process stays if its
generation is the current one, and else retires. So a server that dies leaves nothing half done.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

from ppl import limits
from ppl.home import Home, locked_folder
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.gateway.jobs import Jobs
from ppl.runtime.gateway.registry import Registry
from ppl.runtime.gateway.relay import Relay
from ppl.runtime.gateway.router import Router
from ppl.runtime.http import HttpServer

_POLL_SECONDS = 0.02
# For requests that the other lane is about to relay here.
_LINGER_SECONDS = 1


class Handover:
    def __init__(
        self,
        home: Home,
        folder: Path,
        registry: Registry,
        router: Router,
        jobs: Jobs,
        relay: Relay,
        http: HttpServer,
    ) -> None:
        self._home, self._folder = home, folder
        self._registry, self._router, self._jobs = registry, router, jobs
        self._relay, self._http = relay, http
        # Set when the process is to end, for this or any other reason.
        self.stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._verdict: asyncio.Task[None] | None = None

    def stand_by(self, channel: socket.socket) -> None:
        """In the new process. The server sends the port on `channel`, if this lane is to have it."""

        async def wait() -> None:
            with channel:
                for port in (await asyncio.to_thread(socket.recv_fds, channel, 16, 1))[1]:
                    listener = socket.socket(fileno=port)
                    listener.set_inheritable(False)
                    self._http.listen(listener)
                    with contextlib.suppress(OSError):
                        channel.sendall(b"!")
            await self._await_verdict()
            await self._retire_if_replaced()

        self._begin(wait())

    async def give_way(self, holding: Mapping[str, float]) -> None:
        """In the old process. Returns once the workers of those deployments have let go of their volumes."""
        held = [self._registry.running(each) for each in holding if self._registry.is_running(each)]
        paused: list[Deployment] = []
        self._router.hold(self._router.held | {each.id for each in held})

        async def pause(deployment: Deployment) -> None:
            await _await_requests(deployment, holding[deployment.id])
            paused.append(deployment)
            await deployment.pause.begin(holding[deployment.id])

        pausing = [asyncio.create_task(pause(each)) for each in held]

        async def go_on() -> None:
            await self._await_verdict()
            for each in pausing:
                each.cancel()
            if not await self._retire_if_replaced():
                self._router.hold(set())
                await asyncio.gather(*(each.pause.end() for each in paused))
                self._jobs.look_again()

        self._begin(go_on())
        await asyncio.gather(*pausing)

    async def _await_verdict(self) -> None:
        def wait() -> None:
            with locked_folder(self._home.generations):
                pass

        # One thread waits for all, since a restart may ask for many volumes one by one.
        if not self._verdict or self._verdict.done():
            self._verdict = asyncio.create_task(asyncio.to_thread(wait))
        await self._verdict

    async def _retire_if_replaced(self) -> bool:
        if self._home.current_generation() == self._folder:
            return False
        self._http.stop_listening()
        self._router.retire(self._relay.to_successor)
        self._jobs.look_again()

        async def drain(deployment_id: str) -> None:
            if self._registry.is_running(deployment_id):
                await _await_requests(self._registry.running(deployment_id), limits.DRAIN.value)
            await self._registry.stop(deployment_id, None)

        await asyncio.gather(*map(drain, self._registry.ids()))
        await asyncio.sleep(_LINGER_SECONDS)
        # To close an idle connection would lose a request that is just being sent on it.
        await _until(lambda: not (self._http.connections or self._relay.answering), limits.DRAIN.value)
        self.stopping.set()
        return True

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


async def _await_requests(deployment: Deployment, seconds: float) -> None:
    """A request whose body is still arriving is no call yet, so no drain would wait for it."""
    await _until(lambda: deployment.open_requests <= deployment.open_streams, seconds)


async def _until(holds: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
