"""Fits answers to a screen."""

import json
from typing import Any

_WIDTH = 98
_MOST_LINES = 45
_LONGEST_STRING = 96


def text_lines(text: str) -> list[str]:
    lines = text.rstrip().splitlines()
    if len(lines) <= _MOST_LINES:
        return lines
    shown = "\n".join(lines[:_MOST_LINES]).rpartition("\n\n")[0].splitlines() or lines[:_MOST_LINES]
    return [*shown, f"… and {len(lines) - len(shown)} more lines"]


def envelope_lines(envelope: dict[str, Any]) -> list[str]:
    key = "data" if envelope["ok"] else "error"
    *lines, last = _json_lines(envelope[key], f'{{"ok": {json.dumps(envelope["ok"])}, "{key}": ')
    return [*lines, last + "}"]


def _json_lines(value: Any, label: str, width: int = _WIDTH) -> list[str]:
    """What fits stays on one line. The parts of anything longer fill the lines between its brackets."""
    if isinstance(value, str) and len(value) > _LONGEST_STRING:
        value = value[: max(width - len(label) - 4, 0)] + "…"
    whole = label + json.dumps(value, ensure_ascii=False)
    if len(whole) < width or not isinstance(value, dict | list):
        return [whole]
    if isinstance(value, dict):
        brackets, parts = "{}", [(f"{json.dumps(key)}: ", part) for key, part in value.items()]
    else:
        brackets, parts = "[]", [("", part) for part in value]
    lines: list[str] = []
    has_room = False
    for key, part in parts:
        piece = _json_lines(part, key, width - 2)
        if has_room and len(piece) == 1 and len(lines[-1] + piece[0]) + 3 < width:
            lines[-1] += f" {piece[0]},"
        else:
            lines += [f"  {line}" for line in piece]
            lines[-1] += ","
        has_room = len(piece) == 1
    lines[-1] = lines[-1].removesuffix(",") + brackets[1]
    return [label + brackets[0], *lines]
