"""What the rows of `list` and the whole records of `get` are built with."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

Whole = TypeVar("Whole", bound=Struct)


def extended(row: Struct, whole: type[Whole], **more: Any) -> Whole:
    return whole(**asdict(row) | more)


def first_line(text: str, longest: int = 80) -> str:
    line = text.lstrip("# \t\r\n").partition("\n")[0].strip()
    return line if len(line) <= longest else line[: longest - 3].rstrip() + "..."


def first_few(lines: list[str], count: int) -> list[str]:
    hidden = len(lines) - count
    return lines[:count] + [f"and {hidden} more"] * (hidden > 0)
