"""Numbers, dates and times as a spreadsheet's locale spells them.

`1.200` and `01/02/2024` can each be read in two ways. Other cells, such as `0,25` and `17/02/2024`, can be
read in only one, and so they show which way the file means.
"""

import re
from collections.abc import Iterable
from typing import Literal

from ppl.errors import PplError

Kind = Literal["integer", "real", "date", "time", "datetime"]

_GROUPING_SPACE = re.compile(r"(?<=\d)[ \xa0\u202f'](?=\d{3}\b)")
# For each decimal mark, its separator of thousands and the numbers that it allows. A number with an exponent
# has no separators.
_NUMBER = r"[+-]?(\d+([{mark}]\d+)?([eE][+-]?\d+)?|[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d+)?)"
_NUMBERS = {
    mark: (group, re.compile(_NUMBER.format(mark=mark, group=group)))
    for mark, group in ((".", ","), (",", "."))
}
_YEAR_FIRST = re.compile(r"(\d{4})([./-])(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4})")
_SHORT_YEAR = re.compile(r"\d\d?([./-])(\d\d?|[A-Za-z]{3})\1\d\d\b")
_SERIAL = re.compile(r"\d{1,5}([.,]\d+)?")
_NAMED_MONTH = [
    re.compile(r"(?P<day>\d\d?)[ -](?P<month>[A-Za-z]{3,9})[ -](?P<year>\d{4})"),
    re.compile(r"(?P<month>[A-Za-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})"),
]
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, 9)}
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r"(?:\s?(?P<half>[ap])\.?m\.?)?(?:\s?(?P<offset>z|utc|gmt|[+-][\d:]+))?",
    re.IGNORECASE,
)
_DATE_AND_CLOCK = re.compile(r"(.{8,18}?)(?:T|,?\s+)(\d\d?:.*)")


class Locale:
    def __init__(self, samples: Iterable[tuple[str, Kind]], delimiter: str) -> None:
        readings = (_readings(cell, kind) for cell, kind in samples)
        self._shown = {way for each in readings if len(each) == 1 for way in each}
        # Semicolons part the cells where the comma is the decimal mark.
        self._usual_mark = "," if delimiter == ";" else "."

    def plain(self, cell: str, kind: Kind) -> str | None:
        """The cell as JSON would spell it, or None if it is of this kind in no locale."""
        readings, cell = _readings(cell, kind), cell.strip()
        if not readings:
            if kind in ("date", "datetime") and _SHORT_YEAR.match(cell):
                raise PplError("invalid", f"{cell[:40]} does not say which century. Write years in full.")
            if kind not in ("integer", "real") and _SERIAL.fullmatch(cell):
                # pydantic would read it as seconds.
                message = f"{cell[:40]} looks like a spreadsheet's count of days."
                raise PplError("invalid", f"{message} Format the column as dates or times.")
            return None
        if len(set(readings.values())) == 1:
            way = next(iter(readings))
        elif len(shown := self._shown.intersection(readings)) == 1:
            (way,) = shown
        elif kind == "real" and self._usual_mark in cell:
            way = self._usual_mark
        else:
            advice = "Leave out separators of thousands" if "." in readings else "Write dates as 2024-05-17"
            raise PplError("invalid", f"{cell} could mean {' or '.join(readings.values())}. {advice}.")
        return re.sub(r"(?<=\d)\.0{1,2}$", "", readings[way]) if kind == "integer" else readings[way]


def _readings(cell: str, kind: Kind) -> dict[str, str]:
    """What the cell means in each way of writing that allows it."""
    text = cell.strip()
    if kind in ("integer", "real"):
        return _numbers(text)
    if kind == "time":
        return {"clock": clock} if (clock := _clock(text)) else {}
    # Spreadsheets add midnight to a date, or drop it from a date and time, as the column's format says.
    day, clock = (both[1], _clock(both[2])) if (both := _DATE_AND_CLOCK.fullmatch(text)) else (text, "00:00")
    if not clock or (kind == "date" and clock.strip("0:.,")):
        return {}
    return {way: date if kind == "date" else f"{date}T{clock}" for way, date in _dates(day).items()}


def _numbers(text: str) -> dict[str, str]:
    number = _GROUPING_SPACE.sub("", text.replace("\N{MINUS SIGN}", "-"))
    return {
        mark: number.replace(group, "").replace(mark, ".")
        for mark, (group, pattern) in _NUMBERS.items()
        if pattern.fullmatch(number)
    }


def _dates(text: str) -> dict[str, str]:
    ways: dict[str, tuple[str, int, str]] = {}
    if found := _YEAR_FIRST.fullmatch(text):
        ways["year first"] = found[1], int(found[3]), found[4]
    elif found := _YEAR_LAST.fullmatch(text):
        first, separator, second, year = found.groups()
        ways["day first"] = year, int(second), first
        # No locale puts the month first between points.
        if separator != ".":
            ways["month first"] = year, int(first), second
    elif found := _NAMED_MONTH[0].fullmatch(text) or _NAMED_MONTH[1].fullmatch(text):
        ways["named month"] = found["year"], _MONTH_NUMBERS.get(found["month"].lower(), 0), found["day"]
    return {way: f"{year}-{month:02}-{day:0>2}" for way, (year, month, day) in ways.items() if 0 < month < 13}


def _clock(text: str) -> str | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hour, offset = int(found["hour"]), found["offset"] or ""
    if found["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found["half"] in "pP" else 0)
    return f"{hour:02}{found['rest']}{'Z' if offset.isalpha() else offset}"
