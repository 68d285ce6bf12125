"""Shows a traceback, or a line that comes again and again, only once."""

import itertools
from collections import Counter
from collections.abc import Iterator

from ppl.runtime.logs import LogLine

_TRACEBACK = "Traceback (most recent call last):"
# Fewer equal lines than this are left as they are, since they may be a program's regular output.
_SHORTEST_RUN = 5


def folded(lines: list[LogLine]) -> Iterator[tuple[LogLine, int]]:
    """Each line to show, with how often it came. A traceback is shown where it came last.

    Its count is on its last line.
    """
    entries = list(_entries(lines))
    # Where callers get no traceback, the gateway logs it a second time, with the id on each line.
    copied = {(each[0].call_id, _texts(each)) for each in entries if each[0].text.startswith(_mark(each[0]))}
    entries = [each for each in entries if (each[0].call_id, tuple(line.text for line in each)) not in copied]
    keys = [(each[0].vertex, _texts(each)) for each in entries]
    counts, latest = Counter(keys), dict(zip(keys, entries, strict=True))
    for key, group in itertools.groupby(zip(keys, entries, strict=True), lambda pair: pair[0]):
        run = [entry for _, entry in group]
        latest_here, is_traceback = run[-1], len(run[-1]) > 1
        if is_traceback:
            if latest_here is latest[key]:
                yield from ((line, 1) for line in latest_here[:-1])
                yield latest_here[-1], counts[key]
        elif len(run) >= _SHORTEST_RUN:
            yield latest_here[0], len(run)
        else:
            yield from ((line, 1) for (line,) in run)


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
