"""Background work that outlives the request that began it, and that other requests can join."""

import logging
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait

from ppl.progress import Channel, Progress, silent

_log = logging.getLogger(__name__)


class Task:
    def __init__(self) -> None:
        self.listeners: list[Progress] = []
        self.outcome: Future[None] = Future()

    def report(self, channel: Channel, text: str) -> None:
        for listener in self.listeners:
            listener(channel, text)

    def wait(self) -> None:
        """Raises what the work raised."""
        self.outcome.result()

    def linger(self, seconds: float) -> None:
        wait([self.outcome], seconds)


class Tasks:
    def __init__(self) -> None:
        self._running: dict[Hashable, Task] = {}
        self._lock = threading.Lock()

    def run(self, key: Hashable, work: Callable[[Progress], None], listener: Progress = silent) -> Task:
        """Start `work`, or join the task that already runs under `key`."""
        with self._lock:
            is_new = key not in self._running
            task = self._running.setdefault(key, Task())
            if listener is not silent:
                task.listeners.append(listener)
        if is_new:
            threading.Thread(target=self._carry_out, args=(key, task, work), daemon=True).start()
        return task

    def _carry_out(self, key: Hashable, task: Task, work: Callable[[Progress], None]) -> None:
        try:
            try:
                work(task.report)
            finally:
                with self._lock:
                    del self._running[key]
        except Exception as error:
            _log.exception("background work failed: %s", key)
            task.outcome.set_exception(error)
        else:
            task.outcome.set_result(None)
