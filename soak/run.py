"""What every part is handed: a scratch folder, the seed, the size, and the report."""

import random
import time
from collections.abc import Callable
from pathlib import Path

_MOST_SHOWN = 20


class Skipped(Exception):
    """The part cannot run on this machine, for this reason."""


class Run:
    def __init__(self, folder: Path, seed: int, is_short: bool) -> None:
        self.folder, self.seed, self._is_short = folder, seed, is_short
        self.violations = 0

    def size(self, *, short: int, full: int) -> int:
        return short if self._is_short else full

    def dice(self, purpose: str) -> random.Random:
        """One sequence for each purpose, so that threads do not disturb each other's."""
        return random.Random(f"{self.seed} {purpose}")

    def say(self, text: str) -> None:
        print(f"  {text}", flush=True)

    def violation(self, text: str) -> None:
        self.violations += 1
        if self.violations <= _MOST_SHOWN:
            self.say(f"VIOLATION: {text[:4000]}")

    def expect(self, holds: object, otherwise: str) -> None:
        if not holds:
            self.violation(otherwise)

    def settles(self, fault: Callable[[], str], seconds: float = 60) -> None:
        """Wait until `fault` has nothing to report, or report what it said last."""
        deadline = time.monotonic() + seconds
        while found := fault():
            if time.monotonic() > deadline:
                return self.violation(f"after {seconds:.0f} s, {found}")
            time.sleep(0.05)
        return None
