"""How much memory a worker and its descendants use, apart from pages that can be read back from disk."""

import os

from .processes import descendants, mapped_file, open_files, read

SEGMENTS = "/dev/shm"


class Usage:
    """One look at the processes under a keeper."""

    def __init__(self, keeper: int, *, has_own_segments: bool, segments: list[os.stat_result]) -> None:
        """Unless the keeper has its own /dev/shm, `segments` are the worker's files in the common one."""
        self.pids = descendants(keeper)
        self._statuses = [_sizes(f"/proc/{pid}/status") for pid in self.pids]
        self._own_device, self._stored = _volume(keeper) if has_own_segments else (None, 0)
        # A file in memory takes room whether or not it is mapped.
        files = [*segments, *(file for pid in self.pids for file in open_files(pid, ("/memfd:",)))]
        self._files = {(file.st_dev, file.st_ino): file.st_blocks * 512 for file in files}
        self._stored += sum(self._files.values())

    def at_most(self) -> int:
        """Quick, but counts a shared page once for each process that has it."""
        return self._stored + sum(map(_resident, self._statuses))

    def exactly(self) -> int:
        """Slow, since the kernel walks every page: some milliseconds for each gigabyte."""
        total = self._stored
        for pid, status in zip(self.pids, self._statuses, strict=True):
            shares = _sizes(f"/proc/{pid}/smaps_rollup")
            if b"Pss_Anon" in shares:
                total += shares[b"Pss_Anon"] + shares[b"SwapPss"]
                total += shares[b"Pss_Shmem"] and max(shares[b"Pss_Shmem"] - self._mapped_and_stored(pid), 0)
            elif status:
                # It has ended since, which reading again shows, or it hides its pages.
                total += _resident(_sizes(f"/proc/{pid}/status"))
        return total

    def _mapped_and_stored(self, pid: int) -> int:
        total, is_stored = 0, False
        for line in read(f"/proc/{pid}/smaps").splitlines():
            if not line[:1].isupper():
                file = mapped_file(line)
                is_stored = file[0] == self._own_device or file in self._files
            elif is_stored and line.startswith(b"Pss:"):
                total += int(line.split()[1]) * 1024
        return total


def _volume(keeper: int) -> tuple[int | None, int]:
    """The device of a keeper's own /dev/shm, and the bytes in it."""
    try:
        space = os.statvfs(folder := f"/proc/{keeper}/root{SEGMENTS}")
        return os.stat(folder).st_dev, (space.f_blocks - space.f_bfree) * space.f_frsize
    except OSError:
        return None, 0


def _resident(status: dict[bytes, int]) -> int:
    return sum(status.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))


def _sizes(path: str) -> dict[bytes, int]:
    """The lines of the form `Name: 12 kB`, in bytes."""
    rows = (line.split() for line in read(path).splitlines() if line.endswith(b" kB"))
    return {row[0][:-1]: int(row[1]) * 1024 for row in rows if row[1].isdigit()}
