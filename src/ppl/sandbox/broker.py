"""Answers the system calls that confined code may make only on its own files and processes.

Seccomp cannot read a path, so it stops these calls and asks the broker, a thread of the confined process's
parent. The caller could change a path after the broker has checked it. So the broker opens the file, checks
where that is, and makes the call itself. It lets the kernel continue a call only if Landlock will check it,
or if all that it checked is in registers. Standard library only.
"""

import _socket
import ctypes
import errno
import fcntl
import os
import select
import struct
from collections import deque
from contextlib import suppress

from ppl.sandbox import landlock, syscalls
from ppl.sandbox.mounts import SEGMENTS

_AT_FDCWD = -100
# An answer that lets the kernel carry out the call as it was made.
_CONTINUE = None

_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_REQUEST = struct.Struct("=QIIiIQ6q")
_NAMES = {number: name for name, number in syscalls.NUMBERS.items()}
_LONGEST_PATH = 4096
METADATA = """
    chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat utimensat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""
RENAMES, LINKS = "rename renameat renameat2", "link linkat"
OPENS, UNLINKS = "open openat", "unlink unlinkat"

_NO_FOLLOW, _FOLLOW, _EMPTY_PATH = 0x100, 0x400, 0x1000
_LONGEST_ATTRIBUTE, _LONGEST_ADDRESS = 65536, 110
_CONNECTING_SECONDS = 10

_libc = ctypes.CDLL(None, use_errno=True)


class Notification:
    """A system call that seccomp has stopped, as seccomp_unotify(2) describes it.

    Raises OSError if the caller has stopped waiting, as it does when a signal arrives.
    """

    def __init__(self, listener: int) -> None:
        request = fcntl.ioctl(listener, _RECEIVE, bytes(_REQUEST.size))
        self._id, self.thread, _, number, _, _, *registers = _REQUEST.unpack(request)
        self.name = _NAMES[number]
        self.registers: dict[str, int] = dict(zip(syscalls.ARGUMENTS[self.name], registers, strict=False))
        self._listener = listener
        self._opened: list[int] = []

    def integer(self, name: str, default: int = 0) -> int:
        """An argument that is a C int. The upper half of its register may hold anything."""
        return ctypes.c_int(self.registers.get(name, default)).value

    def read(self, name: str, size: int) -> bytes:
        """What an argument points to. It is cut short where the caller's memory ends."""
        memory = self.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        # Check that the call is still waiting. If not, the thread's id may now belong to another process.
        fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("Q", self._id))
        try:
            return os.pread(memory, size, self.registers[name])
        except OSError:
            raise _error(errno.EFAULT) from None

    def text(self, name: str) -> bytes:
        text, end, _ = self.read(name, _LONGEST_PATH).partition(b"\0")
        if not end:
            raise _error(errno.ENAMETOOLONG)
        return text

    def open(self, path: str | bytes, flags: int, mode: int = 0, folder: int | None = None) -> int:
        """Opens a file until the call is answered."""
        self._opened.append(os.open(path, flags, mode, dir_fd=folder))
        return self._opened[-1]

    def find(self, folder: int, path: bytes, *, follow: bool = True) -> int:
        """Opens what the caller means by `path`, starting from its descriptor `folder`, with O_PATH."""
        caller = b"/proc/%d/" % self.thread
        for own, theirs in (b"/proc/self/", caller), (b"/dev/fd/", caller + b"fd/"):
            if path.startswith(own):
                path = theirs + path.removeprefix(own)
        start = None
        if not path.startswith(b"/"):
            start = self.open(caller + (b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder), os.O_PATH)
            if not path:
                return start
        return self.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW), folder=start)

    def give(self, descriptor: int, flags: int, replacing: int | None = None) -> int:
        """Copies a descriptor into the caller, and returns its number there. Heeds O_CLOEXEC in `flags`."""
        request = (self._id, replacing is not None, descriptor, replacing or 0, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(struct.pack("QIiiI", *request))))

    def answer(self, result: int | None) -> None:
        """A negative result is an error number."""
        for descriptor in self._opened:
            os.close(descriptor)
        reply = (0, 0, 1) if result is _CONTINUE else (max(result, 0), min(result, 0), 0)
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, *reply))


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Broker:
    def __init__(self, folders: list[str], segments: str) -> None:
        """`folders` are the confined code's own. `segments`, if given, is one that stands in for /dev/shm."""
        self._folders = []
        for folder in filter(os.path.isdir, folders):
            self._folders.append(_place(descriptor := os.open(folder, os.O_PATH)))
            os.close(descriptor)
        self._segments = os.fsencode(segments)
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
                    result = self._decide(call)
                except OSError as refusal:
                    result = -(refusal.errno or errno.EINVAL)
                call.answer(result)

    def _decide(self, call: Notification) -> int | None:
        if "pid" in call.registers:
            _require_inside(call)
            return _CONTINUE
        if "new_path" in call.registers:
            return self._move(call)
        if call.name == "connect":
            return self._connect(call)
        if call.name in f"{OPENS} {UNLINKS}".split():
            return self._use_segment(call)
        return self._change(call)

    def _change(self, call: Notification) -> int:
        """Changes a file's metadata or its length."""
        folder, flags = call.integer("folder", _AT_FDCWD), call.integer("at_flags")
        path = b""
        if call.registers.get("path") or folder == _AT_FDCWD:
            path = self._redirected(call.text("path")) if "path" in call.registers else b""
            if not path and not flags & _EMPTY_PATH:
                raise _error(errno.ENOENT)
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
                _syscall(call.name, _AT_FDCWD, file, times, 0)
            else:
                _syscall(call.name, file, times)
        elif "value" in call.registers:
            if not 0 <= (size := call.registers["size"]) <= _LONGEST_ATTRIBUTE:
                raise _error(errno.E2BIG)
            os.setxattr(file, call.text("name"), call.read("value", size), call.integer("flags"))
        elif "name" in call.registers:
            os.removexattr(file, call.text("name"))
        else:
            os.truncate(file, call.registers["size"])
        return 0

    def _move(self, call: Notification) -> int | None:
        """Renames or links a file."""
        path, new_path = self._redirected(call.text("path")), self._redirected(call.text("new_path"))
        folder, flags = call.integer("folder", _AT_FDCWD), call.integer("flags")
        try:
            target = self._entry(call, call.integer("new_folder", _AT_FDCWD), new_path)
            if call.name in LINKS.split():
                source = self._own(call.find(folder, path, follow=bool(flags & _FOLLOW)))
                how, flags = "linkat", _FOLLOW
            else:
                source, how = self._entry(call, folder, path), "renameat2"
        except PermissionError:
            # Landlock refuses it, with the error that tells a program to copy the file instead.
            return _CONTINUE
        try:
            _syscall(how, _AT_FDCWD, source, _AT_FDCWD, target, flags)
        except (FileNotFoundError, FileExistsError):
            # Before Linux 5.19, a signal makes the caller repeat a call that may have been carried out.
            if (call.thread, path, new_path, _inode(target)) not in self._recent_moves:
                raise
        self._recent_moves.append((call.thread, path, new_path, _inode(target)))
        return 0

    def _use_segment(self, call: Notification) -> int | None:
        """Opens or removes a file in the stand-in for /dev/shm. Landlock refuses the real one."""
        if (path := self._redirected(asked := call.text("path"))) == asked:
            return _CONTINUE
        entry, flags = self._entry(call, _AT_FDCWD, path), call.integer("flags")
        if call.name in UNLINKS.split():
            return _syscall("unlinkat", _AT_FDCWD, entry, flags)
        return call.give(call.open(entry, flags | os.O_NOFOLLOW, call.integer("mode")), flags)

    def _connect(self, call: Notification) -> int:
        """Replaces the caller's socket with a connected one. Docker forbids borrowing the caller's."""
        address = call.read("address", min(max(call.integer("size"), 0), _LONGEST_ADDRESS))
        # An abstract socket's name starts with a zero, and does not say whose it is.
        path = address[2:].partition(b"\0")[0]
        if address[:2] != struct.pack("H", _socket.AF_UNIX) or not path:
            raise _error(errno.EACCES)
        file, number = self._own(call.find(_AT_FDCWD, path)), call.integer("descriptor")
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
            raise _error(errno.EPERM)
        return self._own(call.find(folder, parent), or_shared=True) + b"/" + name

    def _own(self, descriptor: int, *, or_shared: bool = False) -> bytes:
        """A path that stays true to the open file, if that is the caller's own.

        The folder /dev/shm may be the machine's, so only what it holds is the caller's to change.
        """
        mount, path = _place(descriptor)
        is_inside = any(mount == own and path.startswith(folder) for own, folder in self._folders)
        if not is_inside or (path == f"{SEGMENTS}/" and not or_shared):
            raise _error(errno.EPERM)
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
        targets = [int(each) for each in os.listdir("/proc") if each.isdigit() and _group(int(each)) == group]
    living = [_is_inside(each) for each in targets]
    if pid == -1 or False in living:
        raise _error(errno.EPERM)
    # No target is alive. Fail here, since a new process could reuse the pid before the kernel runs the call.
    if True not in living:
        raise _error(errno.ESRCH)


def _is_inside(pid: int) -> bool | None:
    """Whether it descends from this process. None if it has ended."""
    ancestor = pid
    while ancestor not in (0, os.getpid()):
        try:
            ancestor = int(_fields(f"/proc/{ancestor}/status")[b"PPid"])
        except (FileNotFoundError, ProcessLookupError):
            if ancestor == pid:
                return None
            # Its ancestor has just ended, or else /proc hides that as another user's.
            return _group(ancestor) is None and _is_inside(pid)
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
        raise _error(ctypes.get_errno())
    return result
