"""Runs workers on this machine, each confined, in its component's environment, under a keeper."""

import asyncio
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pipelogic
import ppl
from ppl import sandbox
from ppl.build.node import NodeState
from ppl.progress import Channel, Progress
from ppl.runtime import allocator
from ppl.runtime.drivers import Listener, Worker
from ppl.runtime.drivers.process import WorkerProcess
from ppl.runtime.plan import WorkerPlan
from ppl.runtime.policy import Quota
from ppl.worker.codec import encode
from ppl.worker.frames import SETUP

_PACKAGES = [Path(package.__path__[0]) for package in (ppl, pipelogic)]
_KEEPER = Path(__file__).with_name("keeper") / "main.py"
_BOOT = "from ppl.worker.boot import main; main()"


@dataclass(frozen=True)
class _Place:
    source: Path
    environment: Path
    cache: Path
    files: dict[str, Path | None]


class LocalDriver:
    warnings: Collection[str] = ()

    def __init__(self, node: NodeState, hidden: Path, node_id: str = "local") -> None:
        """`hidden` is the folder that holds the node's state, of which a worker sees only its own share."""
        self._node = node
        self._hidden = hidden
        self._node_id = node_id
        self._quota = Quota()

    def set_quota(self, quota: Quota) -> None:
        self._quota = quota

    async def start(self, plan: WorkerPlan, setup: bytes, listener: Listener, progress: Progress) -> Worker:
        loop = asyncio.get_running_loop()

        def relay(channel: Channel, text: str) -> None:
            loop.call_soon_threadsafe(progress, channel, text)

        place = await asyncio.to_thread(self._prepare, plan, relay)
        scratch = self._node.scratch()
        discard = partial(self._node.discard, scratch)
        try:
            work, variables = self._furnish(scratch, place)
            worker = WorkerProcess(
                [sys.executable, "-I", "-S", str(_KEEPER)],
                self._keeper_arguments(place, scratch, work),
                variables,
                work,
                listener,
                discard,
            )
        except BaseException:
            discard()
            raise
        worker.node_id = self._node_id
        files = {key: path and str(path) for key, path in place.files.items()}
        worker.send(SETUP, 0, [setup, encode({"source": str(place.source), "files": files})])
        return worker

    async def close(self) -> None:
        pass

    def _prepare(self, plan: WorkerPlan, progress: Progress) -> _Place:
        node = self._node
        return _Place(
            node.source(plan.digest),
            node.environment(plan.digest, plan.lock, progress),
            node.cache(plan.cache),
            {
                key: node.file(file.digest, file.name, file.is_folder) if file else None
                for key, file in plan.files.items()
            },
        )

    def _furnish(self, scratch: Path, place: _Place) -> tuple[Path, dict[str, str]]:
        """The worker's writable folder, and its variables."""
        work, library = scratch / "work", scratch / "lib"
        work.mkdir()
        # Links, because the folder that holds these packages also holds the server's own dependencies.
        library.mkdir()
        for package in _PACKAGES:
            (library / package.name).symlink_to(package)
        variables = sandbox.environment(scratch=work, cache=place.cache)
        return work, {
            **variables,
            **allocator.VARIABLES,
            "PATH": f"{place.environment / 'bin'}:{variables['PATH']}",
            "PYTHONPATH": str(library),
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PPL_CACHE_DIR": str(place.cache),
        }

    def _keeper_arguments(self, place: _Place, scratch: Path, work: Path) -> list[str]:
        landlock = "" if sandbox.level() == "none" else sandbox.__path__[0]
        own = [*_PACKAGES, scratch, place.source, place.environment, *filter(None, place.files.values())]
        command = [place.environment / "bin" / "python", "-P", "-c", _BOOT]
        return [
            str(each) for each in (landlock, *self._system, *own, "--", work, place.cache, "--", *command)
        ]

    @cached_property
    def _system(self) -> list[str]:
        return sandbox.system_paths(hidden=[self._hidden])
