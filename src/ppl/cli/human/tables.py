"""Rows as a table that fits the terminal and never cuts an id."""

import textwrap
from collections.abc import Sequence
from typing import Any

from rich.cells import chop_cells
from rich.text import Text

from ppl.cli.human.text import cell, label

Row = dict[str, Any]

_GAP = 2
_NARROWEST = 16
# Given up in this order when the terminal is narrow; `get` and --fields still show them.
_DISPENSABLE = (
    *("git_commit", "git_clean", "description"),
    *("digest", "component_id", "team", "user_id", "runtimes", "node_ids", "version_id", "display_name"),
    *("rotated_at", "deleted_by", "open_to_agents", "pids", "versions", "created_by", "profile"),
)
# The only columns that may wrap.
_PROSE = (
    "name",
    "display_name",
    "signature",
    "summary",
    "structure",
    "description",
    "excerpt",
    "kept_by",
    "input",
    "output",
)


def table(rows: Sequence[Row], width: int | None, *, as_asked: bool = False, indent: int = 0) -> list[Text]:
    """With no `width`, as for a pipe, nothing is dropped or wrapped."""
    keys = [
        key
        for key in dict.fromkeys(key for row in rows for key in row)
        if as_asked or _is_informative(key, rows)
    ]
    columns = {
        key: [Text(label(key).upper(), "dim"), *(cell(key, row.get(key)) for row in rows)] for key in keys
    }
    widths = {key: max(text.cell_len for text in column) for key, column in columns.items()}

    def excess() -> int:
        return indent + sum(widths.values()) + _GAP * (len(widths) - 1) - width if width else 0

    for key in () if as_asked else _DISPENSABLE:
        if excess() > 0:
            widths.pop(key, None)
    while excess() > 0 and (wide := [key for key in _PROSE if widths.get(key, 0) > _NARROWEST]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    return [
        line
        for cells in zip(*(columns[key] for key in widths), strict=True)
        for line in _lines(cells, list(widths.values()), indent)
    ]


def _is_informative(key: str, rows: Sequence[Row]) -> bool:
    if key == "display_name":
        return any(row[key] != row.get("name") for row in rows)
    if key == "component_id":
        return len({row[key] for row in rows}) > 1
    return key != "digest" and any(row.get(key) not in (None, "", []) for row in rows)


def _lines(cells: Sequence[Text], widths: Sequence[int], indent: int) -> list[Text]:
    folded = [
        [text] if text.cell_len <= width else _folded(text, width)
        for text, width in zip(cells, widths, strict=True)
    ]
    lines = []
    for number in range(max(map(len, folded))):
        line = Text(" " * indent)
        for parts, width in zip(folded, widths, strict=True):
            part = parts[number] if number < len(parts) else Text()
            line.append_text(part).append(" " * (width - part.cell_len + _GAP))
        line.rstrip()
        lines.append(line)
    return lines


def _folded(text: Text, width: int) -> list[Text]:
    """Between words where it can be, so that an id among them stays whole."""
    lines = textwrap.wrap(text.plain, width, break_long_words=False, break_on_hyphens=False)
    return [Text(part, text.style) for line in lines for part in chop_cells(line, width)]


def record(values: Row, width: int | None) -> list[Text]:
    """Simple values first, then a table for each that holds rows."""
    nested = {key: rows for key, value in values.items() if (rows := _as_rows(value))}
    simple = {
        key: value for key, value in values.items() if key not in nested and value not in (None, "", [], {})
    }
    if simple.get("display_name") == simple.get("name"):
        simple.pop("display_name", None)
    margin = max((len(label(key)) for key in simple), default=0) + _GAP
    lines = []
    for key, value in simple.items():
        parts = value.splitlines() if isinstance(value, str) else [value]
        for number, part in enumerate(parts):
            name = "" if number else label(key).capitalize()
            lines.append(Text.assemble((name.ljust(margin), "dim"), cell(key, part) if part != "" else ""))
    for key, rows in nested.items():
        lines += [Text(), Text(label(key).capitalize(), "bold"), *table(rows, width, indent=_GAP)]
    return lines


def _as_rows(value: Any) -> list[Row]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return value
    if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
        return [{"name": name} | item for name, item in value.items()]
    return []
