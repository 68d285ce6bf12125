"""One worker as the engine sees it: its set-up, the groups that it holds, their timer, and its end."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import repeat
from math import inf
from operator import attrgetter
from time import perf_counter
from typing import Protocol

import msgspec
from msgspec import Struct

from ppl import hosts
from ppl.build.drafts import EVICTED
from ppl.errors import Code, PplError
from ppl.runtime.drivers import Worker
from ppl.runtime.engine.failures import LONGEST_DETAIL, Failures, SharedFailure
from ppl.runtime.engine.masker import Lines
from ppl.runtime.engine.stage import Outcome, Outcomes, Row, Step, inputs_of
from ppl.runtime.plan import WorkerPlan
from ppl.worker.codec import Malformed, decode
from ppl.worker.frames import CALL, CANCEL, CREDIT, END, ERROR, GROUP, ITEM, MORE, READY, RESULT, SPLIT, Frame

# How long a worker has to give up a call that timed out, before it is replaced.
_GRACE = 0.5
# How long a source has to close, before its worker is replaced.
_SOURCE_GRACE = 3
MOST_IN_GROUP = 32
_REMEMBERED_CALLS = 1024
_CALL_ID = attrgetter("call.call_id")


class Owner(Protocol):
    """The replica's vertex."""

    name: str
    ports: list[str]
    plan: WorkerPlan
    failures: Failures
    state: bytes | None
    generators: dict[Step, tuple["Replica", "Group"]]
    deliver: Callable[[Outcomes], None]

    def log(self, lines: list[str], call_id: str = "") -> None: ...
    def offer(self, replica: "Replica") -> None:
        """It may have room for another group."""

    def count_ended(self, steps: list[Step], sent_at: float, failed: bool) -> None: ...
    def take_back(self, steps: list[Step]) -> None:
        """These were sent in a group, and will not begin here."""


class Group(Struct, eq=False):
    """The steps that went to a worker in one frame, usually one. Each ends by itself.

    A function with `batch` gets them all at once, and any other gets them in turn. They share a deadline,
    which is fair because the driver splits a group that is not a batch as soon as it proves slow.
    """

    # The number of the first step. The others count up from it.
    first: int
    # The steps that are still open, by number.
    steps: dict[int, Step]
    sent_at: float
    deadline: float
    was_split: bool = False
    has_timed_out: bool = False
    # The values of a generator that its reader has not taken.
    untaken: int = 0
    # A batch that fails reports the same error for each step, and it is logged once.
    last_report: tuple[Row, PplError] | None = None


