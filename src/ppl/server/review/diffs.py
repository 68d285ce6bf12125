"""A proposal's sections as numbered rows, with the part of a line that changed picked out."""

import itertools
import re
from dataclasses import dataclass

from ppl.api.proposal import Section
from ppl.server.review.markup import SHAPED_EMOJI, hides_something

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_KINDS = {"+": "added", "-": "removed", "@": "hunk"}
_WORDS = re.compile(rf"{SHAPED_EMOJI}|\w+|\W")


@dataclass
class Row:
    kind: str
    text: str
    old: int | None = None
    new: int | None = None
    # The slice of `text` that differs from the line that it replaces, or is replaced by.
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Change:
    section: Section
    rows: list[Row]
    has_invisible: bool

    def count(self, kind: str) -> int:
        return sum(row.kind == kind for row in self.rows)


def laid_out(section: Section) -> Change:
    rows = _numbered(section.lines) if section.kind == "diff" else []
    runs = [list(run) for _, run in itertools.groupby(rows, lambda row: row.kind)]
    for before, after in itertools.pairwise(runs):
        if (before[0].kind, after[0].kind) == ("removed", "added") and len(before) == len(after):
            for old, new in zip(before, after, strict=True):
                _pick_out(old, new)
    return Change(section, rows, any(map(hides_something, section.lines)))


def _numbered(lines: list[str]) -> list[Row]:
    rows = []
    # A graph's diff has no hunks, and so no numbers. Nor has it context: a line with no sign is a change.
    old = new = iter(range(0))
    for line in lines:
        kind = _KINDS.get(line[:1], "same" if lines[0].startswith("@") else "changed")
        if kind == "hunk":
            if hunk := _HUNK.match(line):
                old, new = itertools.count(int(hunk[1])), itertools.count(int(hunk[2]))
            rows.append(Row(kind, line))
        else:
            numbers = (
                None if kind == "added" else next(old, None),
                None if kind == "removed" else next(new, None),
            )
            rows.append(Row(kind, line[1:], *numbers))
    return rows


def _pick_out(old: Row, new: Row) -> None:
    words = [_WORDS.findall(row.text) for row in (old, new)]
    head = _shared_start(*words)
    tail = _shared_start(*(each[len(head) :][::-1] for each in words))
    start, kept = len("".join(head)), len("".join(tail))
    # Where the lines share only their indentation, the row's own colour says it all.
    if "".join([*head, *tail]).strip():
        for row in (old, new):
            row.start, row.end = start, len(row.text) - kept


def _shared_start(one: list[str], other: list[str]) -> list[str]:
    pairs = zip(one, other, strict=False)
    return [word for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
