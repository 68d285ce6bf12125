"""Marks by which the server tells a project from another that has a function of the same name.

A mark is KIND:HASH. `services/components/origins.py` compares them.
"""

import ctypes
import hashlib
import os
import platform
import re
import struct
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ppl.api.component import MARK_PATTERN, MOST_MARKS
from ppl.cli import git
from ppl.formats.text import decode

# In a pulled copy, with the marks of the project that it came from. It is hidden, and so is not sent.
_PULLED_FILE = ".ppl-project"
# From <linux/stat.h> and <fcntl.h>.
_STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET, _AT_FDCWD = 0x800, 256, 80, -100


def marks_of(project: Path, file: Path) -> list[str]:
    """The file's own folder counts too, since the working directory can make that the project."""
    folders = dict.fromkeys([project, file.parent])
    own = [_mark(kind, fact) for folder in folders for kind, fact in _facts(folder)]
    return list(dict.fromkeys([*own, *_inherited(project)]))[:MOST_MARKS]


def inherit(pulled: Path, marks: Iterable[str]) -> None:
    lines = dict.fromkeys([*_inherited(pulled), *marks])
    heading = "# Tells ppl that this folder is a copy of a published project."
    (pulled / _PULLED_FILE).write_text("\n".join([heading, *lines, ""]), encoding="utf-8")


def _inherited(folder: Path) -> list[str]:
    file = folder / _PULLED_FILE
    words = decode(file.read_bytes()).split() if file.is_file() else []
    return [word for word in words if re.match(MARK_PATTERN, word)]


def _mark(kind: str, fact: str) -> str:
    return f"{kind}:{hashlib.sha256(os.fsencode(fact)).hexdigest()[:20]}"


def _facts(folder: Path) -> Iterator[tuple[str, str]]:
    yield "path", f"{platform.node()} {folder}"
    # A folder keeps its inode when it is moved. The time tells it from a later one with the same number.
    if created := _creation_time(folder):
        yield "inode", f"{folder.stat().st_ino} {created}"
    if place := git.place_of(folder):
        if place.first_commit:
            yield "history", f"{place.first_commit} {place.folder}"
        if os.path.isabs(remote := place.remote.removeprefix("file://")):
            yield "path", f"{platform.node()} {Path(remote.removesuffix('/.git'), place.folder).resolve()}"
        elif remote:
            yield "remote", f"{_repository_name(remote)} {place.folder}"


def _repository_name(url: str) -> str:
    """HOST/PATH, the same over HTTPS and SSH, and with no login."""
    address = re.sub(r"^(\w[\w+]*://)?([^/]*@)?([^/:]*)(:\d+/|[:/]+)", r"\3/", url.lower())
    return address.rstrip("/").removesuffix(".git")


def _creation_time(path: Path) -> int:
    """Zero where the system keeps none. On Linux, Python does not offer it."""
    if sys.platform != "linux":
        return int(getattr(path.stat(), "st_birthtime", 0) * 1e6)
    status, statx = ctypes.create_string_buffer(_STATX_SIZE), getattr(ctypes.CDLL(None), "statx", None)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds)
