"""Counts how a deployment's calls ended, as their callers saw it. `Call` does the counting."""

import secrets
import time
from collections import Counter

from ppl.runtime.reports import Outcomes


class OutcomeCounter:
    def __init__(self) -> None:
        self._id = secrets.token_hex(8)
        self._began = time.monotonic()
        self._statuses: Counter[int] = Counter()

    def count(self, status: int) -> None:
        self._statuses[status] += 1

    def report(self) -> Outcomes:
        seconds = time.monotonic() - self._began
        return Outcomes(counter_id=self._id, seconds=seconds, statuses=dict(self._statuses))
