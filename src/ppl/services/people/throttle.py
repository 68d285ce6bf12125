"""Slows down guessing of passwords and recovery codes."""

import contextlib
import threading
import time
from collections.abc import Iterator

from ppl.errors import PplError

WINDOW_SECONDS = 60
FAILURES_PER_USER, FAILURES_PER_ADDRESS = 5, 20


class Throttle:
    def __init__(self) -> None:
        self._failures: list[tuple[float, str, str]] = []
        # One at a time, so that parallel guesses cannot outrun the count, nor hashing exhaust memory.
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def attempt(self, user: str, address: str) -> Iterator[None]:
        """An error inside the block counts as a failure."""
        with self._turn:
            now = time.monotonic()
            self._failures = [failure for failure in self._failures if now - failure[0] < WINDOW_SECONDS]
            from_there = [name for _, name, source in self._failures if source == address]
            for_user = [name for _, name, _ in self._failures if name == user]
            if len(for_user) >= FAILURES_PER_USER or len(from_there) >= FAILURES_PER_ADDRESS:
                raise PplError(
                    "rate_limited",
                    "There have been too many failed logins.",
                    suggestion=f"Wait {WINDOW_SECONDS} seconds, then run: ppl login",
                )
            try:
                yield
            except PplError:
                self._failures.append((now, user, address))
                raise
