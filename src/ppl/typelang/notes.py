"""What an author's hints say about a value beyond its type. They inform callers, and decide nothing."""

from typing import Any

from msgspec import Struct


class Notes(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # Of a record's field, or of a function's only argument.
    name: str = ""
    # In JSON Schema's words, such as `default`, `description` and `minimum`.
    keywords: dict[str, Any] = {}
    # A record's fields in the author's order, a tuple's items, or the one kind of item of a list or a map.
    parts: list["Notes"] = []
    # Those of a union.
    members: list["Notes"] = []


NO_NOTES = Notes()
