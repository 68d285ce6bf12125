"""Makes a process, and all that it starts, give way to the rest of the machine."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from ppl.build.drafts import gives_way
from ppl.runtime.drivers.keeper.cgroups import Cgroup
from ppl.runtime.drivers.keeper.processes import descendants, names_in, read

_NICEST = 19


def yield_cpu() -> None:
    """From now on this process and its descendants get a small share of a contended CPU and disk.

    They are also the first that the kernel ends when memory runs out. It cannot be undone.
    """
    if not gives_way.is_set():
        gives_way.set()
        # A new thread or process inherits from the thread that starts it, so this one cannot wait.
        os.setpriority(os.PRIO_PROCESS, 0, _NICEST)
        if sys.platform == "linux":
            threading.Thread(target=_demote_family, name="priority", daemon=True).start()


def is_yielding() -> bool:
    return gives_way.is_set()


def _demote_family() -> None:
    group = _join_light_group()
    demoted: set[int] = set()
    # A process may start another before its own turn comes, so this repeats until it finds no new one.
    while fresh := [pid for pid in _family() if pid not in demoted]:
        for pid in fresh:
            if group:
                _lighten(pid, group)
            _demote(pid)
        demoted.update(fresh)
    if not group and read("/proc/sys/kernel/sched_autogroup_enabled").strip() == b"1":
        # This process may share its parent's session, as an actor does with the rest of Ray.
        command = [sys.executable, "-P", "-m", "ppl.runtime.autogroups", str(os.getsid(os.getppid()))]
        # Its input stays open for as long as this process lives.
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True).wait()


def _family() -> list[int]:
    return [os.getpid(), *descendants(os.getpid())]


def _join_light_group() -> Cgroup | None:
    if group := Cgroup.create("cpu"):
        if group.lighten() and group.admit(os.getpid()):
            return group
        group.remove()
    return None


def _lighten(pid: int, light_group: Cgroup) -> None:
    # In version 2 a process has one group, and a worker must stay in the one that limits its memory.
    if (own := Cgroup.of(pid, "cpu")) and own.maker:
        own.lighten()
    else:
        light_group.admit(pid)


def _demote(pid: int) -> None:
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
    # On Linux both priorities belong to each thread.
    for thread in map(int, names_in(f"/proc/{pid}/task")):
        with contextlib.suppress(OSError, psutil.Error):
            os.setpriority(os.PRIO_PROCESS, thread, _NICEST)
            psutil.Process(thread).ionice(psutil.IOPRIO_CLASS_BE, 7)
