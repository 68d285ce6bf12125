"""What differs between two files, two packed folders or two values of a parameter, for a person to read."""

import hashlib
import io
import json
import mimetypes
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ppl import archive
from ppl.api.proposal import Section
from ppl.limits import MB
from ppl.services.text_diff import line_diff

_LARGEST_TEXT = 8 * MB
# For a wheel or another archive: its own size, and the size of what it holds.
_LARGEST_ARCHIVE = 32 * MB
# What one comparison may show. The remaining files are listed with their sizes and digests.
_SHOWN_BYTES, _SHOWN_FILES = 4 * MB, 500
# The version in the name of a wheel or a source archive, or of the folder at the top of one.
_VERSION = re.compile(r"-[0-9][^/]*?(?=\.whl$|\.tar\.gz$|\.zip$|\.dist-info/|\.data/|/)")
# How `graph.diff.Change` words a parameter's change, up to the values.
_PARAMETER = re.compile(r"[ +-](add|change|remove) parameter (\S+): ")
_LONGEST_INLINE = 80


class Entry(NamedTuple):
    name: str
    size: int
    digest: str
    # Where its bytes are: at an offset in a file, or in memory for a member of an archive.
    source: tuple[Path, int] | bytes

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        with self.source[0].open("rb") as stream:
            stream.seek(self.source[1])
            return stream.read(self.size)


# By a key that is the same on both sides for the same file.
Entries = dict[str, Entry]


def file_entries(path: Path, name: str, digest: str) -> Entries:
    return {"": Entry(name, path.stat().st_size, digest, (path, 0))}


def folder_entries(path: Path) -> Entries:
    found = []
    with path.open("rb") as stream:
        for member in archive.members(path):
            stream.seek(member.offset)
            digest = hashlib.sha256()
            for start in range(0, member.size, MB):
                digest.update(stream.read(min(MB, member.size - start)))
            found.append(Entry(member.name, member.size, digest.hexdigest(), (path, member.offset)))
    return {entry.name: entry for entry in found}


def compare(label: str, old: Entries, new: Entries) -> Iterator[Section]:
    shown: list[Section] = []
    room, left_out = _SHOWN_BYTES, []
    # Small files first, so that a bulky one cannot crowd out the code.
    for was, now in sorted(_changed(old, new), key=lambda pair: max(each.size for each in pair if each)):
        name = (now or was or _ABSENT).name
        section = _section(f"{label}: {name}", was, now) if len(shown) < _SHOWN_FILES else None
        if section and (size := sum(map(len, section.lines))) <= room:
            room -= size
            shown.append(section)
        else:
            left_out.append(f"{name}: {_summary(was)} -> {_summary(now)}")
    yield from sorted(shown, key=lambda section: section.title)
    if left_out:
        yield Section(
            title=f"{label}: {len(left_out):,} changed, too much to show", kind="text", lines=left_out
        )


_ABSENT = Entry("", 0, "", b"")


def _changed(
    old: Entries, new: Entries, *, opening: bool = True
) -> Iterator[tuple[Entry | None, Entry | None]]:
    """Each pair that differs, and then the pairs inside it if it is an archive."""
    removed = {_VERSION.sub("", key): key for key in sorted(old.keys() - new.keys())}
    # A package under a new version number is compared with the old one.
    partners = {key: key if key in old else removed.pop(_VERSION.sub("", key), None) for key in new}
    pairs = [(None if partner is None else old[partner], new[key]) for key, partner in partners.items()]
    gone = [(old[key], None) for key in sorted(old.keys() - set(partners.values()))]
    for was, now in [*pairs, *gone]:
        if was and now and was.digest == now.digest and (was.name == now.name or not opening):
            continue
        yield was, now
        if opening and now and (inside := _opened(now)):
            yield from _changed(_opened(was) if was else {}, inside, opening=False)


