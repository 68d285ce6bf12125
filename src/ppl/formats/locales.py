"""Numbers and dates as a spreadsheet's locale spells them.

`1.200` and `01/02/2024` can each be read in two ways. Other cells, such as `0,25` and `17/02/2024`, can be
read in only one, and so they show which way the file means.
"""

import re
from collections.abc import Iterable
from typing import Literal

from ppl.errors import PplError

Kind = Literal["integer", "float", "date"]

_GROUPING_SPACE = re.compile(r"(?<=\d)[ \xa0\u202f'](?=\d{3}\b)")
# For each decimal mark, its separator of thousands and the numbers that it allows.
_NUMBERS = {
    mark: (group, re.compile(rf"[+-]?(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?"))
    for mark, group in ((".", ","), (",", "."))
}
_YEAR_FIRST = re.compile(r"(\d{4})([./-])(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4})")


class Locale:
    def __init__(self, samples: Iterable[tuple[str, Kind]], delimiter: str) -> None:
        readings = (_readings(cell, kind) for cell, kind in samples)
        self._shown = {way for each in readings if len(each) == 1 for way in each}
        # Semicolons part the cells where the comma is the decimal mark.
        self._usual_mark = "," if delimiter == ";" else "."

    def plain(self, cell: str, kind: Kind) -> str:
        """A cell that is no number or date in any locale is left for its type to judge."""
        readings = _readings(cell, kind)
        meanings = set(readings.values())
        if len(meanings) > 1:
            if len(shown := self._shown.intersection(readings)) == 1:
                meanings = {readings[shown.pop()]}
            elif kind == "float" and self._usual_mark in cell:
                meanings = {readings[self._usual_mark]}
            else:
                either = " or ".join(readings.values())
                advice = (
                    "Write dates as 2024-05-17" if kind == "date" else "Leave out separators of thousands"
                )
                raise PplError("invalid", f"{cell.strip()} could mean {either}. {advice}.")
        text = meanings.pop() if meanings else cell.strip()
        return re.sub(r"(?<=\d)\.0{1,2}$", "", text) if kind == "integer" else text


def _readings(cell: str, kind: Kind) -> dict[str, str]:
    """What the cell means in each way of writing that allows it."""
    if kind == "date":
        return _dates(cell.strip())
    number = _GROUPING_SPACE.sub("", cell.strip().replace("\N{MINUS SIGN}", "-"))
    return {
        mark: number.replace(group, "").replace(mark, ".")
        for mark, (group, pattern) in _NUMBERS.items()
        if pattern.fullmatch(number)
    }


def _dates(text: str) -> dict[str, str]:
    if found := _YEAR_FIRST.fullmatch(text):
        return {"year first": f"{found[1]}-{found[3]:0>2}-{found[4]:0>2}"}
    if not (found := _YEAR_LAST.fullmatch(text)):
        return {}
    first, separator, second, year = found.groups()
    ways = {"day first": (second, first)}
    # No locale puts the month first between points.
    if separator != ".":
        ways["month first"] = first, second
    return {way: f"{year}-{month:0>2}-{day:0>2}" for way, (month, day) in ways.items() if int(month) <= 12}
