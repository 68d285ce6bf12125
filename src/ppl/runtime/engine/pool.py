"""A component's vertex: it hands the steps in its queue, in groups, to whichever replica has room."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf
from time import perf_counter
from typing import Any

from ppl import limits
from ppl.errors import PplError
from ppl.progress import Progress
from ppl.runtime.drivers import Driver, Worker
from ppl.runtime.engine.autoscaler import Autoscaler
from ppl.runtime.engine.failures import Failures, SharedFailure, headline
from ppl.runtime.engine.histogram import SIZES, Histogram
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.replica import MOST_IN_GROUP, Replica
from ppl.runtime.engine.replica_set import ReplicaSet
from ppl.runtime.engine.stage import LARGE, Outcomes, Stage, Step
from ppl.runtime.plan import VertexPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import VertexHealth, VertexMeasures
from ppl.worker.codec import encode
from ppl.worker.frames import MOST_PARTS, VERSION

_MOST_QUEUED_BYTES = 1 * limits.GB


@dataclass(frozen=True)
class Shared:
    """What the vertices of one deployment share."""

    driver: Driver
    mask: Masker
    log: Callable[[str, list[str], str], None]
    progress: Progress
    setup_limit: float
    suggestion: str


class Queue:
    """First in, first out. Steps that bypass the queue's limit wait in the same line, but take no place."""

    def __init__(self) -> None:
        self.steps: OrderedDict[Step, None] = OrderedDict()
        self.bytes = self.taken_places = 0

    def put(self, steps: list[Step], now: float) -> None:
        for step in steps:
            self.steps[step] = None
            step.holder, step.queued_at, step.size = self, now, sum(map(len, step.inputs))
            self.bytes += step.size
            self.taken_places += not step.call.bypasses_queue_limit

    def put_back(self, steps: list[Step]) -> None:
        for step in reversed(steps):
            self.put([step], step.queued_at)
            self.steps.move_to_end(step, last=False)
            step.number = step.sent_at = 0

    def take(self, count: int, most_bytes: float = inf) -> list[Step]:
        """The oldest steps, up to `count` of them. The first is taken whatever its size."""
        taken: list[Step] = []
        for step in self.steps:
            most_bytes -= step.size
            if len(taken) == count or (most_bytes < 0 and taken):
                break
            taken.append(step)
        for step in taken:
            self.cancel(step)
        return taken

    def cancel(self, step: Step) -> None:
        del self.steps[step]
        self.bytes -= step.size
        self.taken_places -= not step.call.bypasses_queue_limit
        step.holder = None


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
        self.yields, self.takes_batches = self.plan.streaming, bool(self.plan.batch)
        self.failures = Failures(self.name, shared.mask, shared.suggestion, self.log)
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
            "takes_batches": self.takes_batches,
            "hints_digest": self.plan.hints_digest,
            "validates": self.plan.validates,
            # No later vertex relies on the type of its result.
            "is_last": is_last,
            "limit": limits.CALL_BODY.value,
        }
        self._queue = Queue()
        # How many steps the function takes at once, and how long the first of them waits for the rest.
        batch, most = self.plan.batch, MOST_PARTS // max(len(vertex.sources), 1)
        self._batch_size = min(batch.size, most) if batch else 1
        self._batch_wait = batch.wait if batch else 0
        # All but the first of a group may come back, and must then fit in the queue.
        self._most_in_group = min(MOST_IN_GROUP, self.plan.queue + 1, most)
        self._next_dispatch: asyncio.Handle | None = None
        # Replicas that may have room, in the order of their turns.
        self._free: dict[Replica, None] = {}
        self._outage: PplError | None = None
        self._scaler: Autoscaler | None = None
        self._waits, self._batch_sizes = Histogram(), Histogram(SIZES)

    @property
    def capacity(self) -> int:
        replicas = self._scaler.bounds.max if self._scaler else len(self.replica_set)
        turns = 1 if self._is_stateful else replicas * self.plan.concurrency
        # A stream submits this many at once, and the steps of a batch must all fit in the queue.
        return max(turns, min(turns * self._batch_size, self.plan.queue))

    @property
    def steps_per_replica(self) -> int:
        return self.plan.concurrency * self._batch_size

    @property
    def waiting(self) -> int:
        return len(self._queue.steps)

    @property
    def last_output(self) -> str:
        return next((each.last_output for each in self.replica_set.replicas if not each.is_serving), "")

    def follow(self, policy: Policy) -> None:
        count, bounds = policy.replicas.get(self.name, 1), policy.ranges.get(self.name)
        if bounds and self._scaler:
            self._scaler.bounds, self._scaler.room = bounds, policy.room
        elif bounds and not self._is_stateful:
            self._scaler = Autoscaler(self, count, bounds, policy.room)
        else:
            self._stop_scaling()
            self.replica_set.resize(count)

    async def stop(self) -> None:
        self._stop_scaling()
        self._refuse(PplError("unavailable", "The deployment was stopped before the call was answered."))
        await self.replica_set.stop()

    def submit(self, steps: list[Step], more_may_follow: bool = False) -> None:
        queue = self._queue
        is_lone = len(steps) == 1 and not (queue.steps or self._scaler or self.takes_batches)
        if is_lone and (free := self._next_free()):
            # The usual case, which is spared the queue's accounts.
            steps[0].queued_at = perf_counter()
            self._run(free, steps)
            return
        queue.put(steps, perf_counter())
        if self._scaler:
            # A vertex at zero gets a new chance, whatever became of its last replica.
            self._outage = self._outage if self.replica_set else None
            self._scaler.notice_arrivals()
        if more_may_follow and len(queue.steps) < self._batch_size:
            # A stream submits its values one by one, and those of one turn of the loop share a batch.
            self._dispatch_in(0)
        else:
            self._dispatch()
        if self._outage:
            self._refuse(self._outage)
        elif queue.steps:
            self._shed(steps)

    def offer(self, replica: Replica) -> None:
        if replica.has_room:
            self._free[replica], self._outage = None, None
            if self._queue.steps:
                self._dispatch()

    def take_back(self, steps: list[Step]) -> None:
        self._queue.put_back(steps)
        self._dispatch()
        if self._outage:
            self._refuse(self._outage)

    def finish(self, outcomes: Outcomes) -> None:
        now = perf_counter()
        # The next vertex gets to work before the counting, which is done once for steps that kept together.
        self.deliver(outcomes)
        alike: dict[tuple[float, float, bool], int] = {}
        for step, outcome in outcomes:
            key = step.queued_at, step.sent_at, isinstance(outcome, PplError)
            alike[key] = alike.get(key, 0) + 1
        for (queued_at, sent_at, failed), calls in alike.items():
            self.count(calls, calls * failed, now - queued_at)
            self._waits.add(sent_at - queued_at, calls)

    async def start_worker(self, replica: Replica) -> Worker:
        self._free = {each: None for each in self._free if each.has_room}
        setup = encode({**self._setup, "state": self.state})
        return await self._shared.driver.start(self.plan, setup, replica, self._shared.progress)

    def on_outage(self, cause: PplError) -> None:
        """Calls wait through a restart, but not once a restart has failed."""
        detail = f"{cause.message}\n{cause.detail}".strip()
        message = f"Vertex {self.name} is down."
        whole = PplError("unavailable", message, detail=detail, suggestion=self._shared.suggestion)
        self._refuse(SharedFailure(whole, detail=f"{headline(cause)}."))

    def log(self, lines: list[str], call_id: str = "") -> None:
        self._shared.log(self.name, lines, call_id)

    def health(self) -> VertexHealth:
        serving = [replica.worker for replica in self.replica_set.replicas if replica.is_serving]
        health = super().health()
        health.status = self.replica_set.status
        health.restarts = self.replica_set.restarts
        health.last_crash = self.replica_set.last_crash
        health.queued = self.waiting
        health.node_ids = [worker.node_id for worker in serving]
        health.pids = [worker.pid for worker in serving]
        health.memory = sum(worker.memory for worker in serving)
        return health

    def measures(self) -> VertexMeasures:
        measures = super().measures()
        measures.waits = self._waits.report()
        measures.batch_sizes = self._batch_sizes.report() if self.plan.batch else None
        return measures

    def _dispatch(self) -> None:
        queue, free = self._queue, self._free
        while queue.steps and free:
            if self._batch_wait and len(queue.steps) < self._batch_size:
                left = next(iter(queue.steps)).queued_at + self._batch_wait - perf_counter()
                if left > 0:
                    # The loop's timers count whole milliseconds.
                    self._dispatch_in(max(left, 0.001))
                    return
            share = ceil(len(queue.steps) / len(free))
            if not (replica := self._next_free()):
                break
            if replica.answers_in_turn:
                steps = queue.take(min(share, replica.group_size, self._most_in_group), LARGE)
            else:
                steps = queue.take(self._batch_size, limits.CALL_BODY.value)
            self._run(replica, steps)

    def _next_free(self) -> Replica | None:
        while self._free:
            del self._free[replica := next(iter(self._free))]
            if replica.has_room:
                return replica
        return None

    def _run(self, replica: Replica, steps: list[Step]) -> None:
        replica.run(steps)
        if self.takes_batches:
            self._batch_sizes.add(len(steps))
        if replica.has_room:
            self._free[replica] = None

    def _dispatch_in(self, seconds: float) -> None:
        def dispatch() -> None:
            self._next_dispatch = None
            self._dispatch()

        # Keep any timer that is already set: it is for an older step, so it fires no later than this would.
        if not self._next_dispatch:
            self._next_dispatch = asyncio.get_running_loop().call_later(seconds, dispatch)

    @property
    def _is_stateful(self) -> bool:
        return any(replica.is_stateful for replica in self.replica_set.replicas)

    def _stop_scaling(self) -> None:
        if self._scaler:
            self._scaler.stop()
            self._scaler = None

    def _shed(self, arrivals: list[Step]) -> None:
        """Refuses the latest of `arrivals` while the queue is past a limit."""
        queue, places = self._queue, self.plan.queue
        if queue.taken_places + self._most_in_group * len(self.replica_set) > places:
            unbegun = (step for replica in self.replica_set.replicas for step in replica.unbegun)
            places -= sum(not step.call.bypasses_queue_limit for step in unbegun)
        refused = []
        for step in reversed(arrivals):
            if queue.taken_places <= places and queue.bytes - step.size <= _MOST_QUEUED_BYTES:
                break
            if step.holder is queue and not step.call.bypasses_queue_limit:
                queue.cancel(step)
                refused.append(step)
        if refused:
            waiting = self.waiting + self.plan.queue - places
            detail = f"{waiting:,} calls are waiting, and this one did not reach the vertex."
            suggestion = "Try again later, or give the vertex more replicas or a larger worker.queue."
            message = f"Vertex {self.name} is full."
            self._fail(refused, PplError("overloaded", message, detail=detail, suggestion=suggestion))

    def _refuse(self, outage: PplError) -> None:
        self._outage = outage
        self._fail(self._queue.take(self.waiting), outage)

    def _fail(self, steps: list[Step], error: PplError) -> None:
        self.count(len(steps), len(steps))
        self.deliver([(step, error) for step in steps])
