"""The backup file: a plain tar of backup.json, secret.key, workspace.db and blobs/DIGEST, in that order.

The rows travel as an SQLite file whichever database they came from, so the ordinary migrations bring the
backup of any earlier release up to date.
"""

import contextlib
import hashlib
import os
import re
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec
from sqlalchemy import TableClause, column, delete, func, insert, select, table
from sqlalchemy.orm import Session
from sqlalchemy.schema import Table as Schema

from ppl import __version__
from ppl.errors import PplError
from ppl.limits import MB
from ppl.store.base import Json, Table
from ppl.store.identity import Identity
from ppl.store.oversight import KeptAnswer

FORMAT = 1
KEY, DATABASE = "secret.key", "workspace.db"
_HEADER = "backup.json"
_BLOB = re.compile("blobs/([0-9a-f]{64})")
# The header must stay under a megabyte.
_MOST_NAMED = 100
_END = bytes(2 * tarfile.BLOCKSIZE)


class _Stamp(msgspec.Struct):
    """The part of the header that no later format may change."""

    format: int
    release: str


class Header(_Stamp):
    created_at: float
    # Of the key and the database. A blob's name is its checksum.
    sha256: dict[str, str]
    blobs: int
    # A sentence on each volume whose content it lacks.
    left_out: list[str] = []


class Writer:
    def __init__(self, staging: Path, key: Path, blobs: Mapping[str, Path], left_out: list[str]) -> None:
        """`staging` holds the finished database."""
        checked = {KEY: key, DATABASE: staging / DATABASE}
        sums = {name: _sha256(path) for name, path in checked.items()}
        if rest := left_out[_MOST_NAMED:]:
            left_out = [*left_out[:_MOST_NAMED], f"The backup lacks the content of {len(rest)} more volumes."]
        header = Header(FORMAT, __version__, time.time(), sums, len(blobs), left_out)
        (staging / _HEADER).write_bytes(msgspec.json.encode(header))
        self._members = {_HEADER: staging / _HEADER} | checked
        self._members |= {f"blobs/{digest}": path for digest, path in sorted(blobs.items())}
        self.size = len(_END) + sum(
            len(head) + size + len(padding) for head, _, size, padding in self._parts()
        )

    def chunks(self) -> Iterator[bytes]:
        """Small members share a chunk, since each chunk costs the server a hop between threads."""
        pending = bytearray()
        for head, path, _, padding in self._parts():
            pending += head
            with path.open("rb") as stream:
                while piece := stream.read(MB):
                    pending += piece
                    if len(pending) >= MB:
                        yield bytes(pending)
                        pending.clear()
            pending += padding
        yield bytes(pending + _END)

    def _parts(self) -> Iterator[tuple[bytes, Path, int, bytes]]:
        for name, path in self._members.items():
            member, status = tarfile.TarInfo(name), path.stat()
            member.size, member.mtime, member.mode = status.st_size, int(status.st_mtime), 0o600
            yield member.tobuf(), path, member.size, bytes(-member.size % tarfile.BLOCKSIZE)


def read_header(file: Path) -> Header:
    with _opened(file) as archive:
        return _header(archive)


def unpack(file: Path, staging: Path) -> list[str]:
    """Put the key, the database and each blob in `staging`, all checked. Gives the blobs' digests."""
    with _opened(file) as archive:
        header, found = _header(archive), set[str]()
        while member := archive.next():
            blob = _BLOB.fullmatch(member.name)
            name = blob[1] if blob else member.name
            if not (blob or name in (KEY, DATABASE)) or not member.isfile() or member.issparse():
                raise _damaged(f"It holds {member.name[:200]!r}, which no backup does.")
            if _extract(archive, member, staging / name) != (name if blob else header.sha256.get(name)):
                raise _damaged(f"{member.name} does not match its checksum.")
            found.add(name)
    blobs = sorted(found - {KEY, DATABASE})
    if not found >= {KEY, DATABASE} or len(blobs) != header.blobs:
        raise _damaged("Part of it is missing.")
    return blobs


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(file, "r:") as archive:
            yield archive
    except (tarfile.TarError, msgspec.DecodeError, UnicodeError) as error:
        raise _damaged(f"{error}. If it was compressed, decompress it first.") from None


def _header(archive: tarfile.TarFile) -> Header:
    member = archive.next()
    if not (member and member.name == _HEADER and member.isfile() and member.size < MB):
        raise _damaged(f"It does not begin with {_HEADER}.")
    stream = archive.extractfile(member)
    assert stream is not None
    content = stream.read()
    stamp = msgspec.json.decode(content, type=_Stamp)
    if stamp.format > FORMAT:
        raise too_new(stamp.release)
    return msgspec.json.decode(content, type=Header)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> str:
    source, digest = archive.extractfile(member), hashlib.sha256()
    assert source is not None
    with path.open("wb") as target:
        while piece := source.read(MB):
            digest.update(piece)
            target.write(piece)
        target.flush()
        os.fsync(target.fileno())
    return digest.hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def too_new(release: str) -> PplError:
    return PplError(
        "conflict",
        f"The backup was made by ppl {release[:40]}, in a format that {__version__} cannot read.",
        suggestion=f"Install ppl {release[:40]} or newer on the server.",
    )


def _damaged(detail: str) -> PplError:
    return PplError(
        "invalid",
        "The file is not a backup, or is damaged, so nothing was restored.",
        detail=detail,
        suggestion="Use another copy, or make a new one: ppl server backup FILE",
    )


_BATCH = 500


def count_records(db: Session) -> int:
    """Counts the records with ids. The audit log is left out, because making a backup adds to it."""
    counted = [each for each in _tables() if "seq" in each.columns and each.name != "audit_entries"]
    return sum(db.scalar(select(func.count()).select_from(each)) or 0 for each in counted)


def replace_rows(source: Session, target: Session, reencrypt: Callable[[str], str] = str) -> None:
    """Give `target` the rows of `source` and no others. Both have this release's schema."""
    target.execute(delete(KeptAnswer))
    for schema in reversed(_tables()):
        target.execute(delete(schema))
    for schema in _tables():
        stored = _as_stored(schema)
        encrypted = [each.name for each in schema.columns if each.name.startswith("encrypted")]
        for batch in source.execute(select(stored).execution_options(yield_per=_BATCH)).partitions():
            rows = [row._asdict() for row in batch]
            for row in rows:
                row.update({name: reencrypt(row[name]) for name in encrypted if row[name]})
            target.execute(insert(stored), rows)
        if target.get_bind().dialect.name == "postgresql":
            _advance_sequence(target, schema)


def _tables() -> list[Schema]:
    # A database keeps its own identity, and kept answers are a day's cache that only one key can read.
    local = (Identity.__tablename__, KeptAnswer.__tablename__)
    return [each for each in Table.metadata.sorted_tables if each.name not in local]


def _as_stored(schema: Schema) -> TableClause:
    """JSON stays the text that it is, so a copy never depends on how this release would parse it."""
    columns = (
        column(each.name, None if isinstance(each.type, Json) else each.type) for each in schema.columns
    )
    return table(schema.name, *columns)


def _advance_sequence(db: Session, schema: Schema) -> None:
    if (serial := schema.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(schema.name, serial.name)
        # The sequence only moves forward, because a rollback restores the old rows but not its position.
        db.execute(select(func.setval(sequence, func.greatest(func.max(serial), func.nextval(sequence)))))
