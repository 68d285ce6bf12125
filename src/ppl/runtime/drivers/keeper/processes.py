"""Reads /proc. A process can end at any moment, so one that is gone reads as empty."""

import os


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name: the state, the parent, and so on."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split() or [b"Z", b"0"]


def has_ended(pid: int) -> bool:
    return _stat(pid)[0] == b"Z"


def parent(pid: int) -> int:
    return int(_stat(pid)[1])


def children(of: int) -> list[int]:
    threads = f"/proc/{of}/task"
    if os.path.exists("/proc/thread-self/children"):
        return [int(pid) for each in names_in(threads) for pid in read(f"{threads}/{each}/children").split()]
    # This kernel was built without those lists, so every process is asked for its parent.
    everyone = map(int, filter(str.isdigit, names_in("/proc")))
    return [pid for pid in everyone if parent(pid) == of]


def descendants(ancestor: int) -> list[int]:
    found = children(ancestor)
    for pid in found:
        found += children(pid)
    return found
