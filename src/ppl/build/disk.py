"""The part of a disk that is kept for production, and how space is got back."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ppl import limits
from ppl.errors import PplError

_MOST_RESERVED_FILES = 100_000


class Headroom(NamedTuple):
    """How much of a resource is free, and how much of that drafts must leave."""

    free: int
    reserve: int

    @property
    def spare(self) -> int:
        return self.free - self.reserve


def space(folder: Path) -> Headroom:
    disk = os.statvfs(folder)
    size = disk.f_blocks * disk.f_frsize
    return Headroom(disk.f_bavail * disk.f_frsize, min(size // 10, limits.DISK_RESERVE.value))


def inodes(folder: Path) -> Headroom:
    """Both figures are 0 on a file system that makes inodes as it needs them."""
    disk = os.statvfs(folder)
    return Headroom(disk.f_favail, min(disk.f_files // 10, _MOST_RESERVED_FILES))


def is_short(folder: Path) -> bool:
    return min(space(folder).spare, inodes(folder).spare) < 0


def require_room(folder: Path, size: int, what: str) -> None:
    """Refuses `size` more bytes that would leave under half of the reserve. `what` starts the sentence.

    This is for what cannot be evicted later, such as an upload.
    """
    free, reserve = space(folder)
    if free - size < reserve // 2:
        raise PplError(
            "unavailable",
            f"{what} was refused, because the disk is full but for the space kept for production.",
            detail=f"{free / limits.MB:,.0f}Mi is free, and {reserve / 2 / limits.MB:,.0f}Mi must stay so.",
            suggestion="ppl docs get troubleshooting/server",
        )


def remove(path: Path) -> None:
    """Whatever component code made of it. It needs no free space."""
    if path.is_symlink() or not path.is_dir():
        with contextlib.suppress(OSError):
            path.unlink()
        return
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        # Its folders have lost their permissions, or lie too deep for Python.
        unlock = ["find", path, "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "700", "{}", ";"]
        for command in (unlock, ["rm", "-rf", path]):
            with contextlib.suppress(OSError):
                subprocess.run(command, capture_output=True)  # type: ignore[arg-type]


def empty(folder: Path) -> None:
    """The folder itself stays, since the sandboxes of running workers are tied to it."""
    with contextlib.suppress(OSError):
        folder.chmod(0o700)
        for path in list(folder.iterdir()):
            remove(path)


def trim_package_cache(cache: Path, limit: int) -> None:
    """Empty it if it is past `limit`. Environments have their own links to its files, and lose nothing."""
    if _unshared_bytes(cache) > limit:
        from uv import find_uv_bin

        # uv removes nothing while a build uses the cache. The next collection then tries again.
        command = [find_uv_bin(), "--no-config", "cache", "clean", "--cache-dir", str(cache)]
        subprocess.run(command, env={"UV_LOCK_TIMEOUT": "1"}, capture_output=True)


def _unshared_bytes(cache: Path) -> int:
    total = 0
    for folder, _, names in os.walk(cache):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(folder, name))
                total += status.st_size if status.st_nlink == 1 else 0
    return total
