"""Shows a traceback, or a line that comes again and again, only once."""

import itertools
from collections import Counter
from collections.abc import Iterator

from ppl.runtime.logs import LogLine

_TRACEBACK = "Traceback (most recent call last):"
# Fewer equal lines than this are left as they are, since they may be a program's regular output.
_SHORTEST_RUN = 5


def folded(lines: list[LogLine]) -> Iterator[tuple[LogLine, int]]:
    """The latest of equal entries. The last line of each comes with how often it was there, others with 1."""
    entries = list(_entries(lines))
    # Where callers get no traceback, the gateway logs it a second time, with the id on each line.
    copied = {(each[0].call_id, _texts(each)) for each in entries if each[0].text.startswith(_mark(each[0]))}
    entries = [each for each in entries if (each[0].call_id, tuple(line.text for line in each)) not in copied]
    keys = [(each[0].vertex, _texts(each)) for each in entries]
    counts, latest = Counter(keys), dict(zip(keys, entries, strict=True))
    for key, group in itertools.groupby(zip(keys, entries, strict=True), lambda pair: pair[0]):
        run = [entry for _, entry in group]
        if len(run[0]) > 1 and run[-1] is latest[key]:
            yield from ((line, counts[key] if line is run[-1][-1] else 1) for line in run[-1])
        elif len(run[0]) == 1:
            yield from [(run[-1][0], len(run))] if len(run) >= _SHORTEST_RUN else ((one, 1) for (one,) in run)


def _entries(lines: list[LogLine]) -> Iterator[list[LogLine]]:
    """A traceback with all that was written together with it, or any other single line."""
    for _, written in itertools.groupby(lines, lambda line: (line.time, line.vertex, line.call_id)):
        traceback: list[LogLine] = []
        for line in written:
            if traceback or line.text.endswith(_TRACEBACK):
                traceback.append(line)
            else:
                yield [line]
        if traceback:
            yield traceback


def _texts(entry: list[LogLine]) -> tuple[str, ...]:
    return tuple(line.text.removeprefix(_mark(line)) for line in entry)


def _mark(line: LogLine) -> str:
    return f"trace_id={line.call_id} "
