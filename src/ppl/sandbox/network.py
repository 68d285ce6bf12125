"""Takes the network from the calling process, with a seccomp filter. Standard library only.

A network namespace would do as well, but containers and some distributions do not let a process make one.
"""

import ctypes
import errno
import os
import struct
import sys

# By machine: its number in the kernel's audit scheme, and the number of its `socket` call.
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_IO_URING_SETUP, _FIRST_X32_CALL = 425, 0x40000000
# Neither leaves the machine. Programs list the interfaces over netlink, and some abort if they cannot.
_AF_UNIX, _AF_NETLINK = 1, 16

_SET_SECCOMP, _FILTER_MODE, _NO_NEW_PRIVS = 22, 2, 38
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _MACHINE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def obstacle() -> str:
    """Why this machine cannot cut a process off, or nothing if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    if (machine := os.uname().machine) not in _MACHINES:
        return f"ppl has no seccomp filter for {machine}"
    # A kernel that has filters gets as far as finding that none was given.
    if _prctl(_SET_SECCOMP, _FILTER_MODE, 0) != errno.EFAULT:
        return "the kernel offers no seccomp filters"
    return ""


def cut_off() -> None:
    """From now on, neither this thread nor anything that it starts can make a network socket."""
    machine, socket_call = _MACHINES[os.uname().machine]
    unknown_call = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    # Each is: what to do, how many steps to skip if the test holds, how many if it does not, and a value.
    steps = [
        (_LOAD, 0, 0, _MACHINE),
        (_IF_EQUAL, 1, 0, machine),
        unknown_call,
        (_LOAD, 0, 0, _CALL),
        # Both are other ways to make a socket.
        (_IF_AT_LEAST, 1, 0, _FIRST_X32_CALL),
        (_IF_EQUAL, 0, 1, _IO_URING_SETUP),
        unknown_call,
        (_IF_EQUAL, 0, 4, socket_call),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_EQUAL, 2, 0, _AF_UNIX),
        (_IF_EQUAL, 1, 0, _AF_NETLINK),
        (_RETURN, 0, 0, _FAIL | errno.ENETUNREACH),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    if error := _prctl(_NO_NEW_PRIVS, 1, 0) or _prctl(_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(program)):
        raise OSError(error, f"seccomp: {os.strerror(error)}")


def _prctl(option: int, first: int, second: int) -> int:
    """The error number, or 0."""
    failed = ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0)))
    return ctypes.get_errno() if failed else 0
