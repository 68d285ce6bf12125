"""What differs between two packed folders, for a person to read."""

import difflib
import hashlib
from collections.abc import Iterator
from pathlib import Path

from ppl import archive
from ppl.api.proposal import Section
from ppl.limits import MB

_LARGEST_TEXT = 1 * MB
# difflib's time can grow with the square of a file, so a longer one is shown as removed and added whole.
_LONGEST_MATCHED = 5_000


def folder_diff(label: str, old: Path | None, new: Path) -> Iterator[Section]:
    before = {member.name: member for member in archive.members(old)} if old else {}
    after = {member.name: member for member in archive.members(new)}
    for name in sorted(before.keys() | after.keys()):
        was = before[name].read(old) if old and name in before else None
        now = after[name].read(new) if name in after else None
        if was == now:
            continue
        title = f"{label}: {name}" + (" (new)" if was is None else " (removed)" if now is None else "")
        old_lines, new_lines = _lines(was), _lines(now)
        if old_lines is None or new_lines is None:
            yield Section(
                title=title,
                kind="text",
                lines=[f"Not shown, being binary or over 1 MB: {_summary(was)} -> {_summary(now)}"],
            )
        else:
            yield Section(
                title=title,
                kind="diff",
                lines=line_diff(old_lines, new_lines) or ["@@ only line ends differ @@"],
            )


def line_diff(old: list[str], new: list[str]) -> list[str]:
    if max(len(old), len(new)) > _LONGEST_MATCHED:
        return [
            f"@@ -1,{len(old)} +1,{len(new)} @@",
            *(f"-{line}" for line in old),
            *(f"+{line}" for line in new),
        ]
    # The first two lines only name the files.
    return list(difflib.unified_diff(old, new, lineterm=""))[2:]


def _lines(content: bytes | None) -> list[str] | None:
    if content is not None and (len(content) > _LARGEST_TEXT or b"\0" in content):
        return None
    # Bytes split only where Python's own parser does, so the lines shown are the lines that run.
    return [line.decode(errors="backslashreplace") for line in (content or b"").splitlines()]


def _summary(content: bytes | None) -> str:
    return (
        "absent"
        if content is None
        else f"{len(content):,} bytes, sha256 {hashlib.sha256(content).hexdigest()[:12]}"
    )
