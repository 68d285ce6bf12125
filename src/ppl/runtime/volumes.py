"""A volume on disk, and the locks that say who has it open. Each is a folder in the home:

    volumes/ID/data        what workers see
    volumes/ID/incoming    whole new content, for the moment in which it replaces `data`
    volumes/ID/holders/    a file for each deployment, locked for as long as any of its workers lives

The `holders` folder is itself locked while a worker is let in, and while the content is replaced. The kernel
drops these locks with their processes, so they hold across gateways and survive any crash.
"""

import asyncio
import contextlib
import fcntl
import os
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

from ppl.build import disk
from ppl.build.drafts import gives_way
from ppl.build.node import NodeState
from ppl.build.project_view import link_project, seed
from ppl.errors import PplError
from ppl.graph.volumes import MANUAL
from ppl.home import Home, try_lock
from ppl.runtime.plan import Mount, WorkerPlan

POLL_SECONDS = 0.02


class VolumeFolder:
    def __init__(self, home: Home, volume_id: str) -> None:
        self._home = home
        self.root = home.volumes / volume_id
        self.data, self.holders = self.root / "data", self.root / "holders"
        self._incoming = self.root / "incoming"

    def create(self) -> None:
        self.root.parent.mkdir(mode=0o700, exist_ok=True)
        self.holders.mkdir(parents=True, exist_ok=True)

    def is_open(self, by: str = "", but: str = "") -> bool:
        """Whether a worker lives whose holder's name starts with `by`. Call it with `holders` locked."""
        for path in self.holders.glob(f"{by}*"):
            if path.name != but:
                with _try_lock(path) as is_free:
                    if not is_free:
                        return True
                    path.unlink()
        return False

    @contextlib.contextmanager
    def draft(self, name: str) -> Iterator[Path]:
        """An empty folder for `replace_with`. A crash may have left one with that name."""
        draft = self.root / name
        disk.remove(draft)
        draft.mkdir()
        try:
            yield draft
        finally:
            disk.remove(draft)

    def replace_with(self, draft: Path) -> None:
        """Call it with `holders` locked."""
        draft.rename(self._incoming)
        self.settle()

    def settle(self) -> None:
        """Finishes a replacement, which a crash may have cut short. Call it with `holders` locked."""
        if self._incoming.exists():
            disk.remove(self.data)
            self._incoming.rename(self.data)

    async def admit(self, mount: Mount, holder: str, source: Path) -> int:
        """Waits for its turn, and gives a descriptor for the worker to keep open.

        On first use the volume starts as a copy of what `source` has at its path.
        """
        if gives_way.is_set():
            # An eviction cannot empty a volume, so each restart would take more of production's reserve.
            for free, reserve in (disk.space(self._home.root), disk.inodes(self._home.root)):
                if free < reserve // 2:
                    message = (
                        "A draft with a volume cannot start while the disk is full but for production's part."
                    )
                    raise PplError("unavailable", message, suggestion=MANUAL)
        self.create()
        name = f"{mount.backend_id}.{holder}"
        while True:
            with _try_lock(self.holders) as is_free:
                has_turn = is_free and (mount.overlap or not self.is_open(by=mount.backend_id, but=name))
                if has_turn and self.data.exists() and not self._incoming.exists():
                    descriptor = os.open(self.holders / name, os.O_RDONLY | os.O_CREAT, 0o600)
                    fcntl.flock(descriptor, fcntl.LOCK_SH)
                    return descriptor
            if has_turn:
                await asyncio.to_thread(self._prepare, source, mount.path)
            else:
                await asyncio.sleep(POLL_SECONDS)

    async def wait_until_replaced(self) -> None:
        while True:
            with _try_lock(self.holders) as is_free:
                if is_free:
                    return
            await asyncio.sleep(POLL_SECONDS)

    def _prepare(self, source: Path, path: str) -> None:
        """It takes the lock itself, since its thread goes on when a start is cancelled."""
        with _try_lock(self.holders) as is_free:
            if not is_free:
                return
            self.settle()
            if not self.data.exists():
                with self.draft("seed") as draft:
                    self.replace_with(seed(draft, source, path))


class Opener:
    """Gives the workers of one deployment their volumes."""

    def __init__(self, home: Home, node: NodeState) -> None:
        self._home, self._node = home, node
        self._holder = secrets.token_hex(8)
        self._scratch: list[Path] = []
        # By the volume's name.
        self._throwaways: dict[str, Path] = {}
        self._views: dict[tuple[Path, tuple[Mount, ...]], Path] = {}

    @contextlib.asynccontextmanager
    async def opened(
        self, plan: WorkerPlan, source: Path
    ) -> AsyncIterator[tuple[Path, dict[Mount, Path], list[int]]]:
        """Gives the project as the worker is to see it, the folders, and locks for the worker to inherit."""
        folders, locks = {}, []
        try:
            for mount in plan.volumes:
                if plan.throwaway or not mount.volume_id:
                    folders[mount] = (
                        Path(mount.prepared) if mount.prepared else self._throwaway(mount, source)
                    )
                else:
                    volume = VolumeFolder(self._home, mount.volume_id)
                    locks.append(await volume.admit(mount, self._holder, source))
                    folders[mount] = volume.data
            key = source, tuple(folders)
            if by_path(folders) and key not in self._views:
                view = self._new_folder() / "project"
                self._views[key] = await asyncio.to_thread(link_project, source, view, by_path(folders))
            yield self._views.get(key, source), folders, locks
        finally:
            for lock in locks:
                os.close(lock)

    def close(self) -> None:
        for folder in self._scratch:
            disk.remove(folder)

    def _throwaway(self, mount: Mount, source: Path) -> Path:
        if mount.name not in self._throwaways:
            self._throwaways[mount.name] = seed(self._new_folder(), source, mount.path)
        return self._throwaways[mount.name]

    def _new_folder(self) -> Path:
        self._scratch.append(self._node.scratch())
        return self._scratch[-1]


def by_path(folders: Mapping[Mount, Path]) -> dict[str, Path]:
    return {mount.path: folder for mount, folder in folders.items() if mount.path}


@contextlib.contextmanager
def _try_lock(path: Path) -> Iterator[bool]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield try_lock(descriptor)
    finally:
        os.close(descriptor)
