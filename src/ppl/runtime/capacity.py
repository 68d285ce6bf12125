"""What machines have, how much of it is free, and whether a plan asks for more."""

import contextlib
import functools
import os
import resource
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import psutil
from msgspec import Struct

from ppl import limits
from ppl.build.disk import Headroom
from ppl.errors import PplError
from ppl.formats.model import Resources
from ppl.runtime.drivers.keeper.cgroups import Cgroup
from ppl.runtime.drivers.keeper.processes import names_in, read
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.policy import Policy

_KINDS = Resources.__struct_fields__
_MOST_RESERVED_PROCESSES = 4000


class Machine(Struct, kw_only=True):
    # What a driver reports as a worker's node.
    id: str
    name: str
    address: str
    is_alive: bool = True
    resources: Resources
    gpus: list[str] = []


def this_machine() -> Machine:
    """As much of it as this process may use."""
    gpus = _gpus()
    resources = Resources(cpu=_cores(), gpu=len(gpus), memory=_memory())
    return Machine(id="local", name=socket.gethostname(), address="127.0.0.1", resources=resources, gpus=gpus)


class Need(NamedTuple):
    vertex: str
    # For each replica.
    resources: Resources
    replicas: int


def needs_of(plan: DeploymentPlan, policy: Policy) -> list[Need]:
    """Those of the vertices that ask for any resources."""
    return [
        Need(each.name, each.worker.resources, policy.replicas.get(each.name, 1))
        for each in plan.vertices
        if each.worker and each.worker.resources != Resources()
    ]


def require_room(needs: list[Need], machines: Sequence[Machine], runtime: str, *, reserved: bool) -> None:
    """Each replica must fit on one machine. Where resources are `reserved`, all must fit at once too."""
    offers = [machine.resources for machine in machines]
    faults = dict(_oversized(needs, offers))
    if reserved and not faults:
        faults = dict(_overbooked(needs, offers))
    if faults:
        raise PplError(
            "deploy_failed",
            f"On {runtime}, {next(iter(faults.values()))} (worker.resources).",
            detail="\n".join(
                f"{each.name} ({each.address}) has {describe(each.resources)}." for each in machines
            ),
            suggestion=f"ppl node list --runtime {shlex.quote(runtime)}",
            fields=faults,
        )


def _oversized(needs: list[Need], offers: list[Resources]) -> Iterator[tuple[str, str]]:
    for name, need, _ in needs:
        if not any(_copies(need, offer) for offer in offers):
            lacking = {
                kind: getattr(need, kind)
                for kind in _KINDS
                if all(getattr(need, kind) > getattr(offer, kind) for offer in offers)
            }
            yield (
                name,
                f"no node has the {describe(Resources(**lacking) if lacking else need)} that {name} needs",
            )


def _overbooked(needs: list[Need], offers: list[Resources]) -> Iterator[tuple[str, str]]:
    for name, need, replicas in needs:
        if (room := sum(_copies(need, offer) for offer in offers)) < replicas:
            yield name, f"{name} has {replicas} replicas of {describe(need)} each, and the nodes hold {room}"
    for kind in _KINDS:
        wanted = round(sum(getattr(need, kind) * replicas for _, need, replicas in needs), 4)
        if wanted > (total := sum(getattr(offer, kind) for offer in offers)):
            yield (
                kind,
                f"the graph needs {_amount(kind, wanted)} in all, and the nodes have {_amount(kind, total)}",
            )


def _copies(need: Resources, offer: Resources) -> int:
    pairs = zip(msgspec.structs.astuple(need), msgspec.structs.astuple(offer), strict=True)
    return min(int(round(has / wants, 6)) for wants, has in pairs if wants)


def describe(resources: Resources) -> str:
    return ", ".join(_amount(kind, getattr(resources, kind)) for kind in _KINDS if getattr(resources, kind))


def _amount(kind: str, amount: float) -> str:
    return f"memory: {amount / limits.MB:,.0f}Mi" if kind == "memory" else f"{kind}: {amount:g}"


def _cores() -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Each is the time granted and the period that it is for, or starts with "max" or -1.
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    settings = (b" ".join(map(group.read, files)).split() for group in _groups("cpu"))
    grants = [words for words in settings if words and words[0].isdigit()]
    return min([allowed, *(round(int(time) / int(period), 3) for time, period in grants)])


def _memory() -> int:
    return min(size for size, _ in _memory_bounds())


def memory_headroom() -> Headroom:
    """Under whichever bound is nearest: the machine's, or that of a control group around this process."""
    most = limits.MEMORY_RESERVE.value
    bounds = (Headroom(free, min(size // 10, most)) for size, free in _memory_bounds())
    return min(bounds, key=lambda bound: bound.spare)


def process_headroom() -> Headroom:
    most = _MOST_RESERVED_PROCESSES
    bounds = (Headroom(size - used, min(size // 5, most)) for size, used in _process_bounds())
    return min(bounds, key=lambda bound: bound.spare, default=Headroom(0, 0))


def _memory_bounds() -> Iterator[tuple[int, int]]:
    """Each size, and how much of it is free or holds only what the kernel can read again."""
    machine = psutil.virtual_memory()
    yield machine.total, machine.available
    for group in _groups("memory"):
        if 0 < (size := group.number("memory.max", "memory.limit_in_bytes")) < machine.total:
            counts = group.counts("memory.stat")
            kinds = ("active_file", "inactive_file", "slab_reclaimable")
            # In version 1, only the counts named total_* include the groups beneath.
            cached = sum(counts.get(f"total_{kind}", counts.get(kind, 0)) for kind in kinds)
            yield size, size - group.number("memory.current", "memory.usage_in_bytes") + cached


def _process_bounds() -> Iterator[tuple[int, int]]:
    """Each limit on processes and threads, and how many count against it."""
    everyones = int(read("/proc/loadavg").partition(b"/")[2].partition(b" ")[0] or 0)
    for setting in ("pid_max", "threads-max"):
        if size := int(read(f"/proc/sys/kernel/{setting}") or 0):
            yield size, everyones
    for group in _groups("pids"):
        if size := group.number("pids.max"):
            yield size, group.number("pids.current")
    # Root is exempt from this one. Counting an account's own is slow, so it waits until they could matter.
    if os.getuid() and 0 < (size := resource.getrlimit(resource.RLIMIT_NPROC)[0]) < 2 * everyones:
        yield size, sum(map(_own_threads, filter(str.isdigit, names_in("/proc"))))


def _own_threads(pid: str) -> int:
    with contextlib.suppress(OSError):
        if os.stat(f"/proc/{pid}").st_uid == os.getuid():
            return len(names_in(f"/proc/{pid}/task"))
    return 0


@functools.cache
def _groups(controller: str) -> list[Cgroup]:
    """The control groups around this process."""
    own = Cgroup.of(os.getpid(), controller)
    return own.with_ancestors() if own else []


def _gpus() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    cards = [line.split(", ", 2) for line in listed.splitlines()]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [name for *_, name in cards]
    names = []
    for entry in map(str.strip, visible.split(",")):
        named = [
            name for index, uuid, name in cards if entry == index or (entry[4:] and uuid.startswith(entry))
        ]
        if entry.startswith("MIG-"):
            named = ["MIG instance"]
        # CUDA ignores all that follows an entry which names no single card.
        if len(named) != 1:
            break
        names += named
    return names