def _opened(entry: Entry) -> Entries:
    """What an archive holds. Empty if it is none, or too large, damaged or ambiguous to be read in full."""
    if entry.size > _LARGEST_ARCHIVE or not entry.name.endswith((".whl", ".zip", ".tar.gz")):
        return {}
    members: Entries = {}
    room = _LARGEST_ARCHIVE
    try:
        for name, content in _members(entry):
            room -= len(content) + tarfile.BLOCKSIZE
            if room < 0 or name in members:
                return {}
            shown = f"{entry.name}/{name}".encode(errors="backslashreplace").decode()
            members[name] = Entry(shown, len(content), hashlib.sha256(content).hexdigest(), content)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, OSError, EOFError, RuntimeError, ValueError):
        return {}
    return members


def _members(entry: Entry) -> Iterator[tuple[str, bytes]]:
    """Reads no member past the limit, whatever size it claims."""
    packed = io.BytesIO(entry.read())
    if entry.name.endswith(".tar.gz"):
        with tarfile.open(fileobj=packed, mode="r:gz") as tar:
            for header in tar:
                stream = tar.extractfile(header) if header.isfile() else None
                if not header.isdir():
                    yield header.name, stream.read(_LARGEST_ARCHIVE) if stream else header.linkname.encode()
    else:
        with zipfile.ZipFile(packed) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as member:
                        yield info.filename, member.read(_LARGEST_ARCHIVE)


def _section(title: str, was: Entry | None, now: Entry | None) -> Section:
    if was is None or now is None:
        title += " (new)" if was is None else " (removed)"
    elif was.name != now.name:
        title += f" (was {was.name})"
    old, new = _lines(was), _lines(now)
    if old is None or new is None:
        return Section(title=title, kind="text", lines=[f"{_summary(was)} -> {_summary(now)}"])
    if lines := line_diff(old, new):
        return Section(title=title, kind="diff", lines=lines)
    if was is None or now is None:
        return Section(title=title, kind="text", lines=["An empty file."])
    said = "The content is the same." if was.digest == now.digest else "Only line ends differ."
    return Section(title=title, kind="text", lines=[said])


def _lines(entry: Entry | None) -> list[str] | None:
    """None for what is not text."""
    if entry and entry.size > _LARGEST_TEXT:
        return None
    content = entry.read() if entry else b""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        content = content.decode("utf-16", errors="backslashreplace").encode()
    if b"\0" in content:
        return None
    # Bytes split only where Python's own parser does, so the lines shown are the lines that run.
    return [line.decode(errors="backslashreplace") for line in content.splitlines()]


def _summary(entry: Entry | None) -> str:
    if entry is None:
        return "absent"
    media_type, encoding = mimetypes.guess_type(entry.name)
    kind = encoding or media_type or Path(entry.name).suffix or "unknown type"
    return f"{entry.size:,} bytes, {kind}, sha256 {entry.digest[:12]}"


def with_long_values_apart(graph: Section) -> list[Section]:
    """A graph's changes, followed by a line diff of each parameter that is too long to read in one line."""
    kept, apart = [], []
    for line in graph.lines:
        found = _PARAMETER.match(line)
        values = _values(line[found.end() :]) if found else []
        if found and any(len(value) > 1 or len(value[0]) > _LONGEST_INLINE for value in values):
            old, new = [] if found[1] == "add" else values[0], [] if found[1] == "remove" else values[-1]
            if lines := line_diff(old, new):
                apart.append(Section(title=f"The parameter {found[2]}", kind="diff", lines=lines))
                line = f"{found[0]}see below"
        kept.append(line)
    return [Section(title=graph.title, kind=graph.kind, lines=kept), *apart]


def _values(text: str) -> list[list[str]]:
    """The lines of each JSON value in `OLD -> NEW`. Empty if one is not JSON, as a secret's name is not."""
    values = []
    while text:
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            return []
        if not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, indent=2 if end > _LONGEST_INLINE else None)
        values.append(value.split("\n"))
        text = text[end:].removeprefix(" -> ")
    return values
