"""What the rows of `list` and the whole records of `get` are built with. Times are shown in UTC."""

from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

Whole = TypeVar("Whole", bound=Struct)
DAY = 86_400


def extended(row: Struct, whole: type[Whole], **more: Any) -> Whole:
    return whole(**asdict(row) | more)


def first_line(text: str, longest: int = 80) -> str:
    line = text.lstrip("# \t\r\n").partition("\n")[0].strip()
    return line if len(line) <= longest else line[: longest - 3].rstrip() + "..."


def first_few(lines: list[str], count: int) -> list[str]:
    hidden = len(lines) - count
    return lines[:count] + [f"and {hidden} more"] * (hidden > 0)


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)


def moment_if_any(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else moment(timestamp)
