"""Filters the calling thread's system calls, for what Landlock cannot do. Standard library only."""

import ctypes
import errno
import os
import struct
import sys
import threading
from functools import cache

from ppl.sandbox import syscalls

# What becomes of a call. FAIL takes an error number in its low bits, and ASK stops the call for the broker.
ALLOW, ASK, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
NEW_LISTENER = 8
# A signal does not interrupt a call that the broker has taken up. This flag came in Linux 5.19.
WAIT_KILLABLE = 32
# Before Linux 5.16, a filter without this flag turns on costly Spectre mitigations.
_KEEP_SPECULATION = 4

_NO_NEW_PRIVS, _SET_FILTER = 38, 1
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _MACHINE, _FIRST_ARGUMENT = 0, 4, 16
_FIRST_X32_CALL = 0x40000000

# Each step has what to do, how many steps to skip if its test holds, how many if it does not, and a value.
Rule = list[tuple[int, int, int, int]]

_libc = ctypes.CDLL(None, use_errno=True)


def obstacle() -> str:
    """Why this machine cannot filter a process's calls, or nothing if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    if not syscalls.ARCHITECTURE:
        return f"ppl has no seccomp filter for {os.uname().machine}"
    # A kernel that has filters gets as far as finding that none was given.
    if _set_filter(0, None) < 0 and ctypes.get_errno() != errno.EFAULT:
        return "the kernel offers no seccomp filters"
    return ""


@cache
def can_ask() -> bool:
    """Whether a broker could be handed this process's calls, and read the memory that they point to.

    A process can have only one broker, and WSL's mirrored networking brings its own.
    """
    if obstacle() or os.readlink("/proc/self") != str(os.getpid()):
        return False
    if os.path.exists(yama := "/proc/sys/kernel/yama/ptrace_scope"):
        with open(yama, "rb") as scope:
            if int(scope.read()) > 1:
                return False
    listeners = []
    # A filter cannot be removed, but it ends with its thread.
    trial = threading.Thread(target=lambda: listeners.append(_install([], NEW_LISTENER)))
    trial.start()
    trial.join()
    if listeners[0] >= 0:
        os.close(listeners[0])
    return listeners[0] >= 0


def rule(calls: str, outcome: int, **arguments: int | tuple[int, int]) -> Rule:
    """Gives `outcome` to each of the calls, if its arguments have these values. A pair is (mask, value).

    rule("socket socketpair", FAIL | errno.EACCES, family=AF_UNIX)
    """
    steps = []
    for call in calls.split():
        places = {name: _FIRST_ARGUMENT + 8 * at for at, name in enumerate(syscalls.ARGUMENTS[call])}
        if call not in syscalls.NUMBERS:
            continue
        own = [(_RETURN, 0, 0, outcome)]
        for name, wanted in arguments.items():
            mask, value = wanted if isinstance(wanted, tuple) else (0xFFFFFFFF, wanted)
            own = [(_LOAD, 0, 0, places[name]), (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(own), value), *own]
        steps += [(_LOAD, 0, 0, _CALL), (_IF_EQUAL, 0, len(own), syscalls.NUMBERS[call]), *own]
    return steps


def install(rules: list[Rule], *, listens: bool = False) -> int:
    """The first rule that fits a call decides, and with none it is allowed. Gives the listener, if any."""
    unknown = FAIL | errno.ENOSYS
    # Another machine's numbering, and io_uring, would each be a way round the rules.
    steps = [
        (_LOAD, 0, 0, _MACHINE),
        (_IF_EQUAL, 0, 2, syscalls.ARCHITECTURE),
        (_LOAD, 0, 0, _CALL),
        (_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL),
        (_RETURN, 0, 0, unknown),
        *rule("io_uring_setup", unknown),
        *(step for each in rules for step in each),
    ]
    needed, wanted = (NEW_LISTENER, WAIT_KILLABLE) if listens else (0, 0)
    for optional in wanted | _KEEP_SPECULATION, _KEEP_SPECULATION, 0:
        if (listener := _install(steps, needed | optional)) >= 0:
            return listener
    raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def _install(steps: Rule, flags: int) -> int:
    steps = [*steps, (_RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return _set_filter(flags, struct.pack("HP", len(steps), ctypes.addressof(code)))


def _set_filter(flags: int, program: bytes | None) -> int:
    return int(_libc.syscall(*map(ctypes.c_long, (syscalls.NUMBERS["seccomp"], _SET_FILTER, flags)), program))
