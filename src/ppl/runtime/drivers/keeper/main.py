"""The parent of one worker. It sees to it that neither the worker nor any descendant outlives the lifeline.

The lifeline is a socket to the supervisor, so it closes when the supervisor dies, however that happens. The
keeper writes two lines to it: the worker's pid, and at the end its exit status. It stays outside the sandbox,
where the worker cannot signal it, and is run by path with few imports.

Arguments: LIFELINE CHANNEL LANDLOCK_FOLDER READ... -- WRITE... -- COMMAND...
"""

import ctypes
import os
import select
import signal
import sys
import time

_GRACE = 1.0
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def main(lifeline: int, channel: int, arguments: list[str]) -> None:
    # Orphans, those that called setsid too, become children of this process instead of init's.
    _prctl(_SET_CHILD_SUBREAPER, 1)
    os.set_inheritable(lifeline, False)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    if (worker := os.fork()) == 0:
        _say(lifeline, os.getpid())
        _become_worker(arguments)
    os.close(channel)

    status = _watch(worker, lifeline, signals)
    _signal_group(worker, signal.SIGKILL)
    _end_descendants()
    _say(lifeline, status)
    os._exit(0)


def _become_worker(arguments: list[str]) -> None:
    os.setpgid(0, 0)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    first = arguments.index("--")
    second = arguments.index("--", first + 1)
    if landlock_folder := arguments[0]:
        sys.path.append(landlock_folder)
        __import__("landlock").confine(arguments[1:first], arguments[first + 1 : second])
    os.execv(arguments[second + 1], arguments[second + 1 :])


def _watch(worker: int, lifeline: int, signals: int) -> int:
    """Wait for the worker's exit status. Once told to stop, give it time, then SIGTERM, then SIGKILL."""
    events = select.poll()
    events.register(lifeline, select.POLLIN)
    events.register(signals, select.POLLIN)
    escalation = [signal.SIGKILL, signal.SIGTERM]
    deadline = None
    while True:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == worker:
                return os.waitstatus_to_exitcode(reaped[1])
        ready = dict(events.poll(None if deadline is None else max(deadline - time.monotonic(), 0) * 1000))
        terminated = signals in ready and signal.SIGTERM in os.read(signals, 4096)
        if deadline is None and (terminated or lifeline in ready):
            events.unregister(lifeline)
            deadline = time.monotonic() + _GRACE / 2
        elif deadline is not None and time.monotonic() >= deadline:
            os.kill(worker, escalation.pop() if escalation else signal.SIGKILL)
            deadline = time.monotonic() + _GRACE / 2


def _end_descendants() -> None:
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for child in _children():
            os.kill(child, signal.SIGKILL)
        time.sleep(0.002)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def _signal_group(group: int, number: int) -> None:
    try:
        os.killpg(group, number)
    except OSError:
        return


def _say(lifeline: int, number: int) -> None:
    try:
        os.write(lifeline, b"%d\n" % number)
    except OSError:
        return


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
