"""The latest runs of one endpoint's schedule or source, in a file that several processes open.

    running ──> succeeded | failed | cancelled

Only the process that holds the lock runs anything. A run is on disk before it begins, so after a crash it
can only be found interrupted, and never runs again. Every method blocks.
"""

import contextlib
import os
import time
from typing import Literal

import msgspec
from msgspec import Struct

from ppl.home import Home, flush, try_lock, write_private
from ppl.runtime.reports import Failure

KEPT_RUNS = 100
_INTERRUPTED = "The gateway stopped while it ran. Some or all of its work may have been done."


class Run(Struct, kw_only=True):
    # Also the id of its call.
    id: str
    deployment_id: str
    status: Literal["running", "succeeded", "failed", "cancelled"] = "running"
    # The time that the schedule named. A source has none.
    due_at: float | None
    started_at: float
    seconds: float | None = None
    failure: Failure | None = None


class RunLog:
    def __init__(self, home: Home, endpoint_id: str) -> None:
        self._path = home.runs_of(endpoint_id)
        self._lock: int | None = None

    def read(self) -> list[Run]:
        """Oldest first."""
        runs = self._stored()
        if self._lock is None and runs and runs[-1].status == "running":
            # Taking the lock finds a run whose process has died, unless the disk is too full to note that.
            with contextlib.suppress(OSError):
                runs = self._stored() if self.lock() else runs
            self.unlock()
        return runs

    def save(self, run: Run) -> None:
        """Adds the run, or stores how it ended. This needs the lock."""
        runs = [*(each for each in self._stored() if each.id != run.id), run]
        write_private(self._path, msgspec.json.encode(runs[-KEPT_RUNS:]))
        flush(self._path.parent)

    def lock(self) -> bool:
        """Whether this process may run. One at a time may. `unlock` must follow, whatever happens."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self._path.with_suffix(".lock"), os.O_CREAT | os.O_RDONLY, 0o600)
        if not try_lock(self._lock):
            return False
        # The lock is given up only between runs, so whoever ran this one has died.
        if (runs := self._stored()) and (last := runs[-1]).status == "running":
            failure = Failure(time=time.time(), code="interrupted", text=_INTERRUPTED)
            self.save(msgspec.structs.replace(last, status="failed", failure=failure))
        return True

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _stored(self) -> list[Run]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=list[Run])
        except FileNotFoundError:
            return []
