"""Runs one endpoint's jobs, each on whatever the endpoint leads to when its turn comes."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar, TypeVarTuple

from ppl import limits
from ppl.build import disk
from ppl.errors import PplError
from ppl.home import Home
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.replies import explained
from ppl.runtime.gateway.router import Router
from ppl.runtime.gateway.streams import whole_reply
from ppl.runtime.job_store import Input, JobStore, Report, Status, Taken, failure, interrupted
from ppl.runtime.priority import is_yielding

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")
# Nothing announces that a direct call has ended, that a disk has room again, or what the other process did.
_BUSY_LOOK_SECONDS = 0.5
# With no job to run, only old results are left to look for.
_IDLE_LOOK_SECONDS = 60
_LAST_SAVE_SECONDS = 2


class Runner:
    def __init__(self, home: Home, endpoint_id: str, router: Router, thread: Executor) -> None:
        self._endpoint_id, self._router, self._thread = endpoint_id, router, thread
        self._store, self._home = JobStore(home.jobs_of(endpoint_id)), home
        # The id of each task's job.
        self._running: dict[asyncio.Task[None], str] = {}
        self._is_due = asyncio.Event()
        self._working = asyncio.create_task(self._work())

    async def accepted_before(self, owner: str, idempotency_key: bytes, given: Input) -> Report | None:
        return await self._ask(self._store.accepted_before, owner, idempotency_key, given)

    async def add(self, owner: str, idempotency_key: bytes | None, given: Input) -> Report:
        _require_room(self._home, given[0], "The job")
        try:
            return await self._ask(self._store.add, owner, idempotency_key, given)
        finally:
            # The job may be stored even if its caller hangs up.
            self.look_again()

    async def report(self, owner: str, job_id: str) -> Report:
        return await self._ask(self._store.report, owner, job_id)

    async def cancel(self, owner: str, job_id: str) -> Report:
        report = await self._ask(self._store.cancel, owner, job_id)
        self.look_again()
        return report

    def look_again(self) -> None:
        self._is_due.set()

    async def close(self) -> None:
        self._working.cancel()
        if self._running:
            await asyncio.wait(self._running, timeout=_LAST_SAVE_SECONDS)
        with contextlib.suppress(PplError):
            await self._ask(self._store.close)

    async def _work(self) -> None:
        while True:
            self._is_due.clear()
            try:
                pause = await self._look()
            except PplError:  # The disk may be full.
                pause = _BUSY_LOOK_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._is_due.wait()

    async def _look(self) -> float | None:
        """Does what is due, and gives the longest that the next look may wait."""
        store = self._store
        if not self._running:
            if not self._router.served_here(self._endpoint_id):
                await self._ask(store.close)
                return None
            # The other process may be about to take the endpoint over.
            await self._ask(store.resign)
        await self._ask(store.expire)
        if not self._running and not await self._ask(store.has_unfinished):
            return _IDLE_LOOK_SECONDS
        if await self._ask(store.lead):
            await self._drop_cancelled()
            while self._has_room() and (job := await self._ask(store.take)):
                task = asyncio.create_task(self._run(job))
                self._running[task] = job.id
                task.add_done_callback(self._forget)
                # It must have reached its first vertex before the room is judged again.
                await asyncio.sleep(0)
        return _BUSY_LOOK_SECONDS

    async def _drop_cancelled(self) -> None:
        """The request may have reached the other process, so only the store can tell."""
        wanted = await self._ask(self._store.running)
        for task, job_id in self._running.items():
            if job_id not in wanted:
                task.cancel()

    def _has_room(self) -> bool:
        """Jobs wait on disk, safe from a crash and out of direct calls' way. One may always run."""
        deployment = self._router.served_here(self._endpoint_id)
        if deployment is None or deployment.is_down:
            return False
        busy, capacities = max(deployment.open_calls, len(self._running)), deployment.capacities
        if not self._running or busy < min(capacities):
            return True
        # The narrowest vertex may be a quick one, and then it is no reason to leave the widest idle.
        return busy < max(capacities) and not deployment.has_waiting_calls

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self.look_again()

    async def _run(self, job: Taken) -> None:
        if not self._router.served_here(self._endpoint_id):
            await self._retry(self._store.put_back, job.id)
        elif call := self._router.by_owner(self._endpoint_id, job.owner):
            await self._retry(self._store.end, job.id, *await _outcome(self._home, call, *job.input))
        else:
            await self._retry(self._store.end, job.id, "cancelled")

    async def _retry(self, change: Callable[[*_Arguments], None], *arguments: *_Arguments) -> None:
        """Keeps a result in memory for as long as the disk has no room for it."""
        while True:
            with contextlib.suppress(PplError):
                return await self._ask(change, *arguments)
            await asyncio.sleep(_BUSY_LOOK_SECONDS)

    async def _ask(self, method: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, method, *arguments)
        except (sqlite3.Error, OSError) as error:
            raise PplError(
                "unavailable",
                "The gateway cannot use its store of jobs.",
                detail=getattr(error, "strerror", None) or str(error),
                suggestion="Try again later. Whoever runs the server should check its disk.",
            ) from None


def _require_room(home: Home, content: bytes, what: str) -> None:
    # The disk's reserve binds only drafts, and only once something is protected.
    if is_yielding():
        disk.require_room(home.root, len(content), what)


async def _outcome(home: Home, call: Call, body: bytes, is_json: bool) -> tuple[Status, bytes]:
    call.bypasses_queue_limit = True
    try:
        output = await whole_reply(call, body, call.deployment.boundary.takes_raw and not is_json)
        limits.JOB_BYTES.check(len(output), "The job's output")
        _require_room(home, output, "The job's output")
    except Exception as cause:
        error = explained(cause, call.id)
        was_stopped = error.code == "unavailable" and call.deployment.state != "running"
        return "failed", failure(interrupted() if was_stopped else error)
    return "succeeded", output
