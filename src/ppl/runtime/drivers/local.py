"""Runs workers on this machine, each confined, in its component's environment, under a keeper."""

import asyncio
import os
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

import pipelogic
import ppl
from ppl import hosts, limits, sandbox
from ppl.build import disk
from ppl.build import environment as environments
from ppl.build.node import NodeState
from ppl.build.project_view import link_folders
from ppl.errors import PplError
from ppl.graph.volumes import variable
from ppl.home import Home
from ppl.progress import Channel, Progress
from ppl.runtime import allocator, volumes
from ppl.runtime.drivers import Listener, Worker
from ppl.runtime.drivers.egress import Egress
from ppl.runtime.drivers.keeper.orders import Orders
from ppl.runtime.drivers.process import WorkerProcess, in_own_thread
from ppl.runtime.plan import Mount, WorkerPlan
from ppl.runtime.policy import Quota
from ppl.runtime.request_log import RequestLog
from ppl.worker.codec import encode
from ppl.worker.frames import SETUP

_PACKAGES = [Path(package.__path__[0]) for package in (ppl, pipelogic)]
_KEEPER = Path(__file__).with_name("keeper") / "__main__.py"
# The working folder is taken off the import path by hand, since Python before 3.11 has no -P.
_BOOT = "import sys; del sys.path[0]; from ppl.worker.boot import main; main()"


@dataclass(frozen=True)
class _Place:
    system: list[str]
    source: Path
    environment: Path
    cache: Path
    files: dict[str, Path | None]
    volumes: dict[Mount, Path] = field(default_factory=dict)


