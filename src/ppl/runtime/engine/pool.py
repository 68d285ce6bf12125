"""A component's vertex: it hands the jobs in its queue to whichever replica has room."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ppl import limits
from ppl.errors import PplError
from ppl.progress import Progress
from ppl.runtime.drivers import Driver, Worker
from ppl.runtime.engine.histogram import SIZES, Histogram
from ppl.runtime.engine.masking import Masker
from ppl.runtime.engine.queue import JobQueue
from ppl.runtime.engine.replica import Replica
from ppl.runtime.engine.replica_set import ReplicaSet
from ppl.runtime.engine.scaling import Scaler
from ppl.runtime.engine.shared_failure import SharedFailure, headline
from ppl.runtime.engine.stage import LARGE, Job, Stage
from ppl.runtime.plan import VertexPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import VertexHealth, VertexMeasures
from ppl.worker.codec import encode
from ppl.worker.frames import MOST_PARTS, VERSION

_GROUP_SIZE = 32


@dataclass(frozen=True)
class Shared:
    """What the vertices of one deployment share."""

    driver: Driver
    mask: Masker
    log: Callable[[str, list[str], str], None]
    progress: Progress
    setup_limit: float
    suggestion: str


class Pool(Stage):
    def __init__(
        self,
        vertex: VertexPlan,
        config: dict[str, Any],
        outputs: list[Any],
        shared: Shared,
        is_last: bool = False,
    ) -> None:
        super().__init__(vertex)
        assert vertex.worker
        self.plan = vertex.worker
        self.yields = self.plan.streaming
        self.mask = shared.mask
        self.suggestion = shared.suggestion
        # The state as the worker last encoded it. Only a worker decodes it.
        self.state: bytes | None = None
        self.replica_set = ReplicaSet(self, shared.setup_limit)
        self._shared = shared
        self._setup = {
            "version": VERSION,
            "entry": self.plan.entry,
            "config": config,
            "sources": vertex.sources,
            "outputs": outputs,
            "streaming": self.plan.streaming,
            "concurrency": self.plan.concurrency,
            "takes_batches": bool(self.plan.batch),
            "hints_digest": self.plan.hints_digest,
            "validates": self.plan.validates,
            # No later vertex relies on the type of its result.
            "is_last": is_last,
            "limit": limits.CALL_BODY.value,
        }
        self._queue = JobQueue(self.plan.queue)
        # How many jobs go to a worker together, and how long the first of them waits for the rest.
        batch = self.plan.batch
        self._batch_size = min(batch.size, MOST_PARTS // len(vertex.sources)) if batch else 1
        self._batch_wait = batch.wait if batch else 0
        self._next_dispatch: asyncio.Handle | None = None
        # Replicas that may have room, in the order of their turns.
        self._free: dict[Replica, None] = {}
        self._outage: PplError | None = None
        self._scaler: Scaler | None = None
        self.waits, self._batch_sizes = Histogram(), Histogram(SIZES)

    @property
    def capacity(self) -> int:
        replicas = self._scaler.bounds.max if self._scaler else len(self.replica_set)
        turns = 1 if self._is_stateful else replicas * self.plan.concurrency
        # A stream submits this many at once, and the jobs of a batch must all fit in the queue.
        return max(turns, min(turns * self._batch_size, self.plan.queue))

    @property
    def jobs_per_replica(self) -> int:
        return self.plan.concurrency * self._batch_size

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def last_output(self) -> str:
        return next((each.last_output for each in self.replica_set.replicas if not each.is_serving), "")

    def follow(self, policy: Policy) -> None:
        count, bounds = policy.replicas.get(self.name, 1), policy.ranges.get(self.name)
        if bounds and self._scaler:
            self._scaler.bounds, self._scaler.room = bounds, policy.room
        elif bounds and not self._is_stateful:
            self._scaler = Scaler(self, count, bounds, policy.room)
        else:
            self._stop_scaling()
            self.replica_set.resize(count)

    async def stop(self) -> None:
        self._stop_scaling()
        self._refuse(PplError("unavailable", "The deployment was stopped before the call was answered."))
        await self.replica_set.stop()

    def submit(self, job: Job) -> None:
        if self._scaler:
            # A vertex at zero gets a new chance, whatever became of its last replica.
            self._outage = self._outage if self.replica_set else None
            self._scaler.notice_job()
        if self._batch_size == 1 and not self._queue and (replica := self._next_free()):
            self._run(replica, [job])
        elif self._outage:
            self._fail(job, self._outage)
        elif self._queue.is_full and not job.is_patient:
            detail = f"{len(self._queue):,} calls are waiting, and this one did not reach the vertex."
            suggestion = "Try again later, or give the vertex more replicas or a larger worker.queue."
            message = f"Vertex {self.name} is full."
            self._fail(job, PplError("overloaded", message, detail=detail, suggestion=suggestion))
        else:
            self._queue.put(job)
            if len(self._queue) >= self._batch_size:
                self._dispatch()
            elif self._free:
                # The jobs that come in the same turn of the loop, as another batch's results do, go together.
                self._dispatch_in(0)

    def offer(self, replica: Replica) -> None:
        if replica.has_room:
            self._free[replica], self._outage = None, None
        if self._queue:
            self._dispatch()

    def take_back(self, jobs: list[Job]) -> None:
        self._queue.put_back(jobs)
        if self._outage:
            self._refuse(self._outage)
        self._dispatch()

    async def start_worker(self, replica: Replica) -> Worker:
        self._free = {each: None for each in self._free if each.has_room}
        setup = encode({**self._setup, "state": self.state})
        return await self._shared.driver.start(self.plan, setup, replica, self._shared.progress)

    def on_outage(self, cause: PplError) -> None:
        """Calls wait through a restart, but not once a restart has failed."""
        detail = f"{cause.message}\n{cause.detail}".strip()
        message = f"Vertex {self.name} is down."
        whole = PplError("unavailable", message, detail=detail, suggestion=self.suggestion)
        self._refuse(SharedFailure(whole, detail=f"{headline(cause)}."))

    def log(self, lines: list[str], call_id: str = "") -> None:
        self._shared.log(self.name, lines, call_id)

    def health(self) -> VertexHealth:
        serving = [replica.worker for replica in self.replica_set.replicas if replica.is_serving]
        health = super().health()
        health.status = self.replica_set.status
        health.restarts = self.replica_set.restarts
        health.last_crash = self.replica_set.last_crash
        health.queued = len(self._queue)
        health.node_ids = [worker.node_id for worker in serving]
        health.pids = [worker.pid for worker in serving]
        health.memory = sum(worker.memory for worker in serving)
        return health

    def measures(self) -> VertexMeasures:
        measures = super().measures()
        measures.waits = self.waits.report()
        measures.batch_sizes = self._batch_sizes.report() if self.plan.batch else None
        return measures

    def _dispatch(self) -> None:
        queue = self._queue
        while queue and self._free:
            if len(queue) < self._batch_size and (left := self._batch_wait - queue.longest_wait) > 0:
                # The loop's timers count whole milliseconds.
                self._dispatch_in(max(left, 0.001))
                return
            if not (free := self._next_free()):
                return
            # With several replicas, a group could wait behind one slow call while another replica is idle.
            if free.takes_group and len(self.replica_set) == 1 and not self._scaler:
                first, *following = queue.take(_GROUP_SIZE, LARGE)
                self._run(free, [first], following)
            else:
                self._run(free, queue.take(self._batch_size, limits.CALL_BODY.value))

    def _dispatch_in(self, seconds: float) -> None:
        def dispatch() -> None:
            self._next_dispatch = None
            self._dispatch()

        # Keep any timer that is already set: it is for an older job, so it fires no later than this would.
        if not self._next_dispatch:
            self._next_dispatch = asyncio.get_running_loop().call_later(seconds, dispatch)

    @property
    def _is_stateful(self) -> bool:
        return any(replica.is_stateful for replica in self.replica_set.replicas)

    def _stop_scaling(self) -> None:
        if self._scaler:
            self._scaler.stop()
            self._scaler = None

    def _next_free(self) -> Replica | None:
        while self._free:
            replica = next(iter(self._free))
            del self._free[replica]
            if replica.has_room:
                return replica
        return None

    def _run(self, replica: Replica, jobs: list[Job], following: Sequence[Job] = ()) -> None:
        replica.run(jobs, following)
        if self.plan.batch:
            self._batch_sizes.add(len(jobs))
        if replica.has_room:
            self._free[replica] = None

    def _fail(self, job: Job, error: PplError) -> None:
        self.count(None, failed=True)
        job.deliver(error)

    def _refuse(self, outage: PplError) -> None:
        self._outage = outage
        for job in self._queue.take(len(self._queue)):
            self._fail(job, outage)
