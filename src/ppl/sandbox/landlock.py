"""Confines the calling process with Landlock. Standard library only: workers load this file by its path."""

import ctypes
import os
import stat
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVS = 1, 1, 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _CONNECT_SOCKET = 1 << 13, 1 << 14, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT_SOCKET
# Device ioctls and the network are left out, so they stay allowed.
_RIGHTS_SINCE = {1: (1 << 13) - 1, 2: _REFER, 3: _TRUNCATE, 9: _CONNECT_SOCKET}

# The first version that keeps signals and abstract sockets inside the sandbox.
SCOPED_ABI = 6
_SCOPES = 0b11
# The first that also covers connecting to a socket file.
SOCKETS_ABI = 9

_DEVICES = {"null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "dxg", "accel", "infiniband"}

_libc = ctypes.CDLL(None, use_errno=True)


def abi() -> int:
    """The kernel's Landlock version, or 0 where it has none."""
    return max(_syscall(_CREATE_RULESET, None, 0, _ASK_VERSION), 0) if sys.platform == "linux" else 0


def confine(read: list[str], write: list[str]) -> None:
    """Limit this thread, and all that it starts, to the given paths. Paths that do not exist are skipped."""
    version = abi()
    if not version:
        return
    handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if version >= since)
    attributes = (ctypes.c_uint64 * 3)(handled, 0, _SCOPES if version >= SCOPED_ABI else 0)
    ruleset = _checked(_syscall(_CREATE_RULESET, attributes, ctypes.sizeof(attributes), 0))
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
    _drop_capabilities()


def _writable_proc() -> str:
    """CUDA does not start unless it can name its threads through /proc, and /proc/self covers no child.

    Root could change the kernel's settings there, so it gets all of /proc only where those are read-only.
    """
    if os.geteuid() or (os.path.exists("/dev/nvidiactl") and os.statvfs("/proc/sys").f_flag & os.ST_RDONLY):
        return "/proc"
    return "/proc/self"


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


def _drop_capabilities() -> None:
    """Root's capabilities lead round Landlock (kernel modules, /proc/kcore). Only file access is kept."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    held = (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, held))
    if any(held):
        dac_override = held[1] & 0b10
        _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(dac_override, dac_override)))


def _syscall(*arguments: object) -> int:
    return int(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    # READ... -- WRITE... -- COMMAND...
    first = sys.argv.index("--")
    second = sys.argv.index("--", first + 1)
    confine(sys.argv[1:first], sys.argv[first + 1 : second])
    os.execvp(sys.argv[second + 1], sys.argv[second + 1 :])
