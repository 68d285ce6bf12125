"""Ends the greediest drafts before production runs short of memory, disk or processes. Argument: the home.

The evictor is a process of its own, so that neither a busy gateway nor a stopped server holds it up, and its
measuring takes no time from calls. It finds drafts by their PID files, and ends when its input closes.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ppl.build import disk
from ppl.build.disk import Headroom
from ppl.build.drafts import EVICTED, Draft, PidFile, is_production
from ppl.build.node import NodeState
from ppl.home import Home, locked_folder
from ppl.limits import GB, MB
from ppl.runtime import capacity
from ppl.runtime.drivers.keeper import processes, usage

_log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
# While a shortage lasts and gets no worse, measuring drafts takes at most one part in this many of a core.
_REST = 20
_ENDING_SECONDS = 10
# What a draft held can count as free a moment late, which must not cost the next draft its life.
_SETTLING_SECONDS = 1

_evictors: list[subprocess.Popen[bytes]] = []


@dataclass(frozen=True)
class Claim:
    """An amount of a resource, and what it takes to get it back."""

    amount: int
    drafts: list[Draft]
    cache: Path | None = None


@dataclass(frozen=True)
class Resource:
    name: str
    shown: Callable[[int], str]
    headroom: Callable[[], Headroom]
    claims: Callable[[], Iterator[Claim]]
    # Getting back no more than this would not save production.
    negligible: int
    # The most that drafts are likely to take in a second, which decides how soon to look again.
    pace: int
    # Whether it stays taken after a draft's processes have ended.
    is_stored: bool = False


class Evictor:
    def __init__(self, home: Home) -> None:
        self._home = home
        # A machine may be a Ray node as well.
        self._nodes = [NodeState(root, home.blobs.joinpath) for root in (home.node, home.ray_node)]
        self._package_caches = {node.own_package_cache for node in self._nodes}
        self.memory = Resource(
            "memory",
            _mebibytes,
            capacity.memory_headroom,
            partial(self._running, _memory_under),
            negligible=64 * MB,
            pace=16 * GB,
        )
        self.processes = Resource(
            "processes",
            "{:,}".format,
            capacity.process_headroom,
            partial(self._running, usage.threads_under),
            negligible=100,
            pace=50_000,
        )
        self.space = Resource(
            "disk space",
            _mebibytes,
            partial(disk.space, home.root),
            partial(self._stored, lambda file: file.st_blocks * 512),
            negligible=16 * MB,
            pace=8 * GB,
            is_stored=True,
        )
        self.inodes = Resource(
            "disk inodes",
            "{:,}".format,
            partial(disk.inodes, home.root),
            partial(self._stored, lambda file: 1),
            negligible=1000,
            pace=500_000,
            is_stored=True,
        )

    def watch(self, resource: Resource) -> None:
        """For ever."""
        measured_at, rest_until = 0, 0.0
        while True:
            try:
                free, reserve = resource.headroom()
                if free < reserve and (free < 0.9 * measured_at or time.monotonic() > rest_until):
                    began = time.thread_time()
                    self.relieve(resource)
                    measured_at = resource.headroom().free
                    rest_until = time.monotonic() + min((time.thread_time() - began) * _REST, 60)
            except Exception:
                _log.exception("Drafts could not be measured")
                time.sleep(_ENDING_SECONDS)
            else:
                time.sleep(min(max((free - reserve) / resource.pace, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def relieve(self, resource: Resource) -> None:
        """Takes claims back, the largest first, until the reserve is whole or the rest would not help.

        They help if together they exceed what is free. Otherwise the shortage is production's own doing, or
        another program's, and drafts may go on until they have taken half of what it left.
        """
        claims = sorted(resource.claims(), key=lambda claim: claim.amount)
        while claims:
            free, reserve = resource.headroom()
            negligible = min(resource.negligible, reserve // 2)
            if free >= reserve or sum(claim.amount for claim in claims) <= max(free, negligible):
                return
            self._take_back(claims.pop(), resource, free)

    def _take_back(self, claim: Claim, resource: Resource, free: int) -> None:
        reason = (
            f"{EVICTED} as the greediest draft, because the machine was running out of {resource.name} "
            f"(it held {resource.shown(claim.amount)}, and {resource.shown(max(free, 0))} remained)"
        )
        for draft in claim.drafts:
            draft.pid_file.mark_evicted(reason + (", and its cache was emptied" if claim.cache else ""))
        _wait(lambda: not [draft for draft in claim.drafts if _kill(draft)], _ENDING_SECONDS)
        if resource.is_stored:
            # Its supervisor would do this too, but at a draft's low priority.
            for folder in (folder for draft in claim.drafts for folder in draft.holdings.scratch):
                disk.empty(Path(folder))
            if claim.cache and claim.cache in self._package_caches:
                disk.trim_package_cache(claim.cache, limit=0)
            elif claim.cache:
                disk.empty(claim.cache)
        _wait(lambda: resource.headroom().free > free + claim.amount // 2, _SETTLING_SECONDS)
        _log.warning("%s %s", claim.cache or f"Process {claim.drafts[0].pid}", reason)

    def _drafts(self) -> list[Draft]:
        listed = (PidFile(path).draft for node in self._nodes for path in node.root.glob("pid-files/*"))
        return [draft for draft in listed if draft and _is_running(draft)]

    def _running(self, measure: Callable[[int], int]) -> Iterator[Claim]:
        return (Claim(measure(draft.pid), [draft]) for draft in self._drafts())

    def _stored(self, weigh: Callable[[os.stat_result], int]) -> Iterator[Claim]:
        device = self._home.root.stat().st_dev

        def total(files: list[os.stat_result], *, are_packages: bool) -> int:
            here = [file for file in files if file.st_dev == device]
            if are_packages:
                # Environments link to them, and a file's space stays taken until its last name is gone.
                names = Counter(file.st_ino for file in here)
                here = [file for file in here if file.st_nlink <= names[file.st_ino]]
            return sum({file.st_ino: weigh(file) for file in here}.values())

        # A cache outlives its workers, so it is a claim even with none.
        users: dict[Path, list[Draft]] = {folder: [] for folder in self._package_caches}
        users |= {folder: [] for node in self._nodes for folder in node.draft_caches()}
        # A volume is never emptied, so all that can be done is to end the drafts that fill it.
        writers: dict[str, list[Draft]] = {}
        for draft in self._drafts():
            for volume in draft.holdings.volumes:
                writers.setdefault(volume, []).append(draft)
            files = [file for folder in draft.holdings.scratch for file in usage.files_in(folder)]
            files += [file for file in usage.open_files_under(draft.pid) if not file.st_nlink]
            yield Claim(total(files, are_packages=draft.holdings.is_build), [draft])
            if draft.holdings.cache:
                users.setdefault(Path(draft.holdings.cache), []).append(draft)
        for cache, drafts in users.items():
            amount = total(usage.files_in(str(cache)), are_packages=cache in self._package_caches)
            yield Claim(amount, drafts, cache)
        for volume, drafts in writers.items():
            yield Claim(total(usage.files_in(volume), are_packages=False), drafts)


def _mebibytes(size: int) -> str:
    return f"{size / MB:,.0f}Mi"


def _memory_under(keeper: int) -> int:
    return usage.memory_under(keeper, unmapped=usage.unmapped_memory_under(keeper))


def _is_running(draft: Draft) -> bool:
    """A supervisor that is killed leaves its PID files behind, and the pids may go to other programs."""
    return processes.parent(draft.pid) == draft.supervisor


def _kill(draft: Draft) -> bool:
    """Whether it had any process left."""
    found = processes.children(draft.pid) if _is_running(draft) else []
    # A child may lead a process group, so kill both the group (-pid) and the child.
    # The keeper or reaper ends any descendant that survives.
    for target in [*(-pid for pid in found), *found]:
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)
    return not all(map(processes.has_ended, found))


def _wait(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.005)


def protect(home: Home) -> None:
    """Declares that this process runs production, and keeps an evictor running for as long as it lives."""
    if not is_production.is_set():
        is_production.set()
        if sys.platform == "linux":
            threading.Thread(target=_keep_evictor, args=(home,), name="evictor", daemon=True).start()


def dismiss() -> None:
    """Ends the evictor, for a process that is about to exit and should leave nothing behind."""
    for evictor in _evictors:
        evictor.kill()
        evictor.wait()


def _keep_evictor(home: Home) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(home.root)]
    while True:
        with contextlib.suppress(OSError):
            home.evictor_lock.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A machine needs only one, so the other protected actors of a Ray node wait here.
            with locked_folder(home.evictor_lock), subprocess.Popen(command, stdin=subprocess.PIPE) as own:
                _evictors[:] = [own]
                own.wait()
        time.sleep(1)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s evictor %(message)s")
    evictor = Evictor(Home(Path(sys.argv[1])))
    # Each has a thread, since a large cache takes seconds to measure.
    for resource in (evictor.memory, evictor.processes, evictor.space, evictor.inodes):
        threading.Thread(target=evictor.watch, args=(resource,), daemon=True).start()
    sys.stdin.read()


if __name__ == "__main__":
    main()
