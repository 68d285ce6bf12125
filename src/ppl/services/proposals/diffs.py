"""What differs between two files or two packed folders, for a person to read."""

import bisect
import difflib
import hashlib
import io
import mimetypes
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ppl import archive
from ppl.api.proposal import Section
from ppl.limits import MB

_LARGEST_TEXT = 8 * MB
# For a wheel or another archive: its own size, and the size of what it holds.
_LARGEST_ARCHIVE = 32 * MB
# What one comparison may show. The remaining files are listed with their sizes and digests.
_SHOWN_BYTES, _SHOWN_FILES = 4 * MB, 500
# The version in the name of a wheel or a source archive, or of the folder at the top of one.
_VERSION = re.compile(r"-[0-9][^/]*?(?=\.whl$|\.tar\.gz$|\.zip$|\.dist-info/|\.data/|/)")
# Old lines times new lines. A larger stretch with no line to match on is shown as replaced whole.
_LARGEST_STRETCH = 250_000
# Each round looks for lines that are unique within a stretch that the round before left.
_ROUNDS = 4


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


def line_diff(old: list[str], new: list[str]) -> list[str]:
    """A unified diff whose time grows about in step with the files.

    difflib alone can take the square of a file's length. So lines that occur once on each side are matched
    first, as in git's patience diff, and difflib only looks at the short stretches between them.
    """
    lines = []
    for group in _Matcher(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@")
        for action, old_start, old_end, new_start, new_end in group:
            if action == "equal":
                lines += (f" {line}" for line in old[old_start:old_end])
            else:
                lines += (f"-{line}" for line in old[old_start:old_end])
                lines += (f"+{line}" for line in new[new_start:new_end])
    return lines


class _Matcher(difflib.SequenceMatcher[str]):
    """Gives difflib our matches, so that it still groups them into hunks."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[list[int]] = []
        for left, right in _matches(self._old, self._new, 0, 0, _ROUNDS):
            if blocks and (left - blocks[-1][0], right - blocks[-1][1]) == (blocks[-1][2],) * 2:
                blocks[-1][2] += 1
            else:
                blocks.append([left, right, 1])
        return [difflib.Match(*block) for block in [*blocks, [len(self._old), len(self._new), 0]]]


def _matches(
    old: list[str], new: list[str], old_at: int, new_at: int, rounds: int
) -> Iterator[tuple[int, int]]:
    """The numbers of each pair of lines that stay, in order. The lists begin at `old_at` and `new_at`."""
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    yield from ((old_at + step, new_at + step) for step in range(head))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    old_at, new_at = old_at + head, new_at + head
    if anchors := _anchors(old, new) if rounds and old and new else []:
        left = right = 0
        for old_end, new_end in [*anchors, (len(old), len(new))]:
            yield from _matches(
                old[left:old_end], new[right:new_end], old_at + left, new_at + right, rounds - 1
            )
            if old_end < len(old):
                yield old_at + old_end, new_at + new_end
            left, right = old_end + 1, new_end + 1
    elif len(old) * len(new) > _LARGEST_STRETCH:
        # A table with repeated rows has no anchor, but rows that were edited in place still line up.
        if len(old) == len(new):
            yield from ((old_at + step, new_at + step) for step, line in enumerate(old) if line == new[step])
    elif not set(old).isdisjoint(new):
        for left, right, size in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
            yield from ((old_at + left + step, new_at + right + step) for step in range(size))
    yield from ((old_at + len(old) + step, new_at + len(new) + step) for step in range(tail))


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run of lines that occur once on each side, and in the same order on both."""
    old_counts, new_counts = Counter(old), Counter(new)
    place = {line: at for at, line in enumerate(new) if old_counts[line] == new_counts[line] == 1}
    # By length: the new line on which the best run of that length ends.
    ends: list[int] = []
    earlier: dict[int, int | None] = {}
    old_place = {}
    for at, line in enumerate(old):
        if (there := place.get(line)) is not None:
            length = bisect.bisect(ends, there)
            earlier[there], old_place[there] = ends[length - 1] if length else None, at
            ends[length : length + 1] = [there]
    run, last = [], ends[-1] if ends else None
    while last is not None:
        run.append((old_place[last], last))
        last = earlier[last]
    return run[::-1]


def _shared_length(old: list[str], new: list[str]) -> int:
    differing = (at for at, (left, right) in enumerate(zip(old, new, strict=False)) if left != right)
    return next(differing, min(len(old), len(new)))


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
