"""What a machine keeps in order to run components: sources, environments, programs, files and caches.

Everything is made in a scratch folder and renamed into place, and is renamed away before it is removed. So a
folder that exists is whole, whenever a process is killed.
"""

import contextlib
import fcntl
import hashlib
import math
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ppl import limits
from ppl.build import disk, drafts
from ppl.build.drafts import Holdings, PidFile
from ppl.build.lock import Lock, read_lock
from ppl.errors import PplError
from ppl.hosts import Network
from ppl.progress import Progress, silent

if TYPE_CHECKING:
    from ppl.build.uv import Uv

# The temporary folders in use, each with its node and the thread that made it.
_temporaries: dict[Path, tuple["NodeState", int]] = {}


class NodeState:
    def __init__(self, root: Path, fetch: Callable[[str], Path]) -> None:
        """`fetch` gives the path of the blob with a digest."""
        self.root = root.absolute()
        self._fetch = fetch
        # Gives the hosts to which a build's code is held.
        self.network: Callable[[], Network] = lambda: True

    @property
    def package_cache(self) -> Path:
        """Downloaded packages, which environments share by hard links."""
        return Path(os.environ.get("PPL_PACKAGE_CACHE") or self.own_package_cache).absolute()

    @property
    def own_package_cache(self) -> Path:
        """The only one that ppl clears, since one that PPL_PACKAGE_CACHE names may serve other programs."""
        return self.root / "packages"

    def source(self, digest: str, *, unpacked: Path | None = None) -> Path:
        """The component's folder. A build hands over the one that it has `unpacked` in a scratch folder."""

        def make(draft: Path) -> None:
            from ppl.archive import unpack

            if unpacked:
                unpacked.rename(draft)
            else:
                unpack(self._fetch(digest), draft, limits.PACKAGE)

        return self._made("sources", digest, make)

    def environment(
        self, digest: str, lock: str, progress: Progress = silent, *, unpacked: Path | None = None
    ) -> Path:
        """The virtual environment for `lock`. Packages that the lock names by path come from `digest`."""

        def make(draft: Path) -> None:
            from ppl.build.environment import create_environment

            source = unpacked or self.source(digest)
            with self.uv(locked, progress) as uv:
                create_environment(draft, locked, source, uv)

        locked = read_lock(lock)
        self._system(locked, progress)
        return self._made("environments", _environment_key(lock), make)

    @contextlib.contextmanager
    def uv(self, lock: Lock, progress: Progress) -> Iterator["Uv"]:
        """uv, set up for the interpreter and the system packages of `lock`."""
        from ppl.build.interpreters import locked_python
        from ppl.build.uv import Uv

        system = self._system(lock, progress)
        with self.temporary() as scratch:
            python = locked_python(lock, system)
            yield Uv(python, system, scratch, self.package_cache, self.root, progress, self.network())

    def _system(self, lock: Lock, progress: Progress) -> Path | None:
        """The folder of the lock's conda packages, if it has any."""

        def make(draft: Path) -> None:
            from ppl.build import conda

            with self.temporary() as scratch:
                conda.install(lock.conda, draft, self.root / "system" / _system_key(lock), scratch, progress)

        return self._made("system", _system_key(lock), make) if lock.conda else None

    def file(self, digest: str, name: str, is_folder: bool) -> Path:
        """A read-only file or folder called `name`."""
        # Names are users' text. The end is kept, since loaders go by the extension.
        leaf = name.replace("/", "_").replace("\0", "_").encode()[-255:].decode(errors="ignore")
        leaf = leaf if leaf.strip(".") else "file"

        def make(draft: Path) -> None:
            from ppl.archive import unpack

            draft.mkdir()
            blob = self._fetch(digest)
            if is_folder:
                if drafts.gives_way.is_set():
                    disk.require_room(draft, blob.stat().st_size, f"A copy of the folder {leaf}")
                unpack(blob, draft / leaf, limits.FILE)
            else:
                try:
                    os.link(blob, draft / leaf)
                except OSError:
                    shutil.copyfile(blob, draft / leaf)
            for path in draft.rglob("*"):
                if path.is_file():
                    path.chmod(path.stat().st_mode & 0o555)

        return self._made("files", f"{digest}-{_hash(f'{is_folder} {leaf}')[:8]}", make) / leaf

    def cache(self, name: str) -> Path:
        """A writable folder that outlives deploys."""
        return self._made("caches", name, Path.mkdir)

    def scratch(self) -> Path:
        """A new, empty folder. `discard` it when done; `collect` does so once this process is gone."""
        return Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=self._area("scratch")))

    @contextlib.contextmanager
    def temporary(self) -> Iterator[Path]:
        folder = self.scratch()
        _temporaries[folder] = self, threading.get_ident()
        try:
            yield folder
        finally:
            del _temporaries[folder]
            disk.remove(folder)

    def pid_file(
        self, scratch: list[Path], cache: Path | None, *, is_build: bool = False, volumes: Iterable[Path] = ()
    ) -> PidFile:
        """For a process that is about to start, and that can write to those folders."""
        if cache and cache.parent == self.root / "caches":
            # The mark outlasts the process. A runtime that becomes protected keeps its caches, unmarked.
            mark = self._area("draft-caches") / cache.name
            mark.unlink(missing_ok=True) if drafts.is_production.is_set() else mark.touch()
        holdings = Holdings(
            scratch=list(map(str, scratch)),
            cache=str(cache or ""),
            is_build=is_build,
            volumes=list(map(str, volumes)),
        )
        return PidFile.create(self._area("pid-files"), holdings)

    def draft_caches(self) -> list[Path]:
        """Those that a draft was the last to be given."""
        return [self.root / "caches" / mark.name for mark in self.root.glob("draft-caches/*")]

    def collect(
        self, digests: Collection[str], locks: Collection[str], caches: Collection[str], older_than: float
    ) -> int:
        """Remove what is not named and was last asked for over `older_than` seconds ago. Gives the count."""
        kept_digests, kept_caches = set(digests), set(caches)
        kept_environments = {_environment_key(lock) for lock in locks}
        kept_systems = {_system_key(read_lock(lock)) for lock in locks}
        is_kept: dict[str, Callable[[str], bool]] = {
            "sources": kept_digests.__contains__,
            "files": lambda name: name.rpartition("-")[0] in kept_digests,
            "environments": kept_environments.__contains__,
            "system": kept_systems.__contains__,
            "caches": kept_caches.__contains__,
            "draft-caches": lambda name: (self.root / "caches" / name).exists(),
        }
        cutoff = time.time() - older_than
        unused = [
            path
            for area, kept in is_kept.items()
            for path in self._area(area).iterdir()
            if not kept(path.name)
        ]
        # What a killed process left can be a whole environment, and nobody will ask for it again.
        left = (path for area in ("scratch", "pid-files") for path in self._area(area).iterdir())
        abandoned = [path for path in left if not _is_owned(path)]
        for path in abandoned:
            disk.remove(path)
        removed = sum(self._remove(path, cutoff) for path in unused)
        disk.trim_package_cache(self.own_package_cache, limits.PACKAGE_CACHE.value)
        return len(abandoned) + removed

    def remove_caches(self, pattern: str, kept: Collection[str]) -> None:
        """At once, however recently they were used."""
        for path in self._area("caches").glob(pattern):
            if path.name not in kept:
                self._remove(path, cutoff=math.inf)

    def _remove(self, path: Path, cutoff: float) -> bool:
        try:
            if path.stat().st_mtime > cutoff:
                return False
            with self.temporary() as trash:
                moved = path.rename(trash / "removed")
                if moved.stat().st_mtime > cutoff:  # Someone asked for it just before the move.
                    with contextlib.suppress(OSError):
                        moved.rename(path)
                    return False
        except FileNotFoundError:
            return False
        return True

    def _made(self, area: str, key: str, make: Callable[[Path], None]) -> Path:
        if "/" in key or key in ("", ".", ".."):
            raise PplError("invalid", f"{key!r} cannot name a folder among a node's {area}.")
        path = self.root / area / key
        if _touch(path):
            return path
        # Locks are shared by hash so that their files need no collecting. Each area has its own, since an
        # environment is made while asking for a source.
        with (self._area("locks") / f"{area}-{_hash(key)[:2]}").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _touch(path):
                with self.temporary() as staging:
                    make(staging / "draft")
                    os.utime(staging / "draft")
                    (staging / "draft").rename(self._area(area) / key)
        return path

    def _area(self, name: str) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name


def build_pid_file() -> PidFile:
    """For a step of the build that this thread runs. A build writes only to its temporary folders."""
    this_thread = threading.get_ident()
    own = {path: node for path, (node, thread) in _temporaries.copy().items() if thread == this_thread}
    if not (node := next(iter(own.values()), None)):
        return PidFile()
    cache = node.package_cache if node.package_cache == node.own_package_cache else None
    return node.pid_file(list(own), cache, is_build=True)


def _touch(path: Path) -> bool:
    """Mark `path` as just used, if it exists."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def _environment_key(lock: str) -> str:
    # Requirements that are written differently but resolve alike share an environment.
    lock = msgspec.structs.replace(read_lock(lock), fingerprint="", conda_specs=[]).text()
    # An environment is tied to the interpreter that it links to.
    return _hash(f"{sys.base_prefix} {sys.implementation.cache_tag}\n{lock}")[:32]


def _system_key(lock: Lock) -> str:
    return _hash(" ".join(f"{each.file} {each.sha256}" for each in lock.conda))[:16]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _is_owned(scratch: Path) -> bool:
    try:
        os.kill(int(scratch.name.partition("-")[0]), 0)
    except (ValueError, ProcessLookupError, PermissionError):
        return False
    return True
