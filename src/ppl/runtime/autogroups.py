"""Lowers the weight of every session under its parent. Argument: a session to leave alone.

With autogroups the kernel shares the CPU among sessions first, and each new one starts at full weight
whatever its nice. This is a process in a session of its own, so that those which it lowers cannot starve it.
It ends when its standard input closes.
"""

import contextlib
import os
import select
import signal
import sys
import time
from pathlib import Path

from ppl.runtime.drivers.keeper.processes import descendants, read

_PAUSE_SECONDS = 0.05
# An ordinary account may lower only ten sessions a second. Past this many that wait, the rest are paused.
_MAY_RUN_WHILE_WAITING = 2


def main(parent: int, spared: set[int]) -> None:
    paused: set[int] = set()
    newest_pid, look_until, next_look = b"", 0.0, 0.0
    while not select.select([0], [], [], _PAUSE_SECONDS)[0]:
        now = time.monotonic()
        # A new session nearly always comes with a new process, so a quiet machine is looked at less often.
        if newest_pid != (newest_pid := read("/proc/loadavg").split()[-1]):
            look_until = now + 4 * _PAUSE_SECONDS
        if paused or now < look_until or now >= next_look:
            waiting = _lower([parent, *descendants(parent)], spared)
            paused = _pause_only({pid for pids in waiting[_MAY_RUN_WHILE_WAITING:] for pid in pids}, paused)
            next_look = now + (0 if waiting else 1)
    _pause_only(set(), paused)


def _lower(pids: list[int], spared: set[int]) -> list[list[int]]:
    """Gives the members of each session that has to wait for its turn, oldest first."""
    waiting: dict[int, list[int]] = {}
    for pid in pids:
        setting = f"/proc/{pid}/autogroup"
        with contextlib.suppress(OSError):
            if (session := os.getsid(pid)) not in spared and not read(setting).endswith(b" 19\n"):
                try:
                    Path(setting).write_text("19")
                except BlockingIOError:
                    waiting.setdefault(session, []).append(pid)
    return list(waiting.values())


def _pause_only(wanted: set[int], paused: set[int]) -> set[int]:
    for pid in wanted ^ paused:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP if pid in wanted else signal.SIGCONT)
    return wanted


if __name__ == "__main__":
    main(os.getppid(), {os.getsid(0), int(sys.argv[1])})
