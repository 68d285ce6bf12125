"""Gives the calling process its own view of a few places, where the machine allows. Standard library only.

Landlock can only allow a folder or refuse it. With a mount namespace, a worker has a /dev/shm and terminals
that nobody else can reach, and that the kernel removes when its keeper ends.
"""

import ctypes
import os
import sys
import time

SEGMENTS = "/dev/shm"
HIDING = "hidepid=ptraceable"

# The system replaces these by renaming a new file over them. A Landlock rule stays with the old one.
_REPLACEABLE = ("resolv.conf", "hosts", "nsswitch.conf", "ld.so.cache", "passwd", "group")
_FOLLOWING_SECONDS = 0.5

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS = 0x20000, 0x8000000, 0x10000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _REMOUNT = 1, 2, 4, 32
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000

# A path to the machine's own /proc, which still works once `_mount_own_proc` has covered it.
whole_proc = "/proc"

_libc = ctypes.CDLL(None, use_errno=True)


class View:
    def __init__(self, machine_etc: int, scratch: str) -> None:
        self._machine_etc = machine_etc
        self._copies = {name: f"{scratch}/{name}" for name in _REPLACEABLE}
        self._versions = {name: self._version(name) for name in _REPLACEABLE}
        for copy in self._copies.values():
            open(copy, "wb").close()
        self.readable = list(self._copies.values())
        self.writable = [SEGMENTS]
        if _mount("devpts", "/dev/pts", "devpts", _NO_SETUID, "newinstance,ptmxmode=0666"):
            self.writable += ["/dev/pts", "/dev/ptmx"]

    def follow_replaced_files(self) -> None:
        """For ever: when one of those files changes, puts a copy that the worker may read in its place."""
        while True:
            time.sleep(_FOLLOWING_SECONDS)
            for name, known in self._versions.items():
                if (version := self._version(name)) != known and self._copy(name):
                    self._versions[name] = version

    def _version(self, name: str) -> tuple[int, int] | None:
        try:
            status = os.stat(name, dir_fd=self._machine_etc)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns

    def _copy(self, name: str) -> bool:
        copy, place = self._copies[name], f"/etc/{name}"
        try:
            with open(os.open(name, os.O_RDONLY, dir_fd=self._machine_etc), "rb") as source:
                content = source.read()
            with open(copy, "r+b") as target:
                if target.read() != content:
                    target.seek(0)
                    target.write(content)
                    target.truncate()
            return os.path.samefile(copy, place) or _mount(copy, place, "", _BIND)
        except OSError:
            return False


def enter(scratch: str, needed: list[str]) -> View | None:
    """None where the machine refuses, or where the view would hide one of the `needed` paths."""
    if sys.platform != "linux" or any(os.path.realpath(path).startswith(f"{SEGMENTS}/") for path in needed):
        return None
    # Opened first, so that it shows the machine's files and not what is later mounted over them.
    machine_etc = os.open("/etc", os.O_PATH)
    if (os.geteuid() == 0 or _works_in_a_child()) and _separate():
        if os.geteuid() == 0:
            _mount_own_proc()
            _lock_kernel_settings()
        return View(machine_etc, scratch)
    return None


def hide_other_processes() -> None:
    """For a process that needs nothing else of `enter`."""
    if os.geteuid() == 0 and not _libc.unshare(_NEW_MOUNTS) and _mount("", "/", "", _RECURSIVE | _SLAVE):
        _mount_own_proc()


def _mount_own_proc() -> None:
    """It shows a process only those that it may trace, and under Landlock those are the sandbox's own.

    So no worker can read another's title. Only root may mount it, short of a new namespace for process ids.
    """
    global whole_proc
    whole_proc = f"/proc/self/fd/{os.open('/proc', os.O_PATH)}"
    _mount("proc", "/proc", "proc", _NO_SETUID | _NO_DEVICES, HIDING)


def _lock_kernel_settings() -> None:
    """As a container does. /proc/sys comes last, so its being read-only shows that all the others are."""
    names = sorted((name for name in os.listdir("/proc") if not name.isdigit()), key="sys".__eq__)
    for path in (f"/proc/{name}" for name in names):
        is_open = not os.path.islink(path) and (os.path.isdir(path) or os.stat(path).st_mode & 0o222)
        if is_open and not (
            _mount(path, path, "", _BIND) and _mount("", path, "", _BIND | _REMOUNT | _READ_ONLY)
        ):
            return


def _works_in_a_child() -> bool:
    """Ubuntu lets a process enter a user namespace, from which there is no way back, and then do nothing."""
    if (child := os.fork()) == 0:
        os._exit(0 if _separate() else 1)
    return os.waitpid(child, 0)[1] == 0


def _separate() -> bool:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS | _NEW_IPC | (_NEW_USERS if user else 0)):
        return False
    settings = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    try:
        for name, value in settings.items() if user else ():
            with open(f"/proc/self/{name}", "w") as setting:
                setting.write(value)
    except OSError:
        return False
    # As a slave it still follows the machine's mounts, and none of its own reaches the machine.
    return _mount("", "/", "", _RECURSIVE | _SLAVE) and _mount(
        "tmpfs", SEGMENTS, "tmpfs", _NO_SETUID | _NO_DEVICES
    )


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> bool:
    texts = map(os.fsencode, (source, target, kind))
    return not _libc.mount(*texts, ctypes.c_ulong(flags), options.encode())


if __name__ == "__main__":
    # Says whether the machine allows it.
    sys.exit(not _separate())
