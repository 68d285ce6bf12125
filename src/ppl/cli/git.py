"""What git knows of a folder: which commit it is at, and where in which repository it lies."""

import contextlib
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from ppl.api.component import Git

_PATIENCE_SECONDS = 10


def state_of(folder: Path) -> Git | None:
    """None outside a repository, before its first commit, or where git cannot be run."""
    try:
        status = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--", ".")
        # An ignored folder has no changes to report, and yet is in no commit.
        is_tracked = bool(_git(folder, "ls-files", "--", "."))
    except (OSError, subprocess.SubprocessError):
        return None
    commit = re.search(rb"^# branch.oid ([0-9a-f]+)$", status, re.MULTILINE)
    has_changes = any(not line.startswith(b"#") for line in status.splitlines())
    return Git(commit=commit[1].decode(), clean=is_tracked and not has_changes) if commit else None


class Place(NamedTuple):
    # From the repository's root.
    folder: str
    # Each is empty if the repository has none.
    remote: str
    first_commit: str


def place_of(folder: Path) -> Place | None:
    """None outside a repository, or where git cannot be run."""
    if (inside := _line(folder, "rev-parse", "--show-prefix")) is None:
        return None
    remote = _line(folder, "ls-remote", "--get-url")
    first_commit = _line(folder, "rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")
    return Place(inside, remote or "", first_commit or "")


def _line(folder: Path, *words: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return os.fsdecode(_git(folder, *words)).removesuffix("\n")
    return None


def _git(folder: Path, *words: str) -> bytes:
    # It writes nothing to the repository, and starts no file watcher that the repository names.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
    return subprocess.check_output(
        command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_PATIENCE_SECONDS
    )
