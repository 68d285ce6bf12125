"""Makes the calls that no caller sends: a schedule's runs, and the endless call of a continuous graph."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.formats.cron import next_due
from ppl.graph.model import Schedule
from ppl.graph.triggers import body_for
from ppl.home import Home
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.replies import explained, new_id
from ppl.runtime.gateway.router import Router
from ppl.runtime.history import DAY
from ppl.runtime.job_store import interrupted
from ppl.runtime.reports import Failure
from ppl.runtime.routes import Trigger
from ppl.runtime.run_log import Run, RunLog

# It polls, since no event tells that the clock was set, a deployment began to stop, or a lock came free.
_LOOK_SECONDS = 0.25
_FIRST_DELAY, _LONGEST_DELAY = 1, 60
_LAST_SAVE_SECONDS, _DISK_RETRY_SECONDS = 2, 5
_FEED_VALUES, _FEED_BYTES = 256, 16 * limits.MB


class _WebReply(msgspec.Struct):
    status: int


_reply_of = msgspec.json.Decoder(_WebReply).decode


class Feed:
    """A continuous graph's latest values. Watchers share them, so a slow one only misses the older ones."""

    def __init__(self) -> None:
        # How many values there have been.
        self.count = 0
        self._values: deque[bytes] = deque()
        self._size = 0
        self._grew = asyncio.Event()

    def add(self, value: bytes) -> None:
        self._values.append(value)
        self.count, self._size = self.count + 1, self._size + len(value)
        while len(self._values) > (1 if self._size > _FEED_BYTES else _FEED_VALUES):
            self._size -= len(self._values.popleft())
        self._grew.set()
        self._grew.clear()

    async def after(self, count: int) -> tuple[int, bytes | None]:
        """The oldest value that is kept of those past the first `count`, with its number.

        It is None if none comes soon, so that the watcher can check that its key still works.
        """
        if count == self.count:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._grew.wait()
        if behind := min(self.count - count, len(self._values)):
            return self.count - behind + 1, self._values[-behind]
        return count, None


def last_fired(runs: Sequence[Run], since: float, now: float) -> float | None:
    """The time up to which the schedule has been served, however the clock was set since.

    A time more than a day ahead came from a wrong clock, and must not hold the schedule up until then.
    """
    times = [since, *(run.started_at for run in runs if run.due_at is not None)]
    return max((each for each in times if each < now + DAY), default=None)


class TriggerRunner:
    """Fires one endpoint's trigger, in the deployment that its route names first and in no other."""

    def __init__(self, home: Home, endpoint_id: str, router: Router) -> None:
        self._endpoint_id, self._router = endpoint_id, router
        self._log = RunLog(home, endpoint_id)
        self._trigger: Trigger | None = None
        self._working: asyncio.Task[None] | None = None
        self.feed = Feed()

    def follow(self, trigger: Trigger | None) -> None:
        self._trigger = trigger
        if trigger and (self._working is None or self._working.done()):
            self._working = asyncio.create_task(self._work())

    async def close(self) -> None:
        self._trigger = None
        if self._working:
            await asyncio.wait([self._working], timeout=_LAST_SAVE_SECONDS)

    async def _work(self) -> None:
        while trigger := self._trigger:
            pause = _LOOK_SECONDS
            if deployment := self._router.served_here(self._endpoint_id):
                try:
                    if await asyncio.to_thread(self._log.lock):
                        await self._lead(deployment, trigger)
                except OSError as error:
                    # It counts as a failed call, so that the deployment's health tells of a full disk.
                    refusal = PplError(
                        "unavailable", f"A run could not be stored or begun: {error.strerror}."
                    )
                    deployment.outcomes.count(refusal.status_code, 0, Failure.of(refusal))
                    pause = _DISK_RETRY_SECONDS
                finally:
                    self._log.unlock()
            await asyncio.sleep(pause)

    async def _lead(self, deployment: Deployment, trigger: Trigger) -> None:
        def is_live() -> bool:
            is_routed = self._router.served_here(self._endpoint_id) is deployment
            return is_routed and self._trigger == trigger and not deployment.pause.is_on

        if trigger.schedule:
            await self._keep_time(deployment, trigger.schedule, trigger.since, is_live)
        else:
            await self._keep_running(deployment, is_live)

    async def _keep_time(
        self, deployment: Deployment, schedule: Schedule, since: float, is_live: Callable[[], bool]
    ) -> None:
        """A run counts for every time that passed before it began, so missed ones are made up once."""
        while is_live():
            runs, now = await asyncio.to_thread(self._log.read), time.time()
            due = next_due(schedule, last_fired(runs, since, now) or now)
            planned_at = now
            while is_live() and ((now := time.time()) < due or deployment.is_down):
                if now < planned_at - DAY:
                    return  # A wrong clock was put right, so the time that is due must be found again.
                await asyncio.sleep(min(due - now, _LOOK_SECONDS) if now < due else _LOOK_SECONDS)
            if is_live():
                run = Run(id=new_id(), deployment_id=deployment.id, due_at=due, started_at=now)
                await self._run(deployment, run, schedule.input, lambda: True)

    async def _keep_running(self, deployment: Deployment, is_live: Callable[[], bool]) -> None:
        delay = _FIRST_DELAY
        while is_live():
            run = Run(id=new_id(), deployment_id=deployment.id, due_at=None, started_at=time.time())
            await self._run(deployment, run, None, is_live)
            delay = _FIRST_DELAY if (run.seconds or 0) > _LONGEST_DELAY else delay
            again_at = time.monotonic() + delay
            while is_live() and time.monotonic() < again_at:
                await asyncio.sleep(_LOOK_SECONDS)
            delay = min(delay * 2, _LONGEST_DELAY)

    async def _run(self, deployment: Deployment, run: Run, given: Any, is_wanted: Callable[[], bool]) -> None:
        began = time.monotonic()
        # A drain, or a swap of volumes, waits from here until no worker has any part of the run.
        deployment.begin_call()
        try:
            await asyncio.to_thread(self._log.save, run)
            calling = asyncio.create_task(self._call(deployment, run, given))
            while is_wanted() and not calling.done():
                await asyncio.wait([calling], timeout=_LOOK_SECONDS)
            calling.cancel()
            await asyncio.wait([calling])
            # A function goes on after its call has failed, and a generator takes time to close.
            while deployment.is_working_on(run.id):
                await asyncio.sleep(_LOOK_SECONDS / 10)
        finally:
            deployment.release_call()
        run.seconds = time.monotonic() - began
        run.failure = None if calling.cancelled() else calling.result()
        run.status = "cancelled" if calling.cancelled() else "failed" if run.failure else "succeeded"
        while True:
            with contextlib.suppress(OSError):
                return await asyncio.to_thread(self._log.save, run)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _call(self, deployment: Deployment, run: Run, given: Any) -> Failure | None:
        body = msgspec.json.encode(body_for(deployment.boundary.input_type, given))
        # It has no recorder, or a replay would fire it again.
        call = Call(
            deployment, spans=self._router.spans, id=run.id, bypasses_queue_limit=True, is_triggered=True
        )
        try:
            async with call.invoke(body, raw_in=False) as values:
                async for value in values:
                    if deployment.source:
                        self.feed.add(value)
                    elif deployment.is_web_app and (status := _reply_of(value).status) >= 400:
                        raise PplError("component_error", f"The app answered with the status {status}.")
        except Exception as cause:
            error = explained(cause, run.id)
            was_stopped = error.code == "unavailable" and deployment.state != "running"
            return Failure.of(interrupted() if was_stopped else error, run.id)
        return None
