"""What the rows of `list` and the whole records of `get` are built with. Times are shown in UTC."""

import functools
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, fields

Whole = TypeVar("Whole", bound=Struct)
DAY = 86_400


def view(shape: type[Whole], record: object, /, **given: Any) -> Whole:
    """Each required field that is not given is the record's attribute of the same name.

    An optional field is never filled that way, so that a URL or a token is shown only on purpose.
    """
    for name in _required(shape):
        if name not in given:
            value = getattr(record, name)
            given[name] = moment_if_any(value) if name.endswith("_at") else value
    return shape(**given)


def extended(row: Struct, whole: type[Whole], **more: Any) -> Whole:
    return whole(**asdict(row) | more)


def first_line(text: str, longest: int = 80) -> str:
    line = text.lstrip("# \t\r\n").partition("\n")[0].strip()
    return line if len(line) <= longest else line[: longest - 3].rstrip() + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def lines_of(*lines: str) -> str:
    """One text, without the lines that are empty."""
    return "\n".join(filter(None, lines))


def and_more(hidden: int) -> list[str]:
    """The end of a list that was cut, if it was."""
    return [f"and {hidden} more"] if hidden > 0 else []


def first_few(lines: list[str], count: int) -> list[str]:
    return lines[:count] + and_more(len(lines) - count)


def few_of(names: list[str], count: int) -> str:
    """The same in a sentence: "a, b and 3 more"."""
    return " ".join([", ".join(names[:count]), *and_more(len(names) - count)])


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)


def moment_if_any(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else moment(timestamp)


@functools.cache
def _required(shape: type[Struct]) -> list[str]:
    return [field.name for field in fields(shape) if field.required]
