"""Control groups of either version. One is only ever made beneath the group that this process is in."""

import os

from .processes import names_in, read

_PREFIX = "ppl-"


class Cgroup:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.is_v2 = os.path.exists(f"{folder}/cgroup.controllers")

    @classmethod
    def create(cls, controller: str) -> "Cgroup | None":
        """A new group with `controller`, named after this process. None where the machine grants none."""
        if os.environ.get("PPL_CGROUPS") == "none" or not (parent := _own_folder(controller)):
            return None
        _remove_abandoned(parent)
        try:
            os.mkdir(folder := f"{parent}/{_name(os.getpid())}")
        except OSError:
            return None
        return cls(folder)

    def read(self, name: str) -> bytes:
        return read(f"{self.folder}/{name}")

    def write(self, name: str, value: int | str) -> bool:
        """False if the kernel has no such setting, or refuses the value."""
        try:
            with open(f"{self.folder}/{name}", "r+b", buffering=0) as file:
                file.write(str(value).encode())
        except OSError:
            return False
        return True

    def admit(self, pid: int) -> bool:
        return self.write("cgroup.procs", pid)

    def members(self) -> set[int]:
        return set(map(int, self.read("cgroup.procs").split()))

    def remove(self) -> None:
        """The kernel keeps a group that still has members."""
        try:
            os.rmdir(self.folder)
        except OSError:
            return


def remove_abandoned() -> None:
    """Remove the groups that were made by processes which have since ended."""
    for parent in filter(None, map(_own_folder, ("cpu", "memory"))):
        _remove_abandoned(parent)


def _remove_abandoned(parent: str) -> None:
    for name in names_in(parent):
        pid = name.rpartition("-")[2]
        if pid.isdigit() and name == _name(int(pid)) and not os.path.exists(f"/proc/{pid}"):
            Cgroup(f"{parent}/{name}").remove()


def _name(pid: int) -> str:
    # A pid means something only in its namespace, and several namespaces may share one group.
    return f"{_PREFIX}{os.stat('/proc/self/ns/pid').st_ino}-{pid}"


def _own_folder(controller: str) -> str:
    """This process's group, if groups made in it would have `controller`."""
    memberships = (line.split(":", 2) for line in os.fsdecode(read("/proc/self/cgroup")).splitlines())
    # Version 2 has one hierarchy, which is listed with no controller.
    paths = {name: path for _, names, path in memberships for name in names.split(",")}
    is_v1 = controller in paths
    path = paths.get(controller if is_v1 else "", "")
    for line in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        matches = (kind == "cgroup" and controller in options.split(",")) if is_v1 else kind == "cgroup2"
        if matches and path and f"{path}/".startswith(root := f"{root.rstrip('/')}/"):
            folder = f"{mount}/{path[len(root) :]}".rstrip("/")
            if is_v1 or controller.encode() in read(f"{folder}/cgroup.subtree_control").split():
                return folder
    return ""
