"""A component's vertex: a bounded queue in front of replicas that are restarted when they end."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppl import limits
from ppl.errors import PplError
from ppl.progress import Progress
from ppl.runtime.drivers import Driver
from ppl.runtime.engine.masking import Masker
from ppl.runtime.engine.replica import Replica
from ppl.runtime.engine.stage import Job, Stage, ignore
from ppl.runtime.plan import VertexPlan
from ppl.runtime.reports import VertexHealth, VertexStatus
from ppl.worker.codec import encode
from ppl.worker.frames import VERSION

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 10.0
# A worker that lived this long, or answered a call, was not in a crash loop.
_STEADY = 10.0
_SHORTEST_SETUP_LIMIT = 120.0
_QUEUED_BYTES = 1 * limits.GB


@dataclass(frozen=True)
class Context:
    """What the vertices of one deployment share."""

    driver: Driver
    mask: Masker
    log: Callable[[str, list[str]], None]
    progress: Progress
    setup_limit: float
    suggestion: str


class Pool(Stage):
    def __init__(
        self, vertex: VertexPlan, config: dict[str, Any], outputs: list[Any], context: Context
    ) -> None:
        super().__init__(vertex)
        assert vertex.worker
        self.plan = vertex.worker
        self.yields = self.plan.streaming
        self.mask = context.mask
        self.suggestion = context.suggestion
        # The state as the worker last encoded it. Only a worker decodes it.
        self.state: bytes | None = None
        self._context = context
        self._setup = {
            "version": VERSION,
            "config": config,
            "inputs": len(vertex.sources),
            "outputs": outputs,
            "streaming": self.plan.streaming,
            "concurrency": self.plan.concurrency,
            "limit": limits.CALL_BODY.value,
        }
        self._queue: deque[Job] = deque()
        self._queued_bytes = 0
        self._replicas: list[Replica] = []
        # Replicas that may have room, in the order of their turns.
        self._free: dict[Replica, None] = {}
        self._keeping: list[asyncio.Task[None]] = []
        self._restarts = 0
        self._outage: PplError | None = None
        self.is_ready = False

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        firsts: list[asyncio.Future[PplError | None]] = [
            loop.create_future() for _ in range(self.plan.replicas)
        ]
        self._keeping = [loop.create_task(self._keep_running(first)) for first in firsts]
        for first in firsts:
            if failure := await first:
                raise failure
        self.is_ready = True

    async def stop(self) -> None:
        self._refuse(PplError("unavailable", "The deployment was stopped before the call was answered."))
        for task in self._keeping:
            task.cancel()
        await asyncio.gather(*self._keeping, return_exceptions=True)

    def submit(self, job: Job) -> None:
        if not self._queue and (replica := self._next_free()):
            self._run(replica, job)
        elif self._outage:
            self._fail(job, self._outage)
        elif len(self._queue) >= self.plan.queue or self._queued_bytes > _QUEUED_BYTES:
            detail = f"{len(self._queue):,} calls are waiting, and this one did not reach the vertex."
            suggestion = "Try again later, or give the vertex more replicas or a larger worker.queue."
            self._fail(
                job,
                PplError("overloaded", f"Vertex {self.name} is full.", detail=detail, suggestion=suggestion),
            )
        else:
            job.cancel = self._withdraw
            self._queue.append(job)
            self._queued_bytes += sum(map(len, job.inputs))

    def offer(self, replica: Replica) -> None:
        self._free[replica] = None
        while self._queue and (free := self._next_free()):
            job = self._queue[0]
            self._withdraw(job)
            self._run(free, job)

    def log(self, lines: list[str]) -> None:
        self._context.log(self.name, lines)

    @property
    def last_output(self) -> str:
        return next((replica.last_output for replica in self._replicas if not replica.is_serving), "")

    def health(self) -> VertexHealth:
        serving = [replica.worker for replica in self._replicas if replica.is_serving]
        status: VertexStatus = "degraded" if serving else "restarting"
        if not self.is_ready:
            status = "starting"
        elif len(serving) == self.plan.replicas:
            status = "running"
        health = super().health()
        health.status, health.restarts = status, self._restarts
        health.node_ids = [worker.node_id for worker in serving]
        health.pids = [worker.pid for worker in serving]
        return health

    def _next_free(self) -> Replica | None:
        while self._free:
            replica = next(iter(self._free))
            del self._free[replica]
            if replica.has_room:
                return replica
        return None

    def _run(self, replica: Replica, job: Job) -> None:
        replica.run(job)
        if replica.has_room:
            self._free[replica] = None

    def _withdraw(self, job: Job) -> None:
        self._queue.remove(job)
        self._queued_bytes -= sum(map(len, job.inputs))
        job.cancel = ignore

    def _fail(self, job: Job, error: PplError) -> None:
        self.count(None, failed=True)
        job.deliver(error)

    def _refuse(self, outage: PplError) -> None:
        self._outage = outage
        while self._queue:
            job = self._queue[0]
            self._withdraw(job)
            self._fail(job, outage)

    async def _keep_running(self, first: asyncio.Future[PplError | None]) -> None:
        """Keep one replica alive. Its first set-up decides the deploy, and is never tried again."""
        delay = 0.0
        while True:
            replica, began = Replica(self), time.monotonic()
            failure = await self._live(replica, first)
            if not first.done():
                first.set_result(failure)
                return
            if replica.has_succeeded or time.monotonic() - began > _STEADY:
                delay = 0
            self.log([f"{failure.message} It restarts in {delay:g} s."])
            await asyncio.sleep(delay)
            delay = min(max(delay * 2, _FIRST_DELAY), _LONGEST_DELAY)
            self._restarts += 1

    async def _live(self, replica: Replica, first: asyncio.Future[PplError | None]) -> PplError:
        """Run one worker from start to exit, and say why it ended."""
        try:
            async with asyncio.timeout(max(self._context.setup_limit, _SHORTEST_SETUP_LIMIT)) as limit:
                await self._set_up(replica)
                limit.reschedule(None)
                self.capacity = 1 if replica.is_stateful else self.plan.replicas * self.plan.concurrency
                self._outage = None
                self.offer(replica)
                if not first.done():
                    first.set_result(None)
                await replica.exited.wait()
                assert replica.failure
                return replica.failure
        except Exception as error:
            failure = self._explain(error)
            if not any(other.is_serving for other in self._replicas):
                # Waiting helps through a restart, but not once a restart has failed.
                message = f"Vertex {self.name} is down."
                detail = f"{failure.message}\n{failure.detail}".strip()
                self._refuse(PplError("unavailable", message, detail=detail, suggestion=self.suggestion))
            return failure
        finally:
            if replica in self._replicas:
                replica.stop("was stopped before it answered", "unavailable")
                await _despite_cancellation(replica.exited)
                self._replicas.remove(replica)
                self._free.pop(replica, None)

    async def _set_up(self, replica: Replica) -> None:
        setup = encode({**self._setup, "state": self.state})
        replica.worker = await self._context.driver.start(self.plan, setup, replica, self._context.progress)
        self._replicas.append(replica)
        await replica.settled.wait()
        if replica.failure:
            raise replica.failure
        if replica.is_stateful and self.plan.replicas > 1:
            raise PplError(
                "invalid",
                f"Vertex {self.name} keeps state, so it cannot have {self.plan.replicas} replicas.",
                detail="Scale it to 1.",
            )

    def _explain(self, error: Exception) -> PplError:
        if isinstance(error, PplError):
            if error.message.startswith(f"Vertex {self.name} "):
                return error
            detail = f"{error.message}\n{error.detail}".strip()
        elif isinstance(error, TimeoutError):
            detail = "Its set-up took too long."
        elif isinstance(error, OSError):
            detail = str(error)
        else:
            logging.getLogger(__name__).error("A worker could not be started", exc_info=error)
            detail = f"{type(error).__name__}: {error}"
        return PplError("unavailable", f"Vertex {self.name} could not be started.", detail=self.mask(detail))


async def _despite_cancellation(event: asyncio.Event) -> None:
    try:
        await event.wait()
    except asyncio.CancelledError:
        await event.wait()
        raise
