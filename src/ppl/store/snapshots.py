"""A folder's content as blobs: one that lists its entries, and one for each chunk of each file.

Untrusted code writes to the folder while it is read. So every name is opened from its parent's descriptor,
no link is followed, and no file is parsed: a SQLite database is copied as bytes, under SQLite's own locks.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import stat
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from ppl.build import disk
from ppl.home import flush
from ppl.limits import MB
from ppl.store.blobs import Blobs

_CHUNK = 4 * MB
_DEEPEST, _LONGEST_PATH = 100, 2048
_READS_OF_A_CHANGING_FILE = 3

_SQLITE_HEADER = b"SQLite format 3\0"
# The length and start of the locks of https://www.sqlite.org/lockingv3.html and /walformat.html.
_SHARED_LOCK = 510, 0x40000002
# A reader in slot 0 keeps checkpoints out of the database, and one in slot 1 keeps the log from restarting.
_WAL_READ_LOCKS = 2, 123
_WAL_HEADER_BYTES = 32
_LOCK_SECONDS, PATIENCE_SECONDS = 1, 30


class Entry(Struct, frozen=True, array_like=True):
    # In bytes, since a name need not be text. A folder comes before what it holds.
    path: bytes
    mode: int
    mtime_ns: int
    size: int = 0
    # The offset and digest of each. What lies between them is a hole.
    chunks: list[tuple[int, str]] = []
    # A symbolic link's text, or the first path of a file that has several.
    target: bytes = b""


class Tree:
    """A folder as it was at one time. `chunk_path` finds a chunk by its digest."""

    def __init__(self, entries: list[Entry], chunk_path: Callable[[str], Path]) -> None:
        self.entries, self._chunk_path = entries, chunk_path

    @classmethod
    def load(cls, digest: str, chunk_path: Callable[[str], Path]) -> "Tree":
        return cls(msgspec.msgpack.decode(chunk_path(digest).read_bytes(), type=list[Entry]), chunk_path)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries if not entry.target)

    @property
    def digests(self) -> set[str]:
        return {digest for entry in self.entries for _, digest in entry.chunks}

    def write_to(self, folder: Path, *, is_durable: bool = True) -> None:
        """`folder` is empty, and no other process can reach it."""
        root = os.fsencode(folder) + b"/"
        # Links come last, so nothing is written through one.
        for entry in sorted(self.entries, key=lambda entry: stat.S_ISLNK(entry.mode)):
            if stat.S_ISDIR(entry.mode):
                os.mkdir(root + entry.path, entry.mode & 0o777 | 0o700)
            elif stat.S_ISLNK(entry.mode):
                os.symlink(entry.target, root + entry.path)
            elif entry.target:
                os.link(root + entry.target, root + entry.path)
            else:
                with open(root + entry.path, "xb") as file:
                    for offset, chunk in self._chunks(entry):
                        disk.require_room(folder, len(chunk), "A copy of the volume")
                        file.seek(offset)
                        file.write(chunk)
                    file.truncate(entry.size)
                    os.chmod(file.fileno(), entry.mode & 0o777)
                    os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))
                    if is_durable:
                        os.fsync(file.fileno())
        for parent, _, _ in os.walk(folder) if is_durable else ():
            flush(parent)

    def as_tar(self) -> Iterator[bytes]:
        """Without symbolic links, which could lead anywhere on the machine that unpacks it."""
        for entry in self.entries:
            if stat.S_ISLNK(entry.mode):
                continue
            member = tarfile.TarInfo(os.fsdecode(entry.path))
            member.type = tarfile.DIRTYPE if stat.S_ISDIR(entry.mode) else tarfile.REGTYPE
            member.size, member.mode, done = entry.size, entry.mode & 0o777, 0
            yield member.tobuf()
            for offset, chunk in self._chunks(entry):
                yield from _zeros(offset - done)
                yield chunk
                done = offset + len(chunk)
            yield from _zeros(entry.size - done + -entry.size % tarfile.BLOCKSIZE)
        yield from _zeros(2 * tarfile.BLOCKSIZE)

    def _chunks(self, entry: Entry) -> Iterator[tuple[int, bytes]]:
        for offset, digest in entry.chunks:
            chunk = self._chunk_path(digest).read_bytes()
            if hashlib.sha256(chunk).hexdigest() != digest:
                raise OSError(errno.EIO, "Its stored copy is damaged", os.fsdecode(entry.path))
            yield offset, chunk


class Capture:
    """Reads folders into `staging`, where a chunk that is already a blob becomes a link to it.

    Only one may read a folder at a time, since a process loses its locks on a file when it closes any copy.
    """

    def __init__(self, blobs: Blobs, staging: Path, patience: float = PATIENCE_SECONDS) -> None:
        self._blobs, self._staging = blobs, staging
        # The seconds left to wait for locked databases. After that each gets one try.
        self.patience = patience
        self._unsynced: set[str] = set()
        # By inode, the files that have several names.
        self._linked: dict[int, Entry] = {}

    def read(self, folder: Path) -> Tree:
        self._linked = {}
        with _opened(os.fsencode(folder), None) as descriptor:
            entries = [] if descriptor is None else list(self._folder(descriptor, b""))
        return Tree(entries, self._staging.joinpath)

    def store(self, tree: Tree) -> tuple[str, dict[str, Path]]:
        """Gives the tree's digest, and every file that must become a blob for it, flushed to the disk."""
        digest = self._add(msgspec.msgpack.encode(tree.entries))
        files = {each: self._staging / each for each in (digest, *tree.digests)}
        for each in files.keys() & self._unsynced:
            flush(files[each])
        return digest, files

    def _folder(self, parent: int, prefix: bytes) -> Iterator[Entry]:
        companions: set[bytes] = set()
        for name in sorted(map(os.fsencode, os.listdir(parent))):
            path = prefix + name
            if path.count(b"/") > _DEEPEST or len(path) > _LONGEST_PATH:
                raise OSError(errno.ENAMETOOLONG, "It lies too deep", os.fsdecode(name))
            if name in companions:
                continue
            with _opened(name, parent) as descriptor:
                if descriptor is None:
                    with contextlib.suppress(OSError):  # It is no link, or it is gone.
                        yield Entry(path, stat.S_IFLNK, 0, target=os.readlink(name, dir_fd=parent))
                elif stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
                    yield Entry(path, status.st_mode, 0)
                    yield from self._folder(descriptor, path + b"/")
                elif status.st_nlink > 1 and (first := self._linked.get(status.st_ino)):
                    yield msgspec.structs.replace(first, path=path, target=first.path)
                else:
                    if os.pread(descriptor, len(_SQLITE_HEADER), 0) == _SQLITE_HEADER:
                        companions |= {name + ending for ending in (b"-journal", b"-wal", b"-shm")}
                        entries = self._database(descriptor, parent, name, prefix)
                    else:
                        entries = [self._settled_file(descriptor, path)]
                    if status.st_nlink > 1:
                        self._linked[status.st_ino] = entries[0]
                    yield from entries

    def _settled_file(self, descriptor: int, path: bytes) -> Entry:
        """A file that never rests, such as a log, is kept as it was last read."""
        for _ in range(_READS_OF_A_CHANGING_FILE):
            entry, status = self._file(descriptor, path), os.fstat(descriptor)
            if (entry.mtime_ns, entry.size) == (status.st_mtime_ns, status.st_size):
                break
        return entry

    def _database(self, descriptor: int, parent: int, name: bytes, prefix: bytes) -> list[Entry]:
        """The file with its journal or log, from which SQLite recovers as it does after a crash."""

        def read() -> list[Entry]:
            entries = [self._file(descriptor, prefix + name)]
            for companion in (name + b"-journal", name + b"-wal"):
                with _opened(companion, parent, stat.S_ISREG) as opened:
                    entries += [] if opened is None else [self._file(opened, prefix + companion)]
            return entries

        def log_state() -> tuple[bool, bytes]:
            with _opened(name + b"-wal", parent, stat.S_ISREG) as log:
                header = b"" if log is None else os.pread(log, _WAL_HEADER_BYTES, 0)
            return os.access(name + b"-shm", os.F_OK, dir_fd=parent, follow_symlinks=False), header

        while True:
            began, patience = time.monotonic(), self.patience
            with self._read_lock(descriptor, *_SHARED_LOCK) as is_shared:
                before = log_state()
                with (
                    _opened(name + b"-shm", parent, stat.S_ISREG) as index,
                    self._read_lock(index, *_WAL_READ_LOCKS) as is_log_held,
                ):
                    entries = read()
                    # The locks miss a first connection, and a restart of the log that had already begun.
                    if is_shared and is_log_held and log_state() == before:
                        return entries
            # A program may keep its database locked for good. Two equal reads show that it was at rest.
            if not (is_shared and is_log_held) and read() == entries:
                return entries
            if self.patience <= 0:
                cause = "The database stays locked and keeps changing"
                raise OSError(errno.EBUSY, cause, os.fsdecode(prefix + name))
            self.patience = patience - (time.monotonic() - began)

    @contextlib.contextmanager
    def _read_lock(self, descriptor: int | None, length: int, start: int) -> Iterator[bool]:
        """Whether it was had in time. A file that does not exist needs none."""
        is_held, began = descriptor is None, time.monotonic()
        while descriptor is not None and not is_held:
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, length, start)
                is_held = True
            except (BlockingIOError, PermissionError):
                if time.monotonic() - began >= min(_LOCK_SECONDS, self.patience):
                    break
                time.sleep(0.001)
        self.patience -= time.monotonic() - began
        try:
            yield is_held
        finally:
            if descriptor is not None:
                fcntl.lockf(descriptor, fcntl.LOCK_UN, length, start)

    def _file(self, descriptor: int, path: bytes) -> Entry:
        status = os.fstat(descriptor)
        chunks = [
            (offset, self._add(os.pread(descriptor, length, offset)))
            for offset, length in _extents(descriptor, status.st_size)
        ]
        return Entry(path, status.st_mode, status.st_mtime_ns, status.st_size, chunks)

    def _add(self, chunk: bytes) -> str:
        digest = hashlib.sha256(chunk).hexdigest()
        if not (path := self._staging / digest).exists():
            try:
                os.link(self._blobs.path(digest), path)
            except FileNotFoundError:
                disk.require_room(self._staging, len(chunk), "A copy of the volume")
                path.write_bytes(chunk)
                self._unsynced.add(digest)
        return digest


@contextlib.contextmanager
def _opened(
    name: bytes,
    parent: int | None,
    is_wanted: Callable[[int], bool] = lambda mode: stat.S_ISREG(mode) or stat.S_ISDIR(mode),
) -> Iterator[int | None]:
    """None for a link, a socket or a pipe, and for what is gone."""
    descriptor = None
    try:
        if is_wanted(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG):
            raise
    try:
        # It may have been replaced since it was looked at.
        yield descriptor if descriptor is not None and is_wanted(os.fstat(descriptor).st_mode) else None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _extents(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each chunk. Holes are skipped, so a sparse file costs only what it holds."""
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(descriptor, offset, os.SEEK_DATA)
            end = min(os.lseek(descriptor, offset, os.SEEK_HOLE), size, offset - offset % _CHUNK + _CHUNK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        if end > offset:
            yield offset, end - offset
        offset = max(end, offset + 1)


def _zeros(count: int) -> Iterator[bytes]:
    return (bytes(min(count - done, _CHUNK)) for done in range(0, count, _CHUNK))
