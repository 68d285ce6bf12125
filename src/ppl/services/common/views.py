"""A whole record is its lean row and more."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

Whole = TypeVar("Whole", bound=Struct)


def extended(row: Struct, whole: type[Whole], **more: Any) -> Whole:
    return whole(**asdict(row) | more)
