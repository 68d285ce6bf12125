"""Runs its arguments as a command, and then ends all that the command started. Standard library only.

It also does so when its standard input closes, which happens even if the server is killed.
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading

_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans, those that called setsid too, become children of this process instead of init's.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        # If memory runs out, the kernel ends a build before any protected worker.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    ignored = [signal.SIGPIPE, signal.SIGXFSZ]
    step = os.posix_spawnp(
        command[0], command, os.environ, file_actions=no_input, setpgroup=0, setsigdef=ignored
    )
    threading.Thread(target=_end_at_hang_up, args=(step,), daemon=True).start()
    while (ended := os.wait())[0] != step:
        pass
    _kill(-step)
    with contextlib.suppress(FileNotFoundError):  # Only Linux has this list.
        while orphans := _children():
            for pid in orphans:
                _kill(pid)
            os.wait()
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else 128 - status)


def _end_at_hang_up(step: int) -> None:
    os.read(0, 1)
    _kill(step)


def _children() -> list[int]:
    with open(f"/proc/self/task/{os.getpid()}/children") as listed:
        return [int(pid) for pid in listed.read().split()]


def _kill(target: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(target, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
