"""Measures what a worker uses."""

import os
import stat

from ppl.runtime.drivers.keeper.processes import descendants, names_in, read
from ppl.sandbox.mounts import SEGMENTS

# Noted on import, which is before a keeper mounts its own.
_MACHINE_SEGMENTS = os.stat(SEGMENTS).st_dev if os.path.exists(SEGMENTS) else None


def memory_under(keeper: int, exact_above: int = 0, unmapped: int = 0) -> int:
    """The bytes that a keeper's descendants hold, apart from pages that can be read back from disk.

    An amount up to `exact_above` may count a page once for each process that shares it. Counting it only
    once makes the kernel walk every page, which takes some milliseconds for each gigabyte.
    `unmapped` is from `unmapped_memory_under`, which is too slow to call many times a second.
    """
    pids = descendants(keeper)
    stored = _segments_size(keeper) + unmapped
    rough = [_resident(pid) for pid in pids]
    if len(pids) < 2 or _total(rough, stored) <= exact_above:
        return _total(rough, stored)
    return _total([_proportional(pid) for pid in pids], stored)


def unmapped_memory_under(keeper: int) -> int:
    """The bytes of its open memfds, and of its open files in the machine's /dev/shm."""
    with open(os.memfd_create("probe"), "rb") as probe:
        devices = (os.fstat(probe.fileno()).st_dev, _MACHINE_SEGMENTS)
    return sum(file.st_blocks * 512 for file in open_files_under(keeper) if file.st_dev in devices)


def threads_under(keeper: int) -> int:
    """Each takes a pid, as a process does."""
    return sum(len(names_in(f"/proc/{pid}/task")) for pid in descendants(keeper))


def folder_size(folder: str) -> int:
    """The room that it takes on disk. A file with several names counts once."""
    return sum({file.st_ino: file.st_blocks * 512 for file in files_in(folder)}.values())


def files_in(folder: str) -> list[os.stat_result]:
    """One for each name under it, those of folders too."""
    found, folders = [], [folder]
    while folders:
        parent = folders.pop()
        for name in names_in(parent):
            try:
                found.append(status := os.lstat(path := f"{parent}/{name}"))
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
    return found


def open_files_under(keeper: int) -> list[os.stat_result]:
    """The files that its descendants hold open, each once."""
    found = {}
    for pid in descendants(keeper):
        for descriptor in names_in(f"/proc/{pid}/fd"):
            try:
                status = os.stat(f"/proc/{pid}/fd/{descriptor}")
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                found[status.st_dev, status.st_ino] = status
    return list(found.values())


def _total(processes: list[tuple[int, int]], stored: int) -> int:
    # What is stored in /dev/shm is mostly the same pages as the shared memory that is mapped.
    return sum(own for own, _ in processes) + max(sum(shared for _, shared in processes), stored)


def _resident(pid: int) -> tuple[int, int]:
    """A process's own memory, and the shared memory that it has mapped."""
    sizes = _sizes(f"/proc/{pid}/status")
    # gVisor gives only the whole, which includes mapped files.
    return sizes.get(b"RssAnon", sizes.get(b"VmRSS", 0)) + sizes.get(b"VmSwap", 0), sizes.get(b"RssShmem", 0)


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
