"""What the broker knows of a stopped system call, and how it answers. Standard library only."""

import ctypes
import errno
import fcntl
import os
import struct

from ppl.sandbox import syscalls

AT_FDCWD = -100
# An answer that lets the kernel carry out the call as it was made.
CONTINUE = None

_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_REQUEST = struct.Struct("=QIIiIQ6q")
_NAMES = {number: name for name, number in syscalls.NUMBERS.items()}
_LONGEST_PATH, _LONGEST_ADDRESS = 4096, 110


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
            raise error(errno.EFAULT) from None

    def text(self, name: str) -> bytes:
        text, end, _ = self.read(name, _LONGEST_PATH).partition(b"\0")
        if not end:
            raise error(errno.ENAMETOOLONG)
        return text

    def address(self) -> bytes:
        return self.read("address", min(max(self.integer("size"), 0), _LONGEST_ADDRESS))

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
            start = self.open(caller + (b"cwd" if folder == AT_FDCWD else b"fd/%d" % folder), os.O_PATH)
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
        reply = (0, 0, 1) if result is CONTINUE else (max(result, 0), min(result, 0), 0)
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, *reply))


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
