"""How a deployment's calls ended and how long they took, as their callers saw it. `Call` does the counting.

Its memory is bounded, and it has no timer: a minute is closed by the next call that comes after it.
"""

import secrets
import time
from collections import Counter, deque

from ppl.runtime.engine.histogram import Histogram
from ppl.runtime.reports import (
    ABANDONED,
    RECENT_MINUTES,
    Distribution,
    Failure,
    LastHour,
    Minute,
    Outcomes,
    Recent,
)

_HOUR = 3600
_LATEST_CALLS, _KEPT_FAILURES = 20, 20


class OutcomeCounter:
    def __init__(self) -> None:
        self._id = secrets.token_hex(8)
        self._began = time.monotonic()
        self._statuses: Counter[int] = Counter()
        # By status and code, with the requests that were turned away.
        self._errors: Counter[tuple[int, str]] = Counter()
        # The calls of the minutes that are over. A minute with none has no entry.
        self._minutes: deque[Minute] = deque(maxlen=60)
        self._durations = Histogram()
        self._minute, self._minute_durations = Minute(start=0), Histogram()
        # When each of the latest calls ended, how long it took, and whether it failed. Calls that were
        # refused or abandoned say nothing of the deployment, and are left out.
        self._latest: deque[tuple[float, float, bool]] = deque(maxlen=_LATEST_CALLS)
        # Kept apart, so that one caller's bad requests cannot push out the deployment's own errors.
        self._failures: deque[Failure] = deque(maxlen=_KEPT_FAILURES)
        self._refusals: deque[Failure] = deque(maxlen=_KEPT_FAILURES // 2)
        self._last_errors: dict[str, Failure] = {}

    def count(self, status: int, seconds: float, failure: Failure | None) -> None:
        now = time.time()
        self._add_to_minute(now)
        self._statuses[status] += 1
        self._minute_durations.add(seconds)
        if status == 200:
            self._latest.append((now, seconds, False))
        # A full queue is the deployment's doing, whatever its status says.
        elif failure and (status >= 500 or failure.code == "overloaded"):
            self._errors[status, failure.code] += 1
            self._minute.errors += 1
            self._latest.append((now, seconds, True))
            self._failures.append(failure)
            self._last_errors[failure.vertex] = failure
        elif failure:
            self._add_refusal(status, failure)

    def count_turned_away(self, status: int, failure: Failure) -> None:
        """For a request that never reached the graph, and so has no latency."""
        # A canary is judged by these too, unless the key was past its rate.
        if status != 429:
            self._statuses[status] += 1
        self._add_to_minute(time.time())
        self._add_refusal(status, failure)

    def report(self, open_calls: int) -> Outcomes:
        seconds = time.monotonic() - self._began
        return Outcomes(
            counter_id=self._id, seconds=seconds, statuses=dict(self._statuses), open_calls=open_calls
        )

    def recent(self) -> Recent:
        now = time.time()
        minutes = self._minutes_since(now - RECENT_MINUTES * 60)
        latest = [(seconds, failed) for ended, seconds, failed in self._latest if ended > now - _HOUR]
        return Recent(
            calls=sum(minute.calls for minute in minutes),
            errors=sum(minute.errors for minute in minutes),
            refused=sum(minute.refused for minute in minutes),
            latency_ms=_ms(sorted(latest)[len(latest) // 2][0]) if latest else 0,
            latest_calls=len(latest),
            latest_errors=sum(failed for _, failed in latest),
            last_errors=self._last_errors,
        )

    def last_hour(self) -> LastHour:
        since = time.time() - _HOUR
        failures = [each for each in (*self._failures, *self._refusals) if each.time > since]
        failures.sort(key=lambda each: each.time, reverse=True)
        return LastHour(minutes=self._minutes_since(since), failures=failures)

    def totals(self) -> dict[tuple[int, str], int]:
        return {(status, ""): self._statuses[status] for status in (200, ABANDONED)} | self._errors

    def durations(self) -> Distribution:
        whole = Histogram()
        whole.absorb(self._durations)
        whole.absorb(self._minute_durations)
        return whole.report()

    def _add_to_minute(self, now: float) -> None:
        if now >= self._minute.start + 60:
            if self._minute.calls:
                self._minutes.append(self._summed_up())
                self._durations.absorb(self._minute_durations)
            self._minute, self._minute_durations = Minute(start=int(now // 60 * 60)), Histogram()
        self._minute.calls += 1

    def _add_refusal(self, status: int, failure: Failure) -> None:
        self._errors[status, failure.code] += 1
        self._minute.refused += 1
        self._refusals.append(failure)

    def _minutes_since(self, moment: float) -> list[Minute]:
        minutes = [*self._minutes, self._summed_up()] if self._minute.calls else []
        return [minute for minute in minutes if minute.start + 60 > moment]

    def _summed_up(self) -> Minute:
        minute, durations = self._minute, self._minute_durations
        minute.median_ms, minute.p95_ms = _ms(durations.quantile(0.5)), _ms(durations.quantile(0.95))
        return minute


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
