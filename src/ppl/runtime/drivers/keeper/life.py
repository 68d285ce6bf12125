"""A worker's life under its keeper. Neither the worker nor any descendant outlives the lifeline.

The lifeline is a socket to the supervisor, so it closes when the supervisor dies, however that happens.

    supervisor -> keeper    MEMORY CACHE                the limits, first and at each change
    keeper -> supervisor    PID                         first
                            STATUS [KIND USED LIMIT]    last; the rest if the worker passed a limit

The keeper stays outside the sandbox, where the worker cannot signal it.
"""

import ctypes
import os
import resource
import select
import signal
import sys
import threading
import time

from ppl.runtime.drivers.keeper import output, processes
from ppl.runtime.drivers.keeper.orders import Orders
from ppl.runtime.drivers.keeper.quotas import Quotas
from ppl.sandbox import mounts
from ppl.sandbox.confinement import Confinement, cut_off_network

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_SECONDS_BETWEEN_SIGNALS = 0.5
_TIDYING_SECONDS = 0.25
_LAST_OUTPUT_SECONDS = 2
# A socket's path holds 107 bytes, and programs add up to 45 of their own to TMPDIR.
_LONGEST_TMPDIR = 60


def keep(orders: Orders, lifeline: int, handed_on: list[str]) -> None:
    """`handed_on` are the numbers of the worker's shared memory and channel, which end its arguments."""
    # Orphans, those that called setsid too, become children of this process instead of init's.
    _prctl(_SET_CHILD_SUBREAPER, 1)
    os.set_inheritable(lifeline, False)
    signals = _signals_as_pipe()
    view = mounts.enter(orders.scratch, orders.read + orders.write) if orders.is_confined else None
    confinement = _confinement(orders, view) if orders.is_confined else None
    quotas = Quotas(orders.cache)
    quotas.hear(os.read(lifeline, 4096))
    quotas.make_ceiling()
    printed, printing = os.pipe()

    if (worker := os.fork()) == 0:
        _say(lifeline, os.getpid())
        quotas.enter_ceiling()
        _become_worker(orders, confinement, printing, handed_on)
    os.close(printing)
    os.close(int(handed_on[-1]))
    if confinement:
        report = (lambda _: None) if orders.is_throwaway else output.reporter(orders.output_rate)
        confinement.start_broker(report)

    relay = threading.Thread(target=output.relay, args=(printed, orders.output_rate), daemon=True)
    relay.start()
    quotas.watch(end=lambda: _signal(worker, signal.SIGKILL))
    if view:
        threading.Thread(target=view.follow_replaced_files, daemon=True).start()

    status = _wait(worker, lifeline, signals, quotas)
    if not view:
        _let_descendants_tidy()
    _signal(-worker, signal.SIGKILL)
    _end_descendants()
    passed = quotas.finish()
    relay.join(_LAST_OUTPUT_SECONDS)
    _say(lifeline, status, *passed)
    os._exit(0)


def _confinement(orders: Orders, view: mounts.View | None) -> Confinement:
    read, write, segments = orders.read, orders.write, ""
    if view:
        read, write = read + view.readable, write + view.writable
    elif orders.is_throwaway:
        # The machine's own /dev/shm outlasts the worker.
        os.mkdir(segments := f"{orders.scratch}/segments")
    else:
        write = [*write, mounts.SEGMENTS]
    return Confinement(
        read, write, network=orders.network, is_throwaway=orders.is_throwaway, segments=segments
    )


def _become_worker(
    orders: Orders, confinement: Confinement | None, printing: int, handed_on: list[str]
) -> None:
    os.setpgid(0, 0)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if orders.is_throwaway:
        printing = os.open(os.devnull, os.O_WRONLY)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(printing, 1)
    os.dup2(printing, 2)
    _shorten_tmpdir()
    if not orders.network:
        cut_off_network()
    if confinement:
        confinement.enter()
    os.execv(orders.command[0], orders.command + handed_on)


def _shorten_tmpdir() -> None:
    if len(folder := os.environb[b"TMPDIR"]) > _LONGEST_TMPDIR and sys.platform == "linux":
        descriptor = os.open(folder, os.O_PATH)
        os.set_inheritable(descriptor, True)
        os.environ["TMPDIR"] = f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}"


def _wait(worker: int, lifeline: int, signals: int, quotas: Quotas) -> int:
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
        must_stop = signals in ready and signal.SIGTERM in os.read(signals, 4096)
        if lifeline in ready:
            quotas.hear(heard := _receive(lifeline))
            must_stop |= not heard
        if deadline is None and must_stop:
            events.unregister(lifeline)
            deadline = time.monotonic() + _SECONDS_BETWEEN_SIGNALS
        elif deadline is not None and time.monotonic() >= deadline:
            os.kill(worker, escalation.pop() if escalation else signal.SIGKILL)
            deadline = time.monotonic() + _SECONDS_BETWEEN_SIGNALS


def _let_descendants_tidy() -> None:
    """Python's resource tracker ignores SIGTERM, and removes the others' segments once they are gone."""
    for pid in processes.descendants(os.getpid()):
        _signal(pid, signal.SIGTERM)
    deadline = time.monotonic() + _TIDYING_SECONDS
    while _has_children() and time.monotonic() < deadline:
        time.sleep(0.002)


def _end_descendants() -> None:
    while _has_children():
        for pid in processes.children(os.getpid()):
            _signal(pid, signal.SIGKILL)
        time.sleep(0.002)


def _has_children() -> bool:
    """Reaps those that have ended."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _signals_as_pipe() -> int:
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return signals


def _signal(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except OSError:
        return


def _receive(lifeline: int) -> bytes:
    try:
        return os.read(lifeline, 4096)
    except OSError:
        return b""


def _say(lifeline: int, *words: object) -> None:
    try:
        os.write(lifeline, " ".join(map(str, words)).encode() + b"\n")
    except OSError:
        return


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
