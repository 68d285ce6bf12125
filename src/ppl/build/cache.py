"""Keeps the cache of downloaded packages from growing for ever."""

import contextlib
import os
import subprocess
from pathlib import Path


def trim_cache(cache: Path, limit: int) -> None:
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
