"""The files behind `Path` hints: arguments are written to the scratch folder, and results are read from it.

A worker lives for months, so neither kind may stay on disk once its call is over.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice, takewhile
from typing import Any, BinaryIO

from ppl.typelang.catalogue import guess_suffix
from ppl.typelang.scalars import File

_CALL: ContextVar[CallFiles] = ContextVar("files")
# A file's times come from a clock that may lag by a tick.
_TICK = 0.01
_CHECKED_AT_ONCE = 16
_MOST_HELD, _MOST_HELD_BYTES = 8, 16 * 2**20


class CallFiles:
    """Surrounds one call. Leaving it removes the call's arguments, and the results that nothing keeps."""

    def __enter__(self) -> None:
        self.began = time.time()
        self.uploads: list[str] = []
        _CALL.set(self)

    def __exit__(self, *_: object) -> None:
        RESULTS.sweep()
        for folder in self.uploads:
            import shutil

            shutil.rmtree(folder, ignore_errors=True)


class _Results:
    """The files that calls made in the scratch folder and returned.

    Code that caches a result will return it again, so a file stays for as long as the code keeps its Path.
    Code may also find it again by name, which cannot be seen from here. So the last few files are held open,
    and one that is returned again stays for good. Meanwhile only those that `tempfile` named are unlinked.
    """

    def __init__(self) -> None:
        self._scratch, self._lock = os.path.realpath(os.environ.get("TMPDIR", os.devnull)), threading.Lock()
        # What the set-up made, and what was returned again.
        self._lasting: set[str] = set()
        # The Path that the function returned, by its real name.
        self._sent: dict[str, Any] = {}
        self._held: dict[str, tuple[BinaryIO, os.stat_result]] = {}

    def end_set_up(self) -> None:
        for folder, _, names in os.walk(self._scratch):
            self._lasting.update([folder, *(os.path.join(folder, name) for name in names)])

    def read(self, path: Any, began: float) -> bytes:
        name = os.path.realpath(path)
        with self._lock:
            if was_held := self._held.pop(name, None):
                with was_held[0] as held, suppress(FileExistsError), open(name, "xb") as restored:
                    restored.write(held.read())
        with open(path, "rb") as file:
            content, status = file.read(), os.fstat(file.fileno())
        is_new = status.st_ctime > began - _TICK and name not in self._lasting
        with self._lock:
            if was_held or self._sent.get(name, path) is not path:
                self._sent.pop(name, None)
                self._lasting.add(name)
            elif is_new and stat.S_ISREG(status.st_mode) and name.startswith(self._scratch + os.sep):
                self._sent[name] = path
        return content

    def sweep(self) -> None:
        """Checks the newest and a few of the oldest, so that a large cache does not slow every call."""
        if not self._sent:
            return
        with self._lock:
            newest = takewhile(self._is_dropped, reversed(self._sent))
            for name in dict.fromkeys([*islice(self._sent, _CHECKED_AT_ONCE), *newest]):
                if self._is_dropped(name):
                    del self._sent[name]
                    self._hold(name)
                else:
                    self._sent[name] = self._sent.pop(name)

    def _is_dropped(self, name: str) -> bool:
        return _references(self._sent, name) <= _UNSHARED

    def _hold(self, name: str) -> None:
        with suppress(OSError):
            self._held[name] = open(name, "rb"), os.stat(name)  # noqa: SIM115
            if name.startswith(os.path.join(self._scratch, "tmp")):
                os.unlink(name)
        while len(self._held) > _MOST_HELD or (
            len(self._held) > 1
            and sum(status.st_size for _, status in self._held.values()) > _MOST_HELD_BYTES
        ):
            self._remove(next(iter(self._held)))

    def _remove(self, name: str) -> None:
        file, status = self._held.pop(name)
        with file, suppress(OSError):
            # A file that has been written to since is still in use.
            if os.stat(name).st_mtime_ns == status.st_mtime_ns:
                os.unlink(name)
        # So goes an empty folder that was made for one call, as by `mkdtemp`.
        folder = os.path.dirname(name)
        is_shared = folder in self._lasting or any(os.path.dirname(other) == folder for other in self._held)
        if os.path.dirname(folder) == self._scratch and not is_shared:
            with suppress(OSError):
                os.rmdir(folder)


def _references(table: dict[str, Any], key: str) -> int:
    """A weak reference would be plainer, but a Path cannot have one."""
    return sys.getrefcount(table[key])


_UNSHARED = _references({"": object()}, "")
RESULTS = _Results()


def write_argument(content: bytes) -> Any:
    import pathlib
    import tempfile

    folder = tempfile.mkdtemp()
    if call := _CALL.get(None):
        call.uploads.append(folder)
    name = _safe_name(content.name if isinstance(content, File) else "")
    # Libraries often choose a reader by a file's suffix.
    path = pathlib.Path(folder, name if "." in name else name + guess_suffix(content))
    path.write_bytes(content)
    return path


def read_result(path: Any) -> File:
    call = _CALL.get(None)
    content = RESULTS.read(path, call.began if call else float("inf"))
    return File(content, os.fsencode(os.path.basename(path)).decode(errors="replace"))


def _safe_name(name: str) -> str:
    """The caller chose it, and code may well put the path in a shell command."""
    last = re.split(r"[/\\]", name)[-1]
    # The end is kept, for its suffix. A name may take 255 bytes, and a character up to four.
    return re.sub(r"[^\w.-]", "_", last[-60:]).lstrip("-").strip(".") or "file"
