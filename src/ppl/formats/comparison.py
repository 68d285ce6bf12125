"""Compares what a case expects with what came out."""

import json
import math
from typing import Any

# Enough to pass over the rounding of a few operations, so that 0.1 + 0.2 is 0.3.
_ROUNDING = 1e-12
_SHOWN = 80


def compare(expected: Any, found: Any, tolerance: float = 0, place: str = "output") -> str | None:
    """The first difference between two values in their JSON form, or None if there is none."""
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        parts = (compare(expected[key], found[key], tolerance, f"{place}.{key}") for key in expected)
    elif isinstance(expected, list) and isinstance(found, list):
        if len(expected) != len(found):
            return f"{place}: expected {len(expected)} item(s), found {len(found)}: {_show(found)}"
        pairs = enumerate(zip(expected, found, strict=True))
        parts = (compare(left, right, tolerance, f"{place}[{index}]") for index, (left, right) in pairs)
    elif _are_equal(expected, found, tolerance):
        return None
    else:
        if isinstance(expected, str) and isinstance(found, str) and max(len(expected), len(found)) > _SHOWN:
            differing = (
                at for at, pair in enumerate(zip(expected, found, strict=False)) if pair[0] != pair[1]
            )
            start = next(differing, min(len(expected), len(found)))
            place, expected, found = f"{place}, from character {start + 1}", expected[start:], found[start:]
        return f"{place}: expected {_show(expected)}, found {_show(found)}"
    return next(filter(None, parts), None)


def _are_equal(expected: Any, found: Any, tolerance: float) -> bool:
    kinds = {type(expected), type(found)}
    if kinds == {int}:
        return bool(abs(expected - found) <= tolerance)
    if kinds <= {int, float}:
        return math.isclose(abs(expected - found), tolerance, rel_tol=1e-9) or math.isclose(
            expected, found, rel_tol=_ROUNDING, abs_tol=tolerance
        )
    return len(kinds) == 1 and bool(expected == found)


def _show(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
