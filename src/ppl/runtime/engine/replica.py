"""The life of one worker process: its set-up, the jobs it holds, their timers, and its end."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from itertools import repeat
from math import inf
from time import perf_counter
from typing import Protocol

import msgspec

from ppl.build.leases import EVICTED
from ppl.errors import Code, PplError
from ppl.runtime.drivers import Worker
from ppl.runtime.engine.histogram import Histogram
from ppl.runtime.engine.masking import Lines, Masker
from ppl.runtime.engine.shared_failure import SharedFailure, headline
from ppl.runtime.engine.stage import Job, Outcome, Row, ignore
from ppl.runtime.plan import WorkerPlan
from ppl.worker.codec import Buffer, Malformed, decode
from ppl.worker.frames import (
    CALL,
    CANCEL,
    CREDIT,
    END,
    ENOUGH,
    ERROR,
    GROUP_SECONDS,
    ITEM,
    MORE,
    READY,
    RESULT,
    Frame,
)

# How long a worker has to give up a call that timed out, before it is replaced.
_GRACE = 0.5
# A worker whose last job took less than this is polled for its answer, for at most this long.
_POLLING_SECONDS = 0.0003
_LONGEST_SUMMARY, _LONGEST_DETAIL, _LONGEST_REPORT = 300, 4000, 2**20
_REMEMBERED_CALLS = 1024


class Owner(Protocol):
    name: str
    ports: list[str]
    plan: WorkerPlan
    mask: Masker
    state: bytes | None
    suggestion: str
    waits: Histogram

    def log(self, lines: list[str], call_id: str = "") -> None: ...
    def count(self, seconds: float | None, failed: bool) -> None: ...
    def offer(self, replica: "Replica") -> None: ...
    def take_back(self, jobs: list[Job]) -> None:
        """These were sent in a group, and will not begin here."""


class Replica:
    """A driver's listener. A worker runs its author's code, so no frame from it is taken on trust."""

    worker: Worker

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self._lines = Lines(owner.mask, self._log)
        self._last_lines: deque[str] = deque(maxlen=20)
        self._jobs: dict[int, Job] = {}
        self._numbers: dict[Job, int] = {}
        self._last_number = 0
        # Those of the latest jobs, up to the last number. A job's output can arrive after its answer.
        self._call_ids: deque[str] = deque(maxlen=_REMEMBERED_CALLS)
        # A batch takes one place of the capacity until the last of its jobs is over. These are the jobs of
        # each job's batch that are still open. A job that came alone is not listed.
        self._batches: dict[Job, set[Job]] = {}
        self._taken_places = 0
        # The rest of a group: jobs that the worker has been sent, and begins one by one after the open one.
        self._following: deque[Job] = deque()
        self._knows_groups = False
        # How long its latest job took.
        self._last_seconds = inf
        # The last error, since a batch that fails has the same one for each job and is logged once.
        self._last_report: tuple[set[Job], bytes, PplError] | None = None
        self._capacity = 0
        # One timer for all jobs, since setting one for each call would take a good share of a short call.
        self._timer: asyncio.TimerHandle | None = None
        self.is_stateful = False
        self.has_succeeded = False
        self.was_evicted = False
        self._is_retiring = False
        # Set when the set-up is over, whether or not it succeeded.
        self._settled = asyncio.Event()
        self._exited = asyncio.Event()
        # Why the set-up failed, or why the worker ended.
        self.failure: PplError | None = None

    @property
    def is_serving(self) -> bool:
        return self._capacity > 0

    @property
    def held(self) -> int:
        return len(self._jobs)

    @property
    def has_room(self) -> bool:
        return self._taken_places < self._capacity

    @property
    def takes_group(self) -> bool:
        """A quick call takes less time than waking its worker does, so several are sent at once."""
        return self._last_seconds < GROUP_SECONDS and self._knows_groups and self.worker.loses_no_frames

    @property
    def last_output(self) -> str:
        return "\n".join(self._last_lines)[-_LONGEST_DETAIL:]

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
        """Takes no more jobs, and stops once those that it holds are done."""
        self._capacity, self._is_retiring = 0, True
        if not self._jobs:
            self.stop("was retired")

    def run(self, jobs: list[Job], following: Sequence[Job]) -> None:
        """Sends one job, a batch, or a job and the rest of its group. Numbers count up from the frame's."""
        first, now = self._last_number + 1, perf_counter()
        parts: list[Buffer] = []
        for job in jobs:
            parts += job.inputs
            self._begin(job, now, is_alone=len(jobs) == 1)
        for job in following:
            parts += job.inputs
            job.cancel = self._cancel
            self._following.append(job)
        if len(jobs) > 1:
            self._batches.update(zip(jobs, repeat(set(jobs))))
        self._taken_places += 1
        self.worker.send(CALL, first, parts)
        if self._last_seconds < _POLLING_SECONDS and not following:
            self._loop.call_soon(self._poll, first, now + _POLLING_SECONDS)

    def stop(self, because: str, code: Code = "component_error") -> None:
        """Ends the worker. Each call that it still holds fails with "Vertex NAME `because`"."""
        self._capacity = 0
        self.failure = self.failure or SharedFailure(self._error(code, because, self.last_output))
        self.worker.stop()

    def on_output(self, data: bytes) -> None:
        self._lines.feed(data)

    def on_frame(self, frame: Frame) -> None:
        if self.failure:
            return
        kind, number, parts = frame
        try:
            if job := self._jobs.get(number):
                self._on_answer(job, kind, parts)
            elif number == 0 and not self._settled.is_set():
                self._on_setup(kind, parts)
            else:
                raise Malformed("an answer to no call")
        except (Malformed, msgspec.ValidationError) as error:
            self.worker.loses_no_frames = False
            self.stop(f"broke the worker protocol ({self._owner.mask(str(error))})")

    def on_exit(self, cause: str) -> None:
        self._lines.close()
        if self._timer:
            self._timer.cancel()
        self._capacity = 0
        self.was_evicted = cause.startswith(EVICTED)
        during = "" if self._settled.is_set() else " during its set-up"
        summary = cause.replace(EVICTED, EVICTED + during, 1) if self.was_evicted else cause + during
        crash = SharedFailure(self._error("component_error", summary, self.last_output))
        self.failure = self.failure or crash
        if self._following and self.worker.loses_no_frames:
            self._give_back()
        while self._numbers:
            self._finish(next(iter(self._numbers)), self.failure)
        self._settled.set()
        self._exited.set()

    def _poll(self, number: int, until: float) -> None:
        """Keeps the loop from sleeping, since waking an idle core takes about as long as such a job."""
        if number in self._jobs and perf_counter() < until:
            self._loop.call_soon(self._poll, number, until)

    def _on_setup(self, kind: int, parts: Row) -> None:
        if kind == ERROR:
            self.failure = self._reported(parts)
            self.stop("failed")
        elif kind == READY and list(map(len, parts)) == [1, 1]:
            self.is_stateful, self._knows_groups = (decode(part) is True for part in parts)
            self._capacity = 1 if self.is_stateful else self._owner.plan.concurrency
            self._settled.set()
        else:
            raise Malformed("a frame before it was ready")

    def _on_answer(self, job: Job, kind: int, parts: Row) -> None:
        streaming = self._owner.plan.streaming
        if kind == RESULT and not streaming:
            self._finish(job, self._outputs(parts))
        elif kind == ITEM and streaming and job.untaken < CREDIT:
            outputs = self._outputs(parts)
            job.untaken += 1
            if job.deliver is not ignore:
                self._arm(job, perf_counter())
                job.deliver(outputs)
        elif kind == END and streaming:
            self._finish(job, None)
        elif kind == ERROR:
            self._finish(job, None if job.deliver is ignore else self._reported_once(job, parts))
        elif kind == ENOUGH:
            self._give_back()
        else:
            raise Malformed("a frame out of turn")

    def _give_back(self) -> None:
        wanted = [job for job in self._following if job.deliver is not ignore]
        self._following.clear()
        self._owner.take_back(wanted)

    def _outputs(self, parts: Row) -> Row:
        if len(parts) != len(self._owner.ports) + self.is_stateful:
            raise Malformed("the wrong number of values")
        if not self.is_stateful:
            return parts
        self._owner.state = bytes(parts[-1])
        return parts[:-1]

    def _reported_once(self, job: Job, parts: Row) -> PplError:
        batch, last = self._batches.get(job), self._last_report
        if last and last[0] is batch and [last[1]] == list(parts):
            return last[2]
        error = self._reported(parts, job.call_id, is_batched=batch is not None)
        self._last_report = (batch, bytes(parts[0]), error) if batch else None
        return error

    def _reported(self, parts: Row, call_id: str = "", *, is_batched: bool = False) -> PplError:
        if len(parts) != 1 or len(parts[0]) > _LONGEST_REPORT:
            raise Malformed("an unreadable error")
        code, summary, detail, fields = msgspec.convert(
            decode(parts[0]), tuple[str, str, str, dict[str, str]]
        )
        summary, detail = self._shown(summary), self._shown(detail)
        if code in ("invalid", "type_mismatch"):
            fields = {self._shown(place): self._shown(problem) for place, problem in fields.items()}
            detail = "\n".join(f"{place}: {problem}" for place, problem in fields.items())
            refusal: Code = "invalid" if code == "invalid" else "type_mismatch"
            return PplError(
                refusal, summary[:_LONGEST_DETAIL], detail=detail[:_LONGEST_DETAIL], fields=fields
            )
        error = self._error(
            "too_large" if code == "too_large" else "component_error",
            summary[:_LONGEST_SUMMARY],
            detail[-_LONGEST_DETAIL:],
        )
        if is_batched and code == "batch_error":
            error = SharedFailure(error, f"{headline(error)} for a whole batch.", "The log has its text.")
        error.trace_id = call_id
        self._owner.log([*error.detail.splitlines(), error.message], call_id)
        return error

    def _shown(self, text: str) -> str:
        return self._owner.mask.shortened(text).encode(errors="replace").decode()

    def _begin(self, job: Job, now: float, is_alone: bool = True) -> None:
        number = self._last_number = self._last_number + 1
        self._jobs[number], self._numbers[job] = job, number
        job.started, job.cancel, job.taken, job.inputs = now, self._cancel, self._taken, ()
        # What a batch prints belongs to none of its calls.
        self._call_ids.append(job.call_id if is_alone else "")
        self._owner.waits.add(job.queued and now - job.queued)
        self._arm(job, now)

    def _finish(self, job: Job, outcome: Outcome) -> None:
        del self._jobs[self._numbers.pop(job)]
        if others := self._batches.pop(job, None):
            others.remove(job)
        now = perf_counter()
        if self._following:
            self._begin(self._following.popleft(), now)
        elif not others:
            self._taken_places -= 1
        job.cancel = job.taken = ignore
        failed = isinstance(outcome, PplError)
        self._last_seconds = now - job.started
        self.has_succeeded |= not failed and job.deliver is not ignore
        if job.started:
            self._owner.count(now - (job.queued or job.started), failed)
        if self._is_retiring:
            self.retire()
        elif self._taken_places < self._capacity:
            self._owner.offer(self)
        job.deliver(outcome)

    def _arm(self, job: Job, now: float) -> None:
        """Starts the job's time limit, which does not run while a generator waits for a slow reader."""
        if job.untaken >= CREDIT and job.deliver is not ignore:
            job.deadline = inf
            return
        job.deadline = now + self._owner.plan.timeout
        if not self._timer:
            self._timer = self._loop.call_later(self._owner.plan.timeout, self._check_deadlines)

    def _check_deadlines(self) -> None:
        # The clock is read once, so that the jobs of a batch time out together.
        now = perf_counter()
        for job in list(self._numbers):
            if job.deadline <= now:
                self._time_out(job)
        soonest = min((job.deadline for job in self._numbers), default=inf) - perf_counter()
        self._timer = (
            None if soonest == inf else self._loop.call_later(max(soonest, 0.001), self._check_deadlines)
        )

    def _stop_if_held(self, job: Job) -> None:
        if job in self._numbers:
            self.stop("was replaced, since a call to it was stuck")

    def _taken(self, job: Job) -> None:
        job.untaken -= 1
        self.worker.send(MORE, self._numbers[job])
        if job.untaken == CREDIT - 1:
            self._arm(job, perf_counter())

    def _cancel(self, job: Job) -> None:
        """Closes a generator. A function that has begun runs to its end, and its result is dropped."""
        job.deliver = job.cancel = job.taken = ignore
        if self._owner.plan.streaming:
            self.worker.send(CANCEL, self._numbers[job])
            self._arm(job, perf_counter())

    def _time_out(self, job: Job) -> None:
        seconds = self._owner.plan.timeout
        self._owner.count(perf_counter() - (job.queued or job.started), failed=True)
        deliver = job.deliver
        job.deliver = job.cancel = job.taken = ignore
        job.started, job.deadline = 0, inf
        self._loop.call_later(_GRACE, self._stop_if_held, job)
        self.worker.send(CANCEL, self._numbers[job])
        summary = f"gave no answer within {seconds:g} s"
        detail = "worker.timeout in component.yml sets this limit, or a function's timeout in pyproject.toml."
        deliver(self._error("timeout", summary, detail))

    def _error(self, code: Code, summary: str, detail: str) -> PplError:
        message = f"Vertex {self._owner.name} {summary.rstrip('.')}."
        return PplError(code, message, detail=detail, suggestion=self._owner.suggestion)

    def _log(self, lines: list[str], number: int) -> None:
        self._last_lines += lines
        self._owner.log(lines, self._call_id(number))

    def _call_id(self, number: int) -> str:
        age = self._last_number - number
        if 0 <= age < len(self._call_ids):
            return self._call_ids[-1 - age]
        if 0 < -age <= len(self._following):
            return self._following[-age - 1].call_id
        return job.call_id if (job := self._jobs.get(number)) else ""
