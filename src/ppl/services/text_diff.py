"""What differs between two texts, by lines or by words."""

import bisect
import difflib
import re
from collections import Counter
from collections.abc import Iterator

# Old lines times new lines. A larger stretch with no line to match on is shown as replaced whole.
_LARGEST_STRETCH = 250_000
# Each round looks for lines that are unique within a stretch that the round before left.
_ROUNDS = 4
# Chinese and Japanese put no spaces between words, so each of their characters stands alone.
_WORDS = re.compile(r"[^\W\u3040-\u9fff]+|\s+|.")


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


def word_diff(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Both texts in pieces: a pair of equal ones that stays, or an old piece and what replaces it."""
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    was = now = ""
    for action, old_start, old_end, new_start, new_end in _Matcher(before, after).get_opcodes():
        piece = "".join(before[old_start:old_end])
        # A space between two changed words would cut one change into two.
        if action != "equal" or (piece.isspace() and (was or now) and old_end < len(before)):
            was, now = was + piece, now + "".join(after[new_start:new_end])
            continue
        if was or now:
            yield was, now
        yield piece, piece
        was = now = ""
    if was or now:
        yield was, now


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