class LocalDriver:
    def __init__(self, node: NodeState, hidden: Path, node_id: str = "local") -> None:
        """`hidden` is the folder that holds the node's state, of which a worker sees only its own share."""
        self.warnings: set[str] = set()
        self._node = node
        self._hidden = hidden
        self._node_id = node_id
        self._quota = Quota()
        node.network = lambda: self._quota.network
        # Each with the network that it was given.
        self._workers: dict[WorkerProcess, hosts.Network] = {}
        self._volumes = volumes.Opener(Home(hidden), node)
        # By the name of the cache.
        self._throwaway_caches: dict[str, Path] = {}
        self._request_log: RequestLog | None = None

    def set_quota(self, quota: Quota) -> None:
        self._quota = quota
        for worker in self._workers:
            worker.set_quota(quota)
            # A process cannot be given a new seccomp filter from outside, and its connections would stay.
            if hosts.gain(quota.network, self._workers[worker]):
                worker.end("was stopped, because its runtime allows fewer hosts now")

    async def start(self, plan: WorkerPlan, setup: bytes, listener: Listener, progress: Progress) -> Worker:
        if sys.platform != "linux" and (plan.limits.memory or self._quota.memory):
            self.warnings.add("Limits on memory are enforced only on Linux, so here they do nothing.")
        loop = asyncio.get_running_loop()

        def relay(channel: Channel, text: str) -> None:
            loop.call_soon_threadsafe(progress, channel, text)

        if plan.throwaway and not plan.prepared_cache and plan.cache not in self._throwaway_caches:
            self._throwaway_caches[plan.cache] = self._node.scratch()
        if plan.replay and not self._request_log:
            self._request_log = RequestLog(plan.replay.request_log, plan.replay.budget)
        place = await in_own_thread(partial(self._prepare, self._bounded(plan), relay))
        async with self._volumes.opened(plan, place.source) as (source, folders, locks):
            plan = self._bounded(plan)  # The list may have changed during a build.
            return self._launch(plan, replace(place, source=source, volumes=folders), setup, listener, locks)

    async def close(self) -> None:
        await in_own_thread(self._volumes.close)
        for folder in self._throwaway_caches.values():
            await in_own_thread(partial(disk.remove, folder))

    def _bounded(self, plan: WorkerPlan) -> WorkerPlan:
        """The plan within the runtime's present list of hosts. Raises if this machine cannot enforce it."""
        bound = self._quota.network
        if not isinstance(plan.network, bool) and (cut := hosts.beyond(plan.network, bound)):
            self.warnings.add(f"The runtime's --network does not allow {', '.join(cut)}.")
        plan = msgspec.structs.replace(plan, network=hosts.within(plan.network, bound))
        _require_means(plan)
        return plan

    def _prepare(self, plan: WorkerPlan, progress: Progress) -> _Place:
        node = self._node
        Egress.prepare(plan)
        return _Place(
            self._system,
            node.source(plan.digest),
            node.environment(plan.digest, plan.lock, progress),
            self._cache(plan),
            {
                key: node.file(file.digest, file.name, file.is_folder) if file else None
                for key, file in plan.files.items()
            },
        )

    def _cache(self, plan: WorkerPlan) -> Path:
        if not plan.throwaway:
            return self._node.cache(plan.cache)
        return Path(plan.prepared_cache) if plan.prepared_cache else self._throwaway_caches[plan.cache]

    def _launch(
        self, plan: WorkerPlan, place: _Place, setup: bytes, listener: Listener, locks: list[int]
    ) -> WorkerProcess:
        scratch, loop = self._node.scratch(), asyncio.get_running_loop()
        egress = Egress(plan)

        def log(line: str) -> None:
            if worker in self._workers:
                listener.on_output(f"{line}\n".encode())

        async def clean_up(is_cache_full: bool) -> None:
            del self._workers[worker]
            egress.close()
            if is_cache_full:
                # Or else the worker's replacement would be ended at once.
                await in_own_thread(partial(disk.empty, place.cache))
            await in_own_thread(partial(disk.remove, scratch))

        try:
            egress.open(scratch, self._request_log, lambda line: loop.call_soon_threadsafe(log, line))
            self._orders(plan, place, scratch, egress.network).save(orders := str(scratch / "orders"))
            keeper = [sys.executable, "-I", "-S", str(_KEEPER), orders]
            variables = _furnish(scratch, place, plan.network) | egress.variables
            pid_file = self._node.pid_file([scratch], place.cache, volumes=place.volumes.values())
            worker = WorkerProcess(
                keeper, variables, scratch / "work", plan.limits.memory, listener, clean_up, pid_file, locks
            )
        except BaseException:
            egress.close()
            disk.remove(scratch)
            raise
        self._workers[worker] = plan.network
        worker.node_id = self._node_id
        worker.set_quota(self._quota)
        config = {key: path and str(path) for key, path in place.files.items()} | egress.stand_ins
        worker.send(SETUP, 0, [setup, encode({"source": str(place.source), "config": config})])
        return worker

    def _orders(self, plan: WorkerPlan, place: _Place, scratch: Path, network: hosts.Network) -> Orders:
        own = [*_PACKAGES, scratch, place.source, *filter(None, place.files.values())]
        own += environments.readable(place.environment)
        return Orders(
            command=[str(place.environment / "bin" / "python"), "-c", _BOOT],
            is_confined=sandbox.level() != "none",
            read=[*place.system, *map(str, own)],
            write=[str(scratch / "work"), str(place.cache), *map(str, place.volumes.values())],
            scratch=str(scratch),
            cache=str(place.cache),
            network=network,
            is_throwaway=plan.throwaway,
            output_rate=limits.OUTPUT.value,
        )

    @cached_property
    def _system(self) -> list[str]:
        return sandbox.system_paths(hidden=[self._hidden])


def _require_means(plan: WorkerPlan) -> None:
    sandbox.require_means(plan.network)
    if plan.throwaway and sandbox.level() == "none":
        raise PplError(
            "unavailable", "This machine has no sandbox, so it cannot stop a worker keeping files."
        )


def _furnish(scratch: Path, place: _Place, network: hosts.Network) -> dict[str, str]:
    """Makes the worker's folders, and gives its variables."""
    work, library = scratch / "work", scratch / "lib"
    work.mkdir()
    link_folders(work, volumes.by_path(place.volumes))
    # Links, because the folder that holds these packages also holds the server's own dependencies.
    library.mkdir()
    for package in _PACKAGES:
        (library / package.name).symlink_to(package)
    variables = sandbox.environment(scratch=work, cache=place.cache)
    return {
        **variables,
        **allocator.VARIABLES,
        # Without it, Hugging Face's libraries retry for a long time before they look in the cache.
        **({} if network else {"HF_HUB_OFFLINE": "1"}),
        **({"PPL_CGROUPS": "none"} if os.environ.get("PPL_CGROUPS") == "none" else {}),
        **environments.variables(place.environment, place.source),
        "PYTHONPATH": str(library),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PPL_CACHE_DIR": str(place.cache),
        **{variable(mount.name): str(folder) for mount, folder in place.volumes.items()},
    }
