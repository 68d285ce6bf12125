"""Answers the system calls that confined code may make only on its own files and processes.

Seccomp cannot read a path, so it stops these calls and asks the broker, a thread of the confined process's
parent. The caller could change a path after the broker has checked it. So the broker opens the file, checks
where that is, and makes the call itself. It lets the kernel continue a call only if Landlock will check it,
or if all that it checked is in registers. Standard library only.
"""

import _socket
import ctypes
import errno
import os
import select
import struct
from collections import deque
from contextlib import suppress

from ppl.sandbox import landlock, mounts, syscalls
from ppl.sandbox.mounts import SEGMENTS
from ppl.sandbox.notification import AT_FDCWD, CONTINUE, Notification, error

# Only code with a list of hosts needs one, and `typing` would slow every keeper's start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ppl.sandbox.firewall import Firewall

METADATA = """
    chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat utimensat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""
RENAMES, LINKS = "rename renameat renameat2", "link linkat"
OPENS, UNLINKS = "open openat", "unlink unlinkat"

_NO_FOLLOW, _FOLLOW, _EMPTY_PATH = 0x100, 0x400, 0x1000
_LONGEST_ATTRIBUTE = 65536
_CONNECTING_SECONDS = 10

_libc = ctypes.CDLL(None, use_errno=True)


class Broker:
    def __init__(self, folders: list[str], segments: str, firewall: "Firewall | None") -> None:
        """`folders` are the confined code's own. `segments`, if given, is one that stands in for /dev/shm."""
        self._folders = []
        for folder in filter(os.path.isdir, folders):
            self._folders.append(_place(descriptor := os.open(folder, os.O_PATH)))
            os.close(descriptor)
        self._segments = os.fsencode(segments)
        self._firewall = firewall
        self._recent_moves: deque[tuple[int, bytes, bytes, int]] = deque(maxlen=64)

    def serve(self, listener: int) -> None:
        """Returns when no confined process is left."""
        # So that a call made here can do no more than the caller's own could.
        landlock.drop_capabilities()
        events = select.poll()
        events.register(listener, select.POLLIN)
        while events.poll()[0][1] != select.POLLHUP:
            # The caller may stop waiting at any moment.
            with suppress(OSError):
                call = Notification(listener)
                try:
                    if self._firewall and call.name == "connect" and self._firewall.takes(call):
                        continue
                    result = self._decide(call)
                except OSError as refusal:
                    result = -(refusal.errno or errno.EINVAL)
                call.answer(result)

    def _decide(self, call: Notification) -> int | None:
        if "pid" in call.registers:
            _require_inside(call)
            return CONTINUE
        if "new_path" in call.registers:
            return self._move(call)
        if call.name in ("socket", "listen") and self._firewall:
            return self._firewall.make_socket(call) if call.name == "socket" else self._firewall.listen(call)
        if call.name == "connect":
            return self._connect(call)
        if call.name in f"{OPENS} {UNLINKS}".split():
            return self._use_segment(call)
        return self._change(call)

    def _change(self, call: Notification) -> int:
        """Changes a file's metadata or its length."""
        folder, flags = call.integer("folder", AT_FDCWD), call.integer("at_flags")
        path = b""
        if call.registers.get("path") or folder == AT_FDCWD:
            path = self._redirected(call.text("path")) if "path" in call.registers else b""
            if not path and not flags & _EMPTY_PATH:
                raise error(errno.ENOENT)
        # lchown and its like act on a symbolic link itself.
        follow = not (flags & _NO_FOLLOW or call.name.startswith("l"))
        file = self._own(call.find(folder, path, follow=follow))
        if "mode" in call.registers:
            os.chmod(file, call.integer("mode"))
        elif "user" in call.registers:
            _checked(_libc.chown(file, call.integer("user"), call.integer("group")))
        elif "times" in call.registers:
            times = call.read("times", 32).ljust(32, b"\0") if call.registers["times"] else None
            if "folder" in call.registers:
                _syscall(call.name, AT_FDCWD, file, times, 0)
            else:
                _syscall(call.name, file, times)
        elif "value" in call.registers:
            if not 0 <= (size := call.registers["size"]) <= _LONGEST_ATTRIBUTE:
                raise error(errno.E2BIG)
            os.setxattr(file, call.text("name"), call.read("value", size), call.integer("flags"))
        elif "name" in call.registers:
            os.removexattr(file, call.text("name"))
        else:
            os.truncate(file, call.registers["size"])
        return 0

    def _move(self, call: Notification) -> int | None:
        """Renames or links a file."""
        path, new_path = self._redirected(call.text("path")), self._redirected(call.text("new_path"))
        folder, flags = call.integer("folder", AT_FDCWD), call.integer("flags")
        try:
            target = self._entry(call, call.integer("new_folder", AT_FDCWD), new_path)
            if call.name in LINKS.split():
                source = self._own(call.find(folder, path, follow=bool(flags & _FOLLOW)))
                how, flags = "linkat", _FOLLOW
            else:
                source, how = self._entry(call, folder, path), "renameat2"
        except PermissionError:
            # Landlock refuses it, with the error that tells a program to copy the file instead.
            return CONTINUE
        try:
            _syscall(how, AT_FDCWD, source, AT_FDCWD, target, flags)
        except (FileNotFoundError, FileExistsError):
            # Before Linux 5.19, a signal makes the caller repeat a call that may have been carried out.
            if (call.thread, path, new_path, _inode(target)) not in self._recent_moves:
                raise
        self._recent_moves.append((call.thread, path, new_path, _inode(target)))
        return 0

    def _use_segment(self, call: Notification) -> int | None:
        """Opens or removes a file in the stand-in for /dev/shm. Landlock refuses the real one."""
        if (path := self._redirected(asked := call.text("path"))) == asked:
            return CONTINUE
        entry, flags = self._entry(call, AT_FDCWD, path), call.integer("flags")
        if call.name in UNLINKS.split():
            return _syscall("unlinkat", AT_FDCWD, entry, flags)
        return call.give(call.open(entry, flags | os.O_NOFOLLOW, call.integer("mode")), flags)

    def _connect(self, call: Notification) -> int:
        """Replaces the caller's socket with a connected one. Docker forbids borrowing the caller's."""
        address = call.address()
        # An abstract socket's name starts with a zero, and does not say whose it is.
        path = address[2:].partition(b"\0")[0]
        if address[:2] != struct.pack("H", _socket.AF_UNIX) or not path:
            raise error(errno.EACCES)
        file, number = self._own(call.find(AT_FDCWD, path)), call.integer("descriptor")
        flags = int(_fields(f"/proc/{call.thread}/fdinfo/{number}")[b"flags"], 8)
        for kind in _socket.SOCK_STREAM, _socket.SOCK_SEQPACKET:
            connection = _socket.socket(_socket.AF_UNIX, kind | flags & os.O_NONBLOCK)
            try:
                # A listener's queue may be full, and every other call waits meanwhile.
                _limit_waiting(connection, _CONNECTING_SECONDS)
                if not (failure := connection.connect_ex(file)):
                    _limit_waiting(connection, 0)
                    call.give(connection.fileno(), flags, replacing=number)
            finally:
                connection.close()
            if failure != errno.EPROTOTYPE:
                break
        return -failure

    def _redirected(self, path: bytes) -> bytes:
        if self._segments and path.startswith(f"{SEGMENTS}/".encode()):
            return self._segments + path[len(SEGMENTS) :]
        return path

    def _entry(self, call: Notification, folder: int, path: bytes) -> bytes:
        """A path that stays true to a name in one of the caller's own folders."""
        parent, name = os.path.split(path.rstrip(b"/"))
        if name in (b"", b".", b".."):
            raise error(errno.EPERM)
        return self._own(call.find(folder, parent), or_shared=True) + b"/" + name

    def _own(self, descriptor: int, *, or_shared: bool = False) -> bytes:
        """A path that stays true to the open file, if that is the caller's own.

        The folder /dev/shm may be the machine's, so only what it holds is the caller's to change.
        """
        mount, path = _place(descriptor)
        is_inside = any(mount == own and path.startswith(folder) for own, folder in self._folders)
        if not is_inside or (path == f"{SEGMENTS}/" and not or_shared):
            raise error(errno.EPERM)
        return b"/proc/self/fd/%d" % descriptor


