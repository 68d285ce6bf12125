"""Runs one step of a build as a process: logged as it goes, bounded in time, and leaving no children."""

import collections
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ppl.build.node import build_pid_file
from ppl.errors import PplError
from ppl.limits import BUILD_TIME, KB
from ppl.progress import Progress

_KEPT_LINES, _LONGEST_LINE = 60, 2 * KB
_REAPER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]


def run_logged(
    command: Sequence[str | Path], folder: Path, variables: dict[str, str], progress: Progress
) -> subprocess.CompletedProcess[str]:
    """The result's `stdout` is the end of what the command wrote to either stream."""
    tail: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
    pid_file = build_pid_file()
    try:
        # Leaving this block closes the reaper's input, and waits until it has ended the step.
        with subprocess.Popen(
            [*_REAPER, *command],
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            pid_file.begin(process.pid)
            for line in _lines(process):
                tail.append(line.decode(errors="replace").rstrip())
                progress("build", tail[-1])
    except TimeoutError:
        raise PplError(
            "build_failed",
            f"A step of the build did not end within {BUILD_TIME.value:,} seconds.",
            detail="\n".join(tail),
            suggestion=f"Pin versions that have wheels, or raise {BUILD_TIME.variable} on the server.",
        ) from None
    finally:
        eviction = pid_file.remove()
    if eviction:
        raise PplError(
            "build_failed",
            f"The build {eviction}.",
            detail="\n".join(tail),
            suggestion="ppl docs get concepts/runtimes",
        )
    return subprocess.CompletedProcess(command, process.returncode, "\n".join(tail).strip())


def _lines(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """What the process writes, until it has exited."""
    assert process.stdout
    deadline = time.monotonic() + BUILD_TIME.value
    output = select.poll()
    output.register(process.stdout, select.POLLIN)
    pending = b""
    while True:
        if time.monotonic() > deadline:
            raise TimeoutError
        if not output.poll(200):
            if process.poll() is not None:  # A child of its own still holds the pipe.
                break
        elif chunk := os.read(process.stdout.fileno(), 64 * KB):
            *lines, pending = (line[:_LONGEST_LINE] for line in (pending + chunk).split(b"\n"))
            yield from lines
        else:
            break
    if pending:
        yield pending
    try:
        process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
