"""Reads archives that nobody vouches for: only plain files and folders, and only inside the destination."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ppl import limits
from ppl.errors import PplError

_CHUNK = 1 * limits.MB
_MAX_HEADER_BYTES = 16 * limits.KB
_MAX_PATH_BYTES, _MAX_SEGMENT_BYTES, _MAX_DEPTH = 2048, 255, 128
_EXTENDED_HEADERS = (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_PLAIN = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE)


class Member(NamedTuple):
    name: str
    size: int
    is_folder: bool
    is_executable: bool
    offset: int

    def read(self, archive: Path) -> bytes:
        with archive.open("rb") as stream:
            stream.seek(self.offset)
            return stream.read(self.size)


def check(archive: Path, limit: limits.Limit) -> list[Member]:
    """Refuse whatever `unpack` would refuse, from the headers alone."""
    # No member is sparse or compressed, so the content is no larger than the archive.
    limit.check(archive.stat().st_size, "The archive")
    found = list(_scan(archive))
    files: set[str] = set()
    folders: set[str] = set()
    for member in found:
        if member.name in files:
            raise _refusal(member.name, "appears twice")
        (folders if member.is_folder else files).add(member.name)
        above = member.name
        while (above := above.rpartition("/")[0]) and above not in folders:
            folders.add(above)
        limits.ENTRIES.check(len(files) + len(folders), "The archive")
    if clashes := files & folders:
        raise _refusal(min(clashes), "is both a file and a folder")
    return found


def members(archive: Path) -> list[Member]:
    """The files in the archive."""
    return [member for member in _scan(archive) if not member.is_folder]


def read_member(archive: Path, name: str, limit: limits.Limit = limits.PACKAGE) -> bytes | None:
    """The content of one file, or None if the archive has no such file."""
    for member in _scan(archive):
        if member.name == name and not member.is_folder:
            limit.check(member.size, name)
            return member.read(archive)
    return None


def unpack(archive: Path, destination: Path, limit: limits.Limit) -> None:
    """Fill `destination`, which must be new or empty, so that no link in it can lead a write elsewhere."""
    found = check(archive, limit)
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise PplError(
            "conflict", f"{destination} is not an empty folder.", suggestion="Name a new or empty folder."
        )
    destination.mkdir(parents=True, exist_ok=True)
    with archive.open("rb") as stream:
        for member in found:
            path = destination / member.name
            (path if member.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            if not member.is_folder:
                _extract(stream, member, path)


def _extract(stream: IO[bytes], member: Member, path: Path) -> None:
    stream.seek(member.offset)
    mode = 0o777 if member.is_executable else 0o666
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as target:
        for start in range(0, member.size, _CHUNK):
            target.write(stream.read(min(_CHUNK, member.size - start)))


class _Header(tarfile.TarInfo):
    """Refuses odd headers before tarfile acts on them, which can take as much memory as they ask for."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.issym() or self.islnk():
            raise _refusal(self.name, "is a link")
        is_small_header = self.type in _EXTENDED_HEADERS and self.size <= _MAX_HEADER_BYTES
        if self.size < 0 or not (self.type in _PLAIN or is_small_header):
            raise _refusal(self.name, "is not a plain file or folder")
        return super()._proc_member(archive)  # type: ignore[misc]

    def _proc_gnusparse_10(self, member: tarfile.TarInfo, headers: dict[str, str], _: object) -> None:
        raise _refusal(headers.get("GNU.sparse.name", member.name), "is a sparse file")


def _scan(archive: Path) -> Iterator[Member]:
    end = archive.stat().st_size
    try:
        with tarfile.open(archive, "r:", tarinfo=_Header, encoding="utf-8") as tar:
            for count, header in enumerate(iter(tar.next, None), 1):
                limits.ENTRIES.check(count, "The archive")
                if header.issparse() or any(key.startswith("GNU.sparse") for key in header.pax_headers):
                    raise _refusal(header.name, "is a sparse file")
                if not 0 <= header.size <= end - header.offset_data:
                    raise _refusal(header.name, "is cut short")
                header.pax_headers = {}  # tarfile keeps every header until it closes.
                if header.name != "." or not header.isdir():
                    executable = bool(header.mode & 0o100)
                    yield Member(_name(header), header.size, header.isdir(), executable, header.offset_data)
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("the end marker is missing")
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise PplError(
            "invalid", "The archive is not a whole, uncompressed tar file.", detail=str(error)
        ) from None


def _name(header: tarfile.TarInfo) -> str:
    name = header.name.removeprefix("./")
    encoded = name.encode(errors="replace")
    segments = encoded.split(b"/")
    if any(segment in (b"", b".", b"..") for segment in segments):
        raise _refusal(name, "is not a path inside the folder")
    if b"\0" in encoded or encoded.decode() != name:
        raise _refusal(name, "has a name that is not text")
    if (
        len(encoded) > _MAX_PATH_BYTES
        or len(segments) > _MAX_DEPTH
        or max(map(len, segments)) > _MAX_SEGMENT_BYTES
    ):
        raise _refusal(name, "has too long a path")
    return name


def _refusal(name: str, problem: str) -> PplError:
    shown = name[:200].encode(errors="replace").decode()
    return PplError("invalid", f"The archive is refused: {shown} {problem}.", fields={shown: problem})