def _place(descriptor: int) -> tuple[bytes, str]:
    """The mount is part of it, since a path may lead through /proc into another mount namespace."""
    mount = _fields(f"/proc/self/fdinfo/{descriptor}")[b"mnt_id"]
    return mount, os.readlink(f"/proc/self/fd/{descriptor}") + "/"


def _inode(path: bytes) -> int:
    try:
        return os.lstat(path).st_ino
    except FileNotFoundError:
        return 0


def _require_inside(call: Notification) -> None:
    """Refuses a call that names a process outside the sandbox, or a group that has one."""
    targets = [pid := call.integer("pid")]
    if pid == 0 or pid < -1:
        group = -pid or os.getpgid(call.thread)
        processes = map(int, filter(str.isdigit, os.listdir(mounts.whole_proc)))
        targets = [each for each in processes if _group(each) == group]
    living = [_is_inside(each) for each in targets]
    if pid == -1 or False in living:
        raise error(errno.EPERM)
    # No target is alive. Fail here, since a new process could reuse the pid before the kernel runs the call.
    if True not in living:
        raise error(errno.ESRCH)


def _is_inside(pid: int) -> bool | None:
    """Whether it descends from this process. None if it has ended."""
    ancestor = pid
    while ancestor not in (0, os.getpid()):
        try:
            ancestor = int(_fields(f"{mounts.whole_proc}/{ancestor}/status")[b"PPid"])
        except (FileNotFoundError, ProcessLookupError):
            if _group(ancestor) is not None:  # It is alive, and /proc hides it as none of ours.
                return False
            return None if ancestor == pid else _is_inside(pid)
    return ancestor not in (0, pid) and not os.path.exists(f"/proc/self/task/{pid}")


def _group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None


def _fields(path: str) -> dict[bytes, bytes]:
    with open(path, "rb", buffering=0) as file:
        return {name: value for name, _, value in (line.partition(b":") for line in file.read().split(b"\n"))}


def _limit_waiting(connection: _socket.socket, seconds: int) -> None:
    connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, struct.pack("ll", seconds, 0))


def _syscall(name: str, *arguments: int | bytes | None) -> int:
    values = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(_libc.syscall(ctypes.c_long(syscalls.NUMBERS[name]), *values))


def _checked(result: int) -> int:
    if result < 0:
        raise error(ctypes.get_errno())
    return result
