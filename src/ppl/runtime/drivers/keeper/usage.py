"""Measures what a worker uses."""

import os

from ppl.runtime.drivers.keeper.processes import descendants, read
from ppl.sandbox.mounts import SEGMENTS

# Noted on import, which is before a keeper mounts its own.
_MACHINE_SEGMENTS = os.stat(SEGMENTS).st_dev if os.path.exists(SEGMENTS) else None


def memory_under(keeper: int, exact_above: int = 0) -> int:
    """The bytes that a keeper's descendants hold, apart from pages that can be read back from disk.

    An amount up to `exact_above` may count a page once for each process that shares it. Counting it only
    once makes the kernel walk every page, which takes some milliseconds for each gigabyte.
    """
    pids = descendants(keeper)
    stored = _segments_size(keeper)
    rough = [_resident(pid) for pid in pids]
    if len(pids) < 2 or _total(rough, stored) <= exact_above:
        return _total(rough, stored)
    return _total([_proportional(pid) for pid in pids], stored)


def folder_size(folder: str) -> int:
    """The room that it takes on disk. A file with several names counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                status = os.lstat(f"{parent}/{name}")
            except OSError:
                continue
            sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _total(processes: list[tuple[int, int]], stored: int) -> int:
    # What is stored in /dev/shm is mostly the same pages as the shared memory that is mapped.
    return sum(own for own, _ in processes) + max(sum(shared for _, shared in processes), stored)


def _resident(pid: int) -> tuple[int, int]:
    """A process's own memory, and the shared memory that it has mapped."""
    sizes = _sizes(f"/proc/{pid}/status")
    return sizes.get(b"RssAnon", 0) + sizes.get(b"VmSwap", 0), sizes.get(b"RssShmem", 0)


def _proportional(pid: int) -> tuple[int, int]:
    sizes = _sizes(f"/proc/{pid}/smaps_rollup")
    if b"Pss_Anon" not in sizes:  # It has ended, or it hides its pages.
        return _resident(pid)
    return sizes[b"Pss_Anon"] + sizes[b"SwapPss"], sizes[b"Pss_Shmem"]


def _segments_size(keeper: int) -> int:
    """Zero unless the keeper has a /dev/shm of its own."""
    try:
        if os.stat(folder := f"/proc/{keeper}/root{SEGMENTS}").st_dev == _MACHINE_SEGMENTS:
            return 0
        space = os.statvfs(folder)
    except OSError:
        return 0
    return (space.f_blocks - space.f_bfree) * space.f_frsize


def _sizes(path: str) -> dict[bytes, int]:
    """The lines of the form `Name: 12 kB`, in bytes."""
    rows = (line.split() for line in read(path).splitlines() if line.endswith(b" kB"))
    return {row[0][:-1]: int(row[1]) * 1024 for row in rows if row[1].isdigit()}
