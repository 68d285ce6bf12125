"""Keeps the guessing of passwords slow, without letting a guesser lock anyone out.

Passwords wait in queues, and each queue checks one at a time. After a few failures there, a wrong password
holds up its queue for some seconds. The next turn goes to the source with the fewest failures.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ppl.errors import PplError

WINDOW_SECONDS = 60
FREE_FAILURES = 5
PAUSE_SECONDS = 5.0
LONGEST_WAIT_SECONDS = 30.0
# Each guess that waits holds one of the server's threads.
LONGEST_QUEUE = 50


class Source(NamedTuple):
    address: str
    terminal: str
    # It showed an earlier login of the same person, or the token of the server's own account.
    is_trusted: bool


# Compared by identity, since two guesses may be alike.
@dataclass(eq=False)
class _Guess:
    source: Source
    queue: tuple[object, ...]


class Throttle:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._failures: list[tuple[float, _Guess]] = []
        # Oldest first.
        self._waiting: list[_Guess] = []
        self._busy_queues: set[tuple[object, ...]] = set()
        # The user, address and terminal of each right password.
        self._familiar: set[tuple[str, str, str]] = set()

    def check(self, user_id: str, source: Source, fits: Callable[[], bool]) -> bool:
        """Calls `fits` in its turn. `user_id` is empty for an unknown user."""
        place = (user_id, source.address, source.terminal)
        is_familiar = bool(source.terminal) and place in self._familiar
        # Each familiar terminal has a queue, each user's trusted sources share one, and so do all the rest.
        guess = _Guess(source, (user_id, source) if is_familiar else (user_id,) * source.is_trusted)
        self._await_turn(guess)
        try:
            if fits():
                self._familiar.add(place)
                return True
            self._count_failure(guess)
            return False
        finally:
            with self._changed:
                self._busy_queues.remove(guess.queue)
                self._changed.notify_all()

    def _await_turn(self, guess: _Guess) -> None:
        def is_next() -> bool:
            return guess.queue not in self._busy_queues and self._ranked(guess.queue)[0] is guess

        with self._changed:
            self._waiting.append(guess)
            for dropped in self._ranked(guess.queue)[LONGEST_QUEUE:]:
                self._waiting.remove(dropped)
                self._changed.notify_all()
            self._changed.wait_for(lambda: guess not in self._waiting or is_next(), LONGEST_WAIT_SECONDS)
            has_turn = guess in self._waiting and is_next()
            self._waiting = [each for each in self._waiting if each is not guess]
            self._changed.notify_all()
            if not has_turn:
                raise PplError(
                    "rate_limited",
                    "Many wrong passwords are being tried, and this one was not checked.",
                    detail="Use a terminal where you have logged in before, or your recovery code.",
                    suggestion="ppl login",
                )
            self._busy_queues.add(guess.queue)

    def _ranked(self, queue: tuple[object, ...]) -> list[_Guess]:
        """The address that has failed least, then the terminal, then the newest, which no backlog delays."""
        failed = [each.source for each in self._recent_failures()]
        by_address, by_terminal = Counter(source.address for source in failed), Counter(failed)
        newest_first = [each for each in reversed(self._waiting) if each.queue == queue]
        return sorted(
            newest_first, key=lambda each: (by_address[each.source.address], by_terminal[each.source])
        )

    def _count_failure(self, guess: _Guess) -> None:
        with self._changed:
            earlier = [each.source for each in self._recent_failures() if each.queue == guess.queue]
            self._failures.append((time.monotonic(), guess))
        if len(earlier) >= FREE_FAILURES:
            time.sleep(PAUSE_SECONDS)
        if earlier.count(guess.source) >= FREE_FAILURES:
            raise PplError(
                "rate_limited",
                "That is wrong too, and there have been too many failed logins from here.",
                detail="`ppl login --recover` replaces a forgotten password.",
                suggestion="ppl login",
            )

    def _recent_failures(self) -> list[_Guess]:
        since = time.monotonic() - WINDOW_SECONDS
        self._failures = [(at, guess) for at, guess in self._failures if at > since]
        return [guess for _, guess in self._failures]
