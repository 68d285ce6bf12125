"""Lists the running drafts, workers and build steps alike, so that `runtime/eviction.py` can find them.

Each has a PID file in the node's folder `pid-files`, which is written a line at a time:

    {"scratch": [...], "cache": "..."}     by the supervisor, before the draft starts
    4711                                   by the supervisor: the pid of the draft's keeper or reaper
    was evicted for using ...              by the evictor

The later lines fit in the file's first block, so they can be written on a full disk.
"""

import os
import tempfile
import threading
from pathlib import Path

import msgspec

# Starts the reason of every eviction.
EVICTED = "was evicted"
# Set in a process that runs only protected workers. Nothing that it starts is a draft.
is_production = threading.Event()
# Set in a process that runs drafts, once there is a production for them to give way to.
gives_way = threading.Event()


class Holdings(msgspec.Struct, frozen=True, kw_only=True):
    """The folders that a draft can write to."""

    scratch: list[str]
    # Others may share it. Empty if there is none that ppl may clear.
    cache: str
    is_build: bool = False
    # They count against it, but are never emptied.
    volumes: list[str] = []


class Draft(msgspec.Struct, frozen=True):
    pid_file: "PidFile"
    holdings: Holdings
    supervisor: int
    pid: int


class PidFile:
    def __init__(self, path: Path | None = None) -> None:
        """With no path it lists nothing, and so is never evicted."""
        self._path = path

    @classmethod
    def create(cls, folder: Path, holdings: Holdings) -> "PidFile":
        if is_production.is_set():
            return cls()
        descriptor, path = tempfile.mkstemp(prefix=f"{os.getpid()}-", dir=folder)
        with open(descriptor, "wb") as file:
            file.write(msgspec.json.encode(holdings) + b"\n")
        return cls(Path(path))

    @property
    def draft(self) -> Draft | None:
        """None before the process has started, and once it is evicted or has ended."""
        if not self._path or len(lines := self._lines()) != 2:
            return None
        supervisor = int(self._path.name.partition("-")[0])
        return Draft(self, msgspec.json.decode(lines[0], type=Holdings), supervisor, int(lines[1]))

    def begin(self, pid: int) -> None:
        self._add(str(pid))

    def mark_evicted(self, reason: str) -> None:
        self._add(reason)

    def remove(self) -> str:
        """Gives the reason, if the draft was evicted."""
        reasons = self._lines()[2:]
        if self._path:
            self._path.unlink(missing_ok=True)
        return reasons[0] if reasons else ""

    def _lines(self) -> list[str]:
        try:
            return self._path.read_text("utf-8").split("\n")[:-1] if self._path else []
        except OSError:
            return []

    def _add(self, line: str) -> None:
        try:
            if self._path:
                # Without O_CREAT, since it may just have been removed.
                with open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "w", encoding="utf-8") as file:
                    file.write(f"{line}\n")
        except OSError:
            return
