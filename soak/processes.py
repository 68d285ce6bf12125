"""Sees every process that a run has started, however it was orphaned."""

import contextlib
import ctypes
import os
import re
from pathlib import Path

import psutil

from ppl.limits import KB

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    """The live ones. It reaps the dead, so call it only while no child's exit status is awaited."""
    alive = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
            if process.status() == psutil.STATUS_ZOMBIE:
                os.waitpid(process.pid, os.WNOHANG)
            else:
                alive.append(process)
    return alive


def kill_descendants() -> None:
    while alive := descendants():
        for process in alive:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def strays(expected: set[int]) -> str:
    """Names the descendants whose pids are not `expected`."""
    found = []
    for process in descendants():
        if process.pid not in expected:
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(" ".join(process.cmdline())[:200])
    return f"processes are left over: {found}" if found else ""


def peak_memory(pid: int) -> int:
    """The most bytes that it has had resident, or 0 once it has exited."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * KB
    return 0
