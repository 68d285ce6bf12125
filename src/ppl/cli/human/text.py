"""Values as people read them. Users' text only ever becomes a `Text`, so markup in it stays text."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from msgspec import inspect as kinds
from rich.filesize import decimal
from rich.text import Text

# Control characters, and those that reorder a line and could make a diff read as something else.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_STYLES = {
    "green": ("running", "released", "approved", "ready", "active", "deployed", "ok", "full", "healthy"),
    "yellow": ("prerelease", "pending", "deploying", "tearing_down", "starting", "degraded", "partial"),
    "dim": ("draft", "stopped", "withdrawn", "idle", "expired", "revoked", "trashed"),
}
_UNITS = (("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def plain(text: str, style: str = "") -> Text:
    return Text(harmless(text), style)


def one_line(text: str, style: str = "") -> Text:
    return Text(harmless(text).replace("\n", "\\n").replace("\t", "\\t"), style)


def heading(title: str) -> Text:
    return Text.assemble("\n", one_line(title, "bold"))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def status(word: str) -> Text:
    return one_line(word, next((style for style, words in _STYLES.items() if word in words), "red"))


def age(timestamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
    for unit, length in _UNITS:
        if abs(seconds) >= max(length, 2):
            return (
                f"{int(seconds // length)}{unit} ago"
                if seconds > 0
                else f"in {round(-seconds / length)}{unit}"
            )
    return "just now"


def with_sizes(value: Any, kind: kinds.Type) -> Any:
    """`value`, with each number that its type declares as a `Size` written out as one."""
    match kind, value:
        case kinds.Metadata(extra={"size": True}), int():
            return decimal(value)
        case ((kinds.Metadata(type=inner) | kinds.UnionType(types=[inner, *_])), _):
            return with_sizes(value, inner)
        case kinds.ListType(item_type=inner), list():
            return [with_sizes(item, inner) for item in value]
        case kinds.StructType(fields=fields), dict():
            return value | {
                field.name: with_sizes(value[field.name], field.type)
                for field in fields
                if field.name in value
            }
    return value


def label(key: str) -> str:
    return {"vertex_count": "vertices", "member_count": "members", "bytes": "size", "read_me": "readme"}.get(
        key, key.removesuffix("_at").replace("_", " ")
    )


def cell(key: str, value: Any) -> Text:
    """One value on one line, in the form that its key calls for."""
    match value:
        case None | "" | []:
            return Text("-", "dim")
        case bool():
            return Text("yes" if value else "no")
        case str() if key in ("status", "health", "sandbox") or (key == "outcome" and " " not in value):
            return status(value)
        case str() if key.endswith(("_at", "_until")):
            return Text(age(value))
        case str():
            return one_line(value, "cyan" if key == "id" else "bold" if key == "name" else "")
        case int() if key == "memory":
            return Text(decimal(value))
        case float():
            return Text(f"{round(value, 2):g}")
        case list():
            return Text(", ").join(cell("", item) for item in value)
        case dict():
            return one_line(", ".join(f"{name}: {cell('', item)}" for name, item in value.items()) or "-")
    return Text(str(value))
