"""Control groups of either version. They are made only within the group that ppl was started in.

In version 1 each controller has its own tree, and a new group goes beneath that of its maker. Version 2 has
one tree, in which a group holds either processes or controlled groups. So there ppl's groups lie side by
side, and the processes that belong to none of them are moved to one called `ppl-rest`.
"""

import os

from ppl.runtime.drivers.keeper.processes import names_in, read

_PREFIX = "ppl-"


class Cgroup:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.is_v2 = os.path.exists(f"{folder}/cgroup.controllers")

    @classmethod
    def of(cls, pid: int, controller: str) -> "Cgroup | None":
        memberships = (line.split(":", 2) for line in os.fsdecode(read(f"/proc/{pid}/cgroup")).splitlines())
        # The one tree of version 2 is listed with no controller.
        paths = {name: path for _, names, path in memberships for name in names.split(",")}
        is_v1 = controller in paths
        path = paths.get(controller if is_v1 else "", "")
        for line in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
            _, _, _, root, mount, *_, kind, _, options = line.split(" ")
            matches = (kind == "cgroup" and controller in options.split(",")) if is_v1 else kind == "cgroup2"
            if matches and path and f"{path}/".startswith(root := f"{root.rstrip('/')}/"):
                return cls(f"{mount}/{path[len(root) :]}".rstrip("/"))
        return None

    @classmethod
    def create(cls, controller: str) -> "Cgroup | None":
        """A new group with `controller`, named after this process. None where the machine grants none."""
        if os.environ.get("PPL_CGROUPS") == "none" or not (own := cls.of(os.getpid(), controller)):
            return None
        is_beside = own.is_v2 and os.path.basename(own.folder).startswith(_PREFIX)
        parent = cls(os.path.dirname(own.folder)) if is_beside else own
        if parent.is_v2 and not parent._share_out(controller):
            return None
        parent._remove_abandoned()
        group = parent._child(_name(os.getpid()))
        if group and is_beside:
            group._write("cpu.weight", own.read("cpu.weight").decode())
        return group

    @property
    def maker(self) -> int:
        """The pid of the process that created it, or 0 for a group that `create` did not make."""
        name = os.path.basename(self.folder)
        pid = name.rpartition("-")[2]
        return int(pid) if pid.isdigit() and name == _name(int(pid)) else 0

    def with_ancestors(self) -> "list[Cgroup]":
        parent = os.path.dirname(self.folder)
        return [self, *(Cgroup(parent).with_ancestors() if os.path.exists(f"{parent}/cgroup.procs") else ())]

    def read(self, name: str) -> bytes:
        return read(f"{self.folder}/{name}")

    def number(self, *names: str) -> int:
        """From the first of those files that holds one. Otherwise 0."""
        return next((int(text) for text in map(self.read, names) if text.strip().isdigit()), 0)

    def counts(self, name: str) -> dict[str, int]:
        words = self.read(name).decode().split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

    def admit(self, pid: int) -> bool:
        return self._write("cgroup.procs", pid)

    def lighten(self) -> bool:
        """Gives it a tenth of an ordinary group's share of a contended CPU."""
        return self._write("cpu.weight", 10) if self.is_v2 else self._write("cpu.shares", 102)

    def limit_memory(self, size: int) -> None:
        """Zero is no limit."""
        if self.is_v2:
            self._write("memory.max", size or "max")
        else:
            self._write("memory.limit_in_bytes", size or -1)

    @property
    def oom_kills(self) -> int:
        """How many members the kernel has ended for lack of memory."""
        return self.counts("memory.events" if self.is_v2 else "memory.oom_control").get("oom_kill", 0)

    def peak_at_kill(self) -> int:
        """The most memory that it has held, if the kernel has ended a member for lack of it. Otherwise 0."""
        # Linux before 5.19 has no memory.peak.
        return self.oom_kills and self.number("memory.max_usage_in_bytes", "memory.peak", "memory.max")

    def remove(self) -> None:
        """The kernel keeps a group that still has members."""
        try:
            os.rmdir(self.folder)
        except OSError:
            return

    def _share_out(self, controller: str) -> bool:
        """Whether groups beneath this one have `controller`. It is given only where systemd allows."""
        if controller.encode() in self.read("cgroup.subtree_control").split():
            return True
        try:
            is_delegated = os.getxattr(self.folder, "user.delegate") == b"1"
        except OSError:
            return False
        if not (is_delegated and (rest := self._child(f"{_PREFIX}rest"))):
            return False
        for pid in self.read("cgroup.procs").split():
            rest.admit(int(pid))
        return self._write("cgroup.subtree_control", f"+{controller}")

    def _child(self, name: str) -> "Cgroup | None":
        try:
            os.makedirs(f"{self.folder}/{name}", exist_ok=True)
        except OSError:
            return None
        return Cgroup(f"{self.folder}/{name}")

    def _remove_abandoned(self) -> None:
        for name in names_in(self.folder):
            if name.startswith(_PREFIX):
                group = Cgroup(f"{self.folder}/{name}")
                if group.maker and not os.path.exists(f"/proc/{group.maker}"):
                    group.remove()

    def _write(self, name: str, value: int | str) -> bool:
        """False if the kernel has no such setting, or refuses the value."""
        try:
            with open(f"{self.folder}/{name}", "r+b", buffering=0) as file:
                file.write(str(value).encode())
        except OSError:
            return False
        return True


def _name(pid: int) -> str:
    # A pid means something only in its namespace, and several namespaces may share one group.
    return f"{_PREFIX}{os.stat('/proc/self/ns/pid').st_ino}-{pid}"
