"""Ends a worker that passes its limit of memory, or of cache."""

import os
import threading
import time
from collections.abc import Callable

from ppl.runtime.drivers.keeper import usage
from ppl.runtime.drivers.keeper.cgroups import Cgroup

# A control group stops what grows faster than it can be watched. It also counts the kernel's own memory for
# the worker, so it is set a little above the limit.
_HEADROOM = 1.1
_MEMORY_SECONDS, _MEMORY_SECONDS_UNDER_CEILING, _CACHE_SECONDS = 0.05, 0.2, 0.5
# Measuring takes at most one part in this many of a core.
_REST = 20


class Quotas:
    def __init__(self, cache: str) -> None:
        self._cache = cache
        # By kind, in bytes. Zero is no limit.
        self._limits = {"memory": 0, "cache": 0}
        self._changed = threading.Condition()
        self._unread = b""
        self._ceiling: Cgroup | None = None
        self._passed: tuple[str, int, int] | None = None

    def hear(self, data: bytes) -> None:
        """Takes bytes from the lifeline."""
        *lines, self._unread = (self._unread + data).split(b"\n")
        if lines:
            with self._changed:
                self._limits["memory"], self._limits["cache"] = map(int, lines[-1].split())
                self._changed.notify_all()
            self._move_ceiling()

    def make_ceiling(self) -> None:
        if self._limits["memory"]:
            self._ceiling = Cgroup.create("memory")
            self._move_ceiling()

    def enter_ceiling(self) -> None:
        if self._ceiling:
            self._ceiling.admit(os.getpid())

    def watch(self, end: Callable[[], None]) -> None:
        """Each kind has a thread, since a large cache takes seconds to measure."""
        often = _MEMORY_SECONDS_UNDER_CEILING if self._ceiling else _MEMORY_SECONDS
        for watched in (("memory", self._memory_used, often), ("cache", self._cache_used, _CACHE_SECONDS)):
            threading.Thread(target=self._watch, args=(*watched, end), daemon=True).start()

    def finish(self) -> tuple[str, int, int] | tuple[()]:
        """Once the processes are gone: the kind of limit that they passed, their use, and the limit."""
        if self._ceiling:
            if 0 < (limit := self._limits["memory"]) < (peak := self._ceiling.peak_at_kill()):
                self._passed = self._passed or ("memory", peak, limit)
            self._ceiling.remove()
        return self._passed or ()

    def _watch(self, kind: str, used: Callable[[int], int], seconds: float, end: Callable[[], None]) -> None:
        while True:
            with self._changed:
                limit = self._changed.wait_for(lambda: self._limits[kind])
            began = time.thread_time()
            if (amount := used(limit)) > limit:
                self._passed = self._passed or (kind, amount, limit)
                return end()
            time.sleep(max(seconds, (time.thread_time() - began) * _REST))

    def _memory_used(self, limit: int) -> int:
        # The kernel ends only the largest process, which may be a child.
        killed_at = self._ceiling.peak_at_kill() if self._ceiling else 0
        return killed_at if killed_at > limit else usage.memory_under(os.getpid(), exact_above=limit)

    def _cache_used(self, _limit: int) -> int:
        return usage.folder_size(self._cache)

    def _move_ceiling(self) -> None:
        if self._ceiling:
            self._ceiling.limit_memory(int(self._limits["memory"] * _HEADROOM))
