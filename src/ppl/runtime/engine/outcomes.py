"""How a deployment's calls ended and how long they took, as their callers saw it. `Call` does the counting.

A call only adds to numbers in memory. A thread adds those to the endpoint's `History` a few seconds later.
"""

import asyncio
import logging
import secrets
import sqlite3
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

from ppl.runtime.engine.histogram import Histogram
from ppl.runtime.history import ERRORS_PER_DEPLOYMENT, HOUR, MINUTE, Figures, History, Repeated
from ppl.runtime.reports import ABANDONED, RECENT_MINUTES, Distribution, Failure, Outcomes, Recent

_LATEST_CALLS = 20
_RECENT_SECONDS = RECENT_MINUTES * MINUTE
# A caller that leaves sooner than this, or than twice the usual time, has only changed its mind.
_LEAST_PATIENCE = 0.25
_SAVE_SECONDS = 3
# The loop's own threads convert calls' large values, and a slow disk must not hold those up.
_WRITER = ThreadPoolExecutor(1, "history")


class OutcomeCounter:
    def __init__(self, deployment_id: str, history: History | None = None) -> None:
        """A trial has no `history`."""
        self.history = history
        self._deployment_id, self._id = deployment_id, secrets.token_hex(8)
        self._began = time.monotonic()
        self._statuses: Counter[int] = Counter()
        # By status and code, with the requests that were turned away.
        self._errors: Counter[tuple[int, str]] = Counter()
        self._durations = Histogram()
        # The calls that `_settle` has not yet added to the totals. All are of the minute from `_start`.
        self._start, self._open, self._open_durations = 0, Figures(), Histogram()
        # By the start of each recent minute: its figures, and how many calls each vertex failed.
        self._minutes: dict[int, Figures] = {}
        self._blame: dict[int, Counter[str]] = {}
        # When each of the latest calls ended, how long it took, and its failure. Calls that were refused or
        # abandoned are left out.
        self._latest: deque[tuple[float, float, Failure | None]] = deque(maxlen=_LATEST_CALLS)
        self._last_errors: dict[str, Failure] = {}
        self._errors_began_at = 0.0
        # The callers that have given up since anyone got an answer.
        self._given_up: deque[Failure] = deque(maxlen=_LATEST_CALLS)
        self._unsaved: dict[int, Figures] = {}
        # Errors at 0 and refusals at 1. Each is by vertex, code and text, with the latest last.
        self._unsaved_errors: tuple[dict[tuple[str, str, str], Repeated], ...] = ({}, {})
        self._saving = asyncio.Lock()
        self._due: asyncio.Task[None] | None = None

    def count(self, status: int, seconds: float, failure: Failure | None) -> None:
        """An abandoned call has a `failure` if its caller left with nothing."""
        now = time.time()
        self._add_call(now)
        self._statuses[status] += 1
        self._open_durations.add(seconds)
        if status == 200:
            self._latest.append((now, seconds, None))
            self._given_up.clear()
        elif status == ABANDONED:
            self._add_abandoned(seconds, failure)
        # A full queue is the deployment's doing, whatever its status says.
        elif failure and (status >= 500 or failure.code == "overloaded"):
            self._errors[status, failure.code] += 1
            self._latest.append((now, seconds, failure))
            self._add_error(failure)
        elif failure:
            self._add_refusal(status, failure)

    def count_turned_away(self, status: int, failure: Failure) -> None:
        """For a request that never reached the graph, and so has no latency."""
        # A canary is judged by these too, unless the key was past its rate.
        if status != 429:
            self._statuses[status] += 1
        self._add_call(time.time())
        self._add_refusal(status, failure)

    def report(self, open_calls: int) -> Outcomes:
        seconds = time.monotonic() - self._began
        return Outcomes(
            counter_id=self._id, seconds=seconds, statuses=dict(self._statuses), open_calls=open_calls
        )

    def recent(self) -> Recent:
        self._settle()
        total, since = sum(self._minutes.values(), Figures()), time.time() - HOUR
        latest = [(seconds, failure) for ended, seconds, failure in self._latest if ended > since]
        latest_blame = Counter(failure.vertex for _, failure in latest if failure)
        return Recent(
            calls=total.calls,
            errors=total.errors,
            refused=total.refused,
            latency_ms=round(1000 * _median([seconds for seconds, _ in latest]), 3),
            latest_calls=len(latest),
            latest_errors=latest_blame.total(),
            blame=sum(self._blame.values(), Counter()),
            latest_blame=latest_blame,
            given_up=[each for each in self._given_up if each.time > since],
            errors_began_at=self._errors_began_at,
            last_errors=self._last_errors,
        )

    def totals(self) -> dict[tuple[int, str], int]:
        return {(status, ""): self._statuses[status] for status in (200, ABANDONED)} | self._errors

    def durations(self) -> Distribution:
        self._settle()
        return self._durations.report()

    async def save(self) -> None:
        async with self._saving:
            self._settle()
            if not (self.history and self._unsaved):
                return
            minutes, errors = self._unsaved, [each for kind in self._unsaved_errors for each in kind.values()]
            self._unsaved, self._unsaved_errors = {}, ({}, {})
            try:
                await asyncio.wrap_future(
                    _WRITER.submit(self.history.add, self._deployment_id, minutes, errors)
                )
            except (OSError, sqlite3.Error) as error:
                logging.warning("The history of %s could not be saved: %s", self._deployment_id, error)
                # The last hour's figures wait for the next save. The errors' texts are in the log too.
                for start in sorted(minutes)[-60:]:
                    self._unsaved[start] = self._unsaved.get(start, Figures()) + minutes[start]

    async def _save_soon(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        self._due = None
        await self.save()

    def _add_call(self, now: float) -> None:
        if not self._open.calls or now >= self._start + MINUTE:
            self._settle()
            self._start = int(now // MINUTE * MINUTE)
            if self.history and not self._due:
                self._due = asyncio.create_task(self._save_soon())
        self._open.calls += 1

    def _settle(self) -> None:
        if self._open.calls:
            self._open.durations = self._open_durations.counts
            self._durations.absorb(self._open_durations)
            for minutes in (self._minutes, self._unsaved) if self.history else (self._minutes,):
                minutes[self._start] = minutes.get(self._start, Figures()) + self._open
            self._open, self._open_durations = Figures(), Histogram()
        for start in [each for each in self._minutes if each + MINUTE <= time.time() - _RECENT_SECONDS]:
            del self._minutes[start]
            self._blame.pop(start, None)

    def _add_abandoned(self, seconds: float, failure: Failure | None) -> None:
        usual = _median([took for _, took, failed in self._latest if not failed])
        if failure and seconds > max(_LEAST_PATIENCE, 2 * usual):
            self._given_up.append(failure)
            self._add_error(failure)
        else:
            self._open.abandoned += 1
            if not failure:
                self._given_up.clear()

    def _add_error(self, failure: Failure) -> None:
        if all(each.time < failure.time - _RECENT_SECONDS for each in self._last_errors.values()):
            self._errors_began_at = failure.time
        self._open.errors += 1
        self._blame.setdefault(self._start, Counter())[failure.vertex] += 1
        self._last_errors[failure.vertex] = failure
        self._keep(failure, is_refusal=False)

    def _add_refusal(self, status: int, failure: Failure) -> None:
        self._errors[status, failure.code] += 1
        self._open.refused += 1
        self._keep(failure, is_refusal=True)

    def _keep(self, failure: Failure, *, is_refusal: bool) -> None:
        kept, key = self._unsaved_errors[is_refusal], (failure.vertex, failure.code, failure.text)
        repeated = kept.pop(key, None) or Repeated(self._deployment_id, is_refusal, 0, failure.time, failure)
        repeated.count, repeated.latest, kept[key] = repeated.count + 1, failure, repeated
        if len(kept) > ERRORS_PER_DEPLOYMENT:
            del kept[next(iter(kept))]


def _median(seconds: list[float]) -> float:
    return sorted(seconds)[len(seconds) // 2] if seconds else 0
