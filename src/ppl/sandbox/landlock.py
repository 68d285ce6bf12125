"""Confines the calling process with Landlock. Standard library only."""

import ctypes
import os
import stat
import sys
from functools import cache

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH, _NO_NEW_PRIVS = 1, 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _CONNECT_SOCKET = 1 << 13, 1 << 14, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT_SOCKET

# The rights and the scopes that each feature takes. Device ioctls and the network stay allowed.
_FEATURES = {
    "files": ((1 << 13) - 1, 0),  # ABI 1
    "moves": (_REFER, 0),  # ABI 2. Without it, no file can be renamed or linked into another folder.
    "truncation": (_TRUNCATE, 0),  # ABI 3
    "abstract sockets": (0, 1),  # ABI 6
    "signals": (0, 2),  # ABI 6
    "socket files": (_CONNECT_SOCKET, 0),  # ABI 9
}

_DEVICES = {"null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "dxg", "accel", "infiniband"}

_libc = ctypes.CDLL(None, use_errno=True)


@cache
def features() -> frozenset[str]:
    """What this kernel's Landlock can confine. Each is tried, since vendors' kernels misreport their ABI."""
    found = set()
    for name, (rights, scopes) in _FEATURES.items():
        if sys.platform == "linux" and (ruleset := _create_ruleset(rights, scopes)) >= 0:
            os.close(ruleset)
            found.add(name)
    return frozenset(found)


def confine(read: list[str], write: list[str]) -> None:
    """Limit this thread, and all that it starts, to the given paths. Paths that do not exist are skipped."""
    handled = sum(_FEATURES[name][0] for name in features())
    ruleset = _checked(_create_ruleset(handled, sum(_FEATURES[name][1] for name in features())))
    devices = [f"/dev/{name}" for name in os.listdir("/dev") if name in _DEVICES or name.startswith("nvidia")]
    try:
        for path in read:
            _allow(ruleset, path, _READ)
        for path in write + devices:
            _allow(ruleset, path, handled & ~_MAKE_DEVICES)
        _allow(ruleset, _writable_proc(), handled & (_WRITE_FILE | _TRUNCATE))
        _checked(_libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        _checked(_syscall(_RESTRICT_SELF, ruleset, 0))
    finally:
        os.close(ruleset)
    drop_capabilities()


def drop_capabilities() -> None:
    """Root's capabilities lead round Landlock (kernel modules, /proc/kcore). The thread keeps file access."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    held = (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, held))
    if any(held):
        dac_override = held[1] & 0b10
        _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(dac_override, dac_override)))


def has_cuda() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


def _writable_proc() -> str:
    """CUDA does not start unless it can name its threads through /proc, and /proc/self covers no child.

    All of /proc includes other processes' OOM scores, so it is given only beside a GPU. Root could also
    change the kernel's settings there, so for root those must be read-only.
    """
    if has_cuda() and (os.geteuid() or os.statvfs("/proc/sys").f_flag & os.ST_RDONLY):
        return "/proc"
    return "/proc/self"


def _create_ruleset(rights: int, scopes: int) -> int:
    attributes = (ctypes.c_uint64 * 3)(rights, 0, scopes)
    return _syscall(_CREATE_RULESET, attributes, ctypes.sizeof(attributes), 0)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_CLOEXEC)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _FILE_RIGHTS
        rule = rights.to_bytes(8, sys.byteorder) + descriptor.to_bytes(4, sys.byteorder)
        _checked(_syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
    finally:
        os.close(descriptor)


def _syscall(*arguments: object) -> int:
    return int(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
