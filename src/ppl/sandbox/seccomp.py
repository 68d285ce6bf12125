"""Refuses the calling process some system calls, for what Landlock cannot do. Standard library only.

A network namespace would also take the network away, but containers and some distributions allow none.
"""

import ctypes
import errno
import os
import struct
import sys

# By machine: its number in the kernel's audit scheme, and its column in the tables of calls.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_SOCKET, _SOCKETPAIR = (41, 198), (53, 199)
# The families of chmod, chown, utime, setxattr and removexattr, and file_setattr.
_CHANGING_METADATA = (
    (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452, 463, 466, 469),
    (5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 88, 452, 463, 466, 469),
)
# add_key, request_key, keyctl, shmget, semget, msgget and mq_open.
_STORING_IN_KERNEL = ((248, 249, 250, 29, 64, 68, 240), (217, 218, 219, 194, 190, 186, 180))
_IO_URING_SETUP, _FIRST_X32_CALL = 425, 0x40000000
_AF_UNIX, _AF_NETLINK, _NETLINK_ROUTE, _STREAM, _CLOSE_ON_EXEC = 1, 16, 0, 1, 0x80000

_SET_SECCOMP, _FILTER_MODE, _NO_NEW_PRIVS = 22, 2, 38
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _MACHINE, _ARGUMENTS = 0, 4, (16, 24, 32)
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000

# What to do, how many steps to skip if its test holds, how many if it does not, and a value.
_Step = tuple[int, int, int, int]


def obstacle() -> str:
    """Why this machine cannot filter a process's calls, or nothing if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    if (machine := os.uname().machine) not in _MACHINES:
        return f"ppl has no seccomp filter for {machine}"
    # A kernel that has filters gets as far as finding that none was given.
    if _prctl(_SET_SECCOMP, _FILTER_MODE, 0) != errno.EFAULT:
        return "the kernel offers no seccomp filters"
    return ""


def cut_off_network() -> None:
    """From now on, neither this thread nor anything that it starts can make a network socket."""
    socket = _SOCKET[_column()]
    _install(
        _rule(socket, _ALLOW, _AF_UNIX),
        # Programs list the interfaces this way, and some abort if they cannot.
        _rule(socket, _ALLOW, _AF_NETLINK, None, _NETLINK_ROUTE),
        _rule(socket, _FAIL | errno.ENETUNREACH),
    )


def forbid_traces(*, unix_sockets_are_confined: bool) -> None:
    """Closes the places besides files in which a process could leave data for another."""
    column = _column()
    # These seem to succeed, since copying a file makes such calls and would fail otherwise.
    rules = [_rule(call, _FAIL | 0) for call in _CHANGING_METADATA[column]]
    rules += [_rule(call, _FAIL | errno.ENOSYS) for call in _STORING_IN_KERNEL[column]]
    if not unix_sockets_are_confined:
        rules += [
            _rule(_SOCKET[column], _FAIL | errno.EACCES, _AF_UNIX),
            # One of a pair of datagram sockets can still send to any address.
            _rule(_SOCKETPAIR[column], _ALLOW, _AF_UNIX, _STREAM),
            _rule(_SOCKETPAIR[column], _ALLOW, _AF_UNIX, _STREAM | _CLOSE_ON_EXEC),
            _rule(_SOCKETPAIR[column], _FAIL | errno.EACCES),
        ]
    _install(*rules)


def _column() -> int:
    return _MACHINES[os.uname().machine][1]


def _rule(call: int, outcome: int, *arguments: int | None) -> list[_Step]:
    """Gives `outcome` to a call whose first arguments are these. None stands for any value."""
    steps = [(_RETURN, 0, 0, outcome)]
    for place, value in reversed([(_CALL, call), *zip(_ARGUMENTS, arguments, strict=False)]):
        if value is not None:
            steps = [(_LOAD, 0, 0, place), (_IF_EQUAL, 0, len(steps), value), *steps]
    return steps


def _install(*rules: list[_Step]) -> None:
    """The first rule that fits a call decides. With none, the call is allowed."""
    unknown = _FAIL | errno.ENOSYS
    steps = [
        # Another machine's numbering, and io_uring, would each be a way round the rules.
        (_LOAD, 0, 0, _MACHINE),
        (_IF_EQUAL, 0, 2, _MACHINES[os.uname().machine][0]),
        (_LOAD, 0, 0, _CALL),
        (_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL),
        (_RETURN, 0, 0, unknown),
        *_rule(_IO_URING_SETUP, unknown),
        *(step for rule in rules for step in rule),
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
