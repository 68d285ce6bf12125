"""Where everything under `PPL_HOME` lives."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        if configured := os.environ.get("PPL_HOME"):
            return cls(Path(configured).expanduser().absolute())
        import platformdirs

        return cls(platformdirs.user_data_path("ppl"))

    @property
    def login(self) -> Path:
        return self.root / "login.json"

    @property
    def results(self) -> Path:
        """Answers too long to print, kept whole for the client."""
        return self.root / "results"

    @property
    def database(self) -> Path:
        return self.root / "workspace.db"

    @property
    def workspace_id(self) -> Path:
        """Names the one database that this home's blobs and key belong with."""
        return self.root / "workspace.id"

    @property
    def database_copies(self) -> Path:
        return self.root / "before-upgrade"

    @property
    def release(self) -> Path:
        """Names the release whose server ran last."""
        return self.root / "release"

    @property
    def server_variables(self) -> Path:
        """It exists while the workspace guards something."""
        return self.root / "server-variables.json"

    @property
    def secret_key(self) -> Path:
        return self.root / "secret.key"

    @property
    def blobs(self) -> Path:
        """Packages and files, each at `blobs/<sha256>`."""
        return self.root / "blobs"

    @property
    def uploads(self) -> Path:
        """Content that has arrived but that no record refers to yet."""
        return self.root / "uploads"

    @property
    def node(self) -> Path:
        """This machine's state as a node: sources, environments and caches. All of it can be rebuilt."""
        return self.root / "node"

    @property
    def ray_node(self) -> Path:
        """The same for Ray's actors. It is apart because a server collects `node` by its own records."""
        return self.root / "ray-node"

    @property
    def run(self) -> Path:
        """Locks, and how to reach the running server and gateway."""
        return self.root / "run"

    @property
    def generations(self) -> Path:
        """A folder for each gateway that a restart has started."""
        return self.run / "gateways"

    def current_generation(self) -> Path:
        """The folder with the records of the gateway that serves."""
        link = self.run / "current"
        return self.run / link.readlink() if link.is_symlink() else self.run

    @property
    def ballast(self) -> Path:
        return self.run / "ballast"

    @property
    def evictor_lock(self) -> Path:
        return self.run / "evictor"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def recordings(self) -> Path:
        """Recorded calls, and what replays of them showed."""
        return self.root / "recordings"

    @property
    def endpoints(self) -> Path:
        """What the gateway keeps for each endpoint, in a folder named by its id: jobs, and uses of keys."""
        return self.root / "endpoints"

    @property
    def volumes(self) -> Path:
        """Users' data, in a folder for each volume. Unlike `node`, it cannot be rebuilt."""
        return self.root / "volumes"

    def jobs_of(self, endpoint_id: str) -> Path:
        return self.endpoints / endpoint_id / "jobs.db"

    def runs_of(self, endpoint_id: str) -> Path:
        return self.endpoints / endpoint_id / "runs.json"


def write_private(path: Path, content: bytes) -> None:
    """Replace `path` in one step, with mode 0600, so that no reader and no crash finds half of it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        draft = Path(staging, path.name)
        draft.touch(0o600)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)


def flush(path: str | Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Takes the file's lock, unless someone has it. Closing the descriptor releases it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Processes take turns. The folder itself is locked, which works on a full or read-only disk too."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)