class Replica:
    """A driver's listener. A worker runs its author's code, so no frame from it is taken on trust."""

    worker: Worker

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._plan = owner.plan
        self._loop = asyncio.get_running_loop()
        self._lines = Lines(owner.failures.mask, self._log)
        self._last_lines: deque[str] = deque(maxlen=20)
        # The log's latest lines about hosts that were refused, each with its time.
        self._refusals: deque[tuple[float, str]] = deque(maxlen=5)
        # The open groups, by the number of their first step. There may be `_capacity` of them.
        self._groups: dict[int, Group] = {}
        self._capacity = 0
        self._last_number = 0
        # Call ids of the latest steps, ending at `_last_number`. What a step prints can follow its answer.
        self._call_ids: deque[str] = deque(maxlen=_REMEMBERED_CALLS)
        # One timer for all groups, since setting one for each would take a good share of a short call.
        self._timer: asyncio.TimerHandle | None = None
        # Whether its function is a plain one, which can be sent a group though it takes no batches.
        self.answers_in_turn = False
        self._is_retiring = False
        # How many parts make one step's result.
        self._width = len(owner.ports)
        self.is_stateful = self.has_succeeded = self.was_evicted = self.is_outdated = False
        # How many steps it should be sent at once, if it `answers_in_turn`. A split halves this, and a group
        # that runs to its end doubles it. So a slow function is seldom sent steps that would only come back.
        self.group_size = MOST_IN_GROUP
        # Set when the set-up is over, whether or not it succeeded.
        self._settled = asyncio.Event()
        self._exited = asyncio.Event()
        # Why the set-up failed, or why the worker ended.
        self.failure: PplError | None = None

    @property
    def is_serving(self) -> bool:
        return self._capacity > 0

    @property
    def has_room(self) -> bool:
        return len(self._groups) < self._capacity

    @property
    def held(self) -> int:
        return sum(len(group.steps) for group in self._groups.values())

    @property
    def busy_since(self) -> float:
        """When its oldest open group was sent, or 0."""
        return min((group.sent_at for group in self._groups.values()), default=0)

    @property
    def unbegun(self) -> list[Step]:
        """The steps that wait their turn in a group, as far as is known here."""
        groups = self._groups.values() if self.answers_in_turn else ()
        return [step for group in groups for step in list(group.steps.values())[1:]]

    @property
    def last_output(self) -> str:
        return "\n".join(self._last_lines)[-LONGEST_DETAIL:]

    def holds(self, call_id: str) -> bool:
        return any(call_id in map(_CALL_ID, group.steps.values()) for group in self._groups.values())

    async def set_up(self, starting: Awaitable[Worker]) -> None:
        self.worker = await starting
        await self._settled.wait()
        if self.failure:
            raise self.failure

    async def exit(self) -> PplError:
        """Waits until the worker is gone, and says why it ended."""
        await self._exited.wait()
        assert self.failure
        return self.failure

    async def end(self) -> None:
        """Stops the worker, if one was started, and waits for it even if this task is cancelled."""
        if hasattr(self, "worker"):
            self.stop("was stopped before it answered", "unavailable")
            try:
                await self._exited.wait()
            finally:
                await self._exited.wait()

    def retire(self) -> None:
        """Takes no more steps, and stops once those that it holds are done."""
        self._capacity, self._is_retiring = 0, True
        if not self._groups:
            self.stop("was retired")

    def stop(self, because: str, code: Code = "component_error") -> None:
        """Ends the worker. Each step that it still holds fails with "Vertex NAME `because`"."""
        self._capacity = 0
        self.failure = self.failure or SharedFailure(
            self._owner.failures.new(code, because, self.last_output)
        )
        self.worker.stop()

    def run(self, steps: list[Step], kind: int = CALL) -> None:
        """Sends them as one group."""
        first, now = self._last_number + 1, perf_counter()
        if len(steps) == 1:
            self.worker.send(kind, first, steps[0].inputs)
            numbered = {first: steps[0]}
            self._call_ids.append(steps[0].call.call_id)
        else:
            self.worker.send(GROUP if self.answers_in_turn else kind, first, list(inputs_of(steps)))
            numbered = dict(enumerate(steps, first))
            # What a batch prints belongs to none of its calls.
            self._call_ids += map(_CALL_ID, steps) if self.answers_in_turn else repeat("", len(steps))
        group = self._groups[first] = Group(first, numbered, now, now + self._plan.timeout)
        self._last_number += len(steps)
        if self._plan.streaming:
            self._owner.generators[steps[0]] = self, group
            self._renew_deadline(group)
        elif not self._timer:
            self._set_timer()

    def close_generator(self, group: Group) -> None:
        self.worker.send(CANCEL, group.first)
        self._renew_deadline(group)

    def note_taken(self, group: Group) -> None:
        group.untaken -= 1
        self.worker.send(MORE, group.first)
        if group.untaken == CREDIT - 1:
            self._renew_deadline(group)

    def on_output(self, data: bytes) -> None:
        self._lines.feed(data)

    def on_frames(self, frames: Sequence[Frame]) -> None:
        if self.failure or not frames:
            return
        ended: Outcomes = []
        try:
            for kind, number, parts in frames:
                if group := self._group_of(number):
                    ended += self._on_answer(group, number, kind, parts)
                elif number == 0 and not self._settled.is_set():
                    self._on_setup(kind, parts)
                else:
                    raise Malformed("an answer to no call")
        except (Malformed, msgspec.ValidationError) as error:
            self.stop(f"broke the worker protocol ({self._owner.failures.mask(str(error))})")
        if self._is_retiring:
            self.retire()
        elif self._last_number:  # Its `ReplicaSet` makes the first offer, once it has checked the set-up.
            self._owner.offer(self)
        self._owner.deliver(ended)

    def on_exit(self, cause: str) -> None:
        self._lines.close()
        if self._timer:
            self._timer.cancel()
        self._capacity = 0
        self.was_evicted = cause.startswith(EVICTED)
        during = "" if self._settled.is_set() else " during its set-up"
        summary = cause.replace(EVICTED, EVICTED + during, 1) if self.was_evicted else cause + during
        crash = SharedFailure(self._owner.failures.new("component_error", summary, self.last_output))
        self.failure = self.failure or crash
        for group in list(self._groups.values()):
            failures = [self.failure] * len(group.steps)
            self._owner.deliver(self._end(group, min(group.steps), failures, failed=True))
        self._settled.set()
        self._exited.set()

    def _on_setup(self, kind: int, parts: Row) -> None:
        if kind == ERROR:
            self.failure = self._owner.failures.reported(parts, refusals=self._refused_since(0))
            self.stop("failed")
        elif kind == READY and list(map(len, parts)) == [1, 1]:
            self.is_stateful, in_turn = (decode(part) is True for part in parts)
            self.answers_in_turn = in_turn and not self._plan.batch
            self._width += self.is_stateful
            self._capacity = 1 if self.is_stateful else self._plan.concurrency
            self._settled.set()
        else:
            raise Malformed("a frame before it was ready")

    def _group_of(self, number: int) -> Group | None:
        """The group in which this step is open."""
        if (group := self._groups.get(number)) and number in group.steps:
            return group
        return next((group for group in self._groups.values() if number in group.steps), None)

    def _on_answer(self, group: Group, number: int, kind: int, parts: Row) -> Outcomes:
        step, streaming = group.steps[number], self._plan.streaming
        if kind == RESULT and not streaming:
            # One frame may hold the results of all the steps that are open.
            rows = self._rows(parts, len(group.steps) if len(parts) > self._width else 1)
            self.has_succeeded |= step.is_wanted
            return self._end(group, number, rows)
        if kind == ERROR:
            error = self._error(group, number, parts) if step.is_wanted else None
            return self._end(group, number, [error], failed=step.is_wanted)
        if kind == SPLIT and self.answers_in_turn:
            group.was_split, self.group_size = True, max(self.group_size // 2, 1)
            later = [group.steps.pop(each) for each in list(group.steps) if each > number]
            self._renew_deadline(group)
            self._owner.take_back([each for each in later if each.is_wanted])
            return []
        if kind == ITEM and streaming and group.untaken < CREDIT:
            (row,) = self._rows(parts, 1)
            group.untaken += 1
            if step.is_wanted:
                self._renew_deadline(group)
            return [(step, row)]
        if kind == END and streaming:
            self.has_succeeded |= step.is_wanted
            return self._end(group, number, [None])
        raise Malformed("a frame out of turn")

    def _rows(self, parts: Row, count: int) -> list[Row]:
        """The outputs of `count` steps. The state that follows each is kept for the next worker."""
        if len(parts) != count * self._width:
            raise Malformed("the wrong number of values")
        rows: list[Row] = [parts] if count == 1 else list(zip(*[iter(parts)] * self._width, strict=True))
        if not self.is_stateful:
            return rows
        self._owner.state = bytes(parts[-1])
        return [row[:-1] for row in rows]

    def _error(self, group: Group, number: int, parts: Row) -> PplError:
        is_batch = bool(self._plan.batch)
        if not (is_batch and group.last_report and group.last_report[0] == parts):
            is_shared = is_batch and (len(group.steps) > 1 or number > group.first)
            call_id = group.steps[number].call.call_id
            refusals = self._refused_since(group.sent_at)
            error = self._owner.failures.reported(parts, call_id, is_shared, refusals, self.held == 1)
            group.last_report = parts, error
        return group.last_report[1]

    def _refused_since(self, start: float) -> list[str]:
        return list(dict.fromkeys(line for time, line in self._refusals if time >= start))

    def _end(self, group: Group, number: int, outcomes: Sequence[Outcome], failed: bool = False) -> Outcomes:
        """Counts that step, or all if there is an outcome for each, and gives what is to be delivered."""
        if len(outcomes) > 1:
            steps, group.steps = list(group.steps.values()), {}
            ended = list(zip(steps, outcomes, strict=True))
        else:
            steps = [group.steps.pop(number)]
            ended = [(steps[0], outcomes[0])]
        if not group.steps:
            del self._groups[group.first]
            self._owner.generators.pop(steps[0], None)
            if self.group_size < MOST_IN_GROUP and not group.was_split:
                self.group_size *= 2
        if group.has_timed_out:
            return []
        self._owner.count_ended(steps, group.sent_at, failed)
        return ended

    def _renew_deadline(self, group: Group) -> None:
        """The time limit does not run while a generator waits for a slow reader."""
        is_held_back = group.untaken >= CREDIT and group.steps[group.first].is_wanted
        group.deadline = inf if is_held_back or group.has_timed_out else perf_counter() + self._plan.timeout
        if (step := group.steps.get(group.first)) and step.is_source and not group.has_timed_out:
            group.deadline = inf if step.is_wanted else perf_counter() + _SOURCE_GRACE
        if not self._timer:
            self._set_timer()

    def _set_timer(self) -> None:
        soonest = min((group.deadline for group in self._groups.values()), default=inf) - perf_counter()
        self._timer = None if soonest == inf else self._loop.call_later(max(soonest, 0.001), self._on_timer)

    def _on_timer(self) -> None:
        now = perf_counter()
        for group in [group for group in self._groups.values() if group.deadline <= now]:
            self._time_out(group)
        self._set_timer()

    def _time_out(self, group: Group) -> None:
        """Its callers are told at once, but it keeps its place until the worker gives it up."""
        group.has_timed_out, group.deadline = True, inf
        self.worker.send(CANCEL, group.first)
        self._loop.call_later(_GRACE, self._stop_if_held, group)
        summary = f"gave no answer within {self._plan.timeout:g} s"
        detail = "worker.timeout in component.yml sets this limit, or a function's timeout in pyproject.toml."
        steps = list(group.steps.values())
        self._owner.count_ended(steps, group.sent_at, failed=True)
        self._owner.deliver([(step, self._owner.failures.new("timeout", summary, detail)) for step in steps])
        for step in steps:
            step.is_wanted = False

    def _stop_if_held(self, group: Group) -> None:
        if group.steps:
            self._capacity = 0
            self._stop_after_neighbours()

    def _stop_after_neighbours(self) -> None:
        """Calls beside a stuck one get their own time first. A stream may never end, so it gets none."""
        if self._plan.streaming or all(group.deadline == inf for group in self._groups.values()):
            self.stop("was replaced, since a call to it was stuck")
        else:
            self._loop.call_later(_GRACE, self._stop_after_neighbours)

    def _log(self, lines: list[str], number: int) -> None:
        self._last_lines += lines
        self._refusals += [(perf_counter(), line) for line in lines if line.startswith(hosts.REFUSED)]
        if 0 <= (age := self._last_number - number) < len(self._call_ids):
            call_id = self._call_ids[-1 - age]
        else:
            call_id = group.steps[number].call.call_id if (group := self._group_of(number)) else ""
        self._owner.log(lines, call_id)
