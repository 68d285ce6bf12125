"""A component's vertex: it hands the steps in its queue, in groups, to whichever replica has room."""

import asyncio
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from math import ceil, inf
from operator import attrgetter
from time import perf_counter
from typing import Any

from ppl import hosts, limits
from ppl.errors import PplError
from ppl.progress import Progress
from ppl.runtime.drivers import Driver, Worker
from ppl.runtime.engine.autoscaler import Autoscaler
from ppl.runtime.engine.failures import Failures, SharedFailure, headline
from ppl.runtime.engine.histogram import SIZES, Histogram
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.replica import MOST_IN_GROUP, Group, Replica
from ppl.runtime.engine.replica_set import ReplicaSet
from ppl.runtime.engine.stage import LARGE, Stage, Step, inputs_of
from ppl.runtime.plan import VertexPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import VertexHealth, VertexMeasures
from ppl.worker.codec import encode
from ppl.worker.frames import MOST_PARTS, VERSION

_MOST_QUEUED_BYTES = 1 * limits.GB
_ARRIVAL, _BYPASSES = attrgetter("arrived_at"), attrgetter("call.bypasses_queue_limit")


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

    def put(self, steps: list[Step]) -> None:
        self.steps.update(dict.fromkeys(steps))
        self.bytes += _size(steps)
        self.taken_places += _places(steps)

    def put_back(self, steps: list[Step]) -> None:
        self.put(steps)
        for step in reversed(steps):
            self.steps.move_to_end(step, last=False)

    def take(self, count: int, most_bytes: float = inf) -> list[Step]:
        """The oldest steps, up to `count` of them. The first is taken whatever its size."""
        taken = list(islice(self.steps, count))
        if self.bytes > most_bytes:
            fitting = bisect_right(list(accumulate(_size([step]) for step in taken)), most_bytes)
            del taken[max(fitting, 1) :]
        self.remove(taken)
        return taken

    def remove(self, steps: list[Step]) -> None:
        if len(steps) == len(self.steps):
            self.steps.clear()
            self.bytes = self.taken_places = 0
            return
        for step in steps:
            del self.steps[step]
        self.bytes -= _size(steps)
        self.taken_places -= _places(steps)


def _size(steps: list[Step]) -> int:
    return sum(map(len, inputs_of(steps)))


def _places(steps: list[Step]) -> int:
    return len(steps) - sum(map(_BYPASSES, steps))


class Pool(Stage):
    def __init__(
        self,
        vertex: VertexPlan,
        config: dict[str, Any],
        shapes: Mapping[str, Any],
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
        # Where each step's generator is running.
        self.generators: dict[Step, tuple[Replica, Group]] = {}
        self._network: hosts.Network = False
        self.replica_set = ReplicaSet(self, shared.setup_limit)
        self._shared = shared
        self._setup = {
            "version": VERSION,
            "entry": self.plan.entry,
            "is_web_app": self.plan.is_web_app,
            "config": config,
            "sources": vertex.sources,
            "inputs": [shapes[text] for text in vertex.input_types],
            "outputs": [shapes[text] for text in vertex.output_types],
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

    def bound_network(self, bound: hosts.Network) -> None:
        """Only a new worker can be given other hosts. The driver ends at once those that lose one."""
        if (network := hosts.within(self.plan.network, bound)) != self._network:
            self._network = network
            self.replica_set.renew()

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
            self._run(free, steps)
            return
        queue.put(steps)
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

    def is_queued(self, step: Step) -> bool:
        return step in self._queue.steps

    def withdraw(self, step: Step) -> None:
        """Closes a generator. A function that has begun runs to its end, and its result is dropped."""
        if self.is_queued(step):
            self._queue.remove([step])
        elif step in self.generators:
            Replica.close_generator(*self.generators[step])

    def note_taken(self, step: Step) -> None:
        """The reader has taken one of this generator's values, so it may yield another."""
        if step in self.generators:
            Replica.note_taken(*self.generators[step])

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

    def count_ended(self, steps: list[Step], sent_at: float, failed: bool) -> None:
        now = perf_counter()
        for arrived_at, together in groupby(steps, _ARRIVAL):
            calls = len(list(together))
            self.count(calls, calls * failed, now - arrived_at)
            self._waits.add(sent_at - arrived_at, calls)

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
        health.network = self._network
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
                left = next(iter(queue.steps)).arrived_at + self._batch_wait - perf_counter()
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
            places -= sum(_places(replica.unbegun) for replica in self.replica_set.replicas)
        refused = []
        for step in reversed(arrivals):
            if queue.taken_places <= places and queue.bytes - _size([step]) <= _MOST_QUEUED_BYTES:
                break
            if step in queue.steps and not step.call.bypasses_queue_limit:
                queue.remove([step])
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
