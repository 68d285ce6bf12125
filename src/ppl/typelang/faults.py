"""Everything that is wrong with a JSON value, said for a caller who may know no Python.

A compiled check stops at the first fault. This slower walk runs only after one has failed.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from ppl.typelang.arrays import MOST_DIMENSIONS
from ppl.typelang.catalogue import is_array, is_maybe, structure_of
from ppl.typelang.scalars import MOST_FAULTS, Path, place_of
from ppl.typelang.types import Enum, List, Map, Named, Record, Tuple, Type, Union
from ppl.typelang.values import ValueMismatch, from_json

_SHOWN = 60
_check = lru_cache(maxsize=1024)(from_json)


def faults(type_: Type, value: Any) -> dict[str, str]:
    """The problem at each faulty place, such as `items[2].price`. The whole value is `body`."""
    return {place_of(path): problem for path, problem in located_faults(type_, value)}


def located_faults(type_: Type, value: Any) -> list[tuple[Path, str]]:
    return list(islice(_faults(type_, value, ()), MOST_FAULTS))


def _faults(type_: Type, value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    try:
        _check(type_)(value)
    except ValueMismatch as mismatch:
        whole = mismatch
    else:
        return
    inside = _faults_inside(type_, value, path)
    if first := next(inside, None):
        yield first
        yield from inside
    else:
        reason = f" ({whole.reason})" if whole.reason else ""
        yield path, f"expected {_shortened(str(type_), 200)}, found {_spelt(value)}{reason}"


def _faults_inside(type_: Type, value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if not isinstance(value, (list, dict)):
        return
    if isinstance(type_, Named) and not is_array(type_):
        yield from (_faults if is_maybe(type_) else _faults_inside)(structure_of(type_), value, path)
    elif isinstance(type_, Named) and isinstance(value, list) and len(path) < MOST_DIMENSIONS:
        # An array's first item says whether these are its rows or its numbers.
        item = type_ if value and isinstance(value[0], list) else type_.parts[0]
        yield from _faults_among(item, enumerate(value), path)
    elif isinstance(type_, List) and isinstance(value, list):
        yield from _faults_among(type_.item, enumerate(value), path)
    elif isinstance(type_, Map) and isinstance(value, dict):
        yield from _faults_among(type_.item, value.items(), path)
    elif isinstance(type_, Tuple) and isinstance(value, list) and len(type_.items) == len(value):
        for index, item in enumerate(type_.items):
            yield from _faults(item, value[index], (*path, index))
    elif isinstance(type_, Record) and isinstance(value, dict):
        for name, part in type_.fields:
            if name in value:
                yield from _faults(part, value[name], (*path, name))
            elif name not in type_.optional:
                yield (*path, name), "missing"
        known = set(type_.names)
        yield from (((*path, name), "unknown field") for name in value if name not in known)
    elif isinstance(type_, Union):
        # The member that the caller most likely meant: one whose tag matches, with the fewest faults.
        likely = [member for member in type_.members if _has_tag(member, value)] or type_.members
        found = [list(islice(_faults_inside(each, value, path), MOST_FAULTS)) for each in likely]
        yield from min(filter(None, found), key=len, default=[])


def _faults_among(
    type_: Type, items: Iterable[tuple[int | str, Any]], path: Path
) -> Iterator[tuple[Path, str]]:
    """There may be millions of items, so a valid one costs only its check."""
    check = _check(type_)
    for step, item in items:
        try:
            check(item)
        except ValueMismatch:
            yield from _faults(type_, item, (*path, step))


def _has_tag(member: Type, value: Any) -> bool:
    fields = member.fields if isinstance(member, Record) and isinstance(value, dict) else ()
    return any(isinstance(part, Enum) and part.values == [value.get(name)] for name, part in fields)


def _spelt(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"a list of {len(value):,}"
    if isinstance(value, (dict, bytes)):
        return "an object" if isinstance(value, dict) else "bytes"
    return _shortened(
        json.dumps(value[: _SHOWN + 1] if isinstance(value, str) else value, ensure_ascii=False)
    )


def _shortened(text: str, longest: int = _SHOWN) -> str:
    return text if len(text) <= longest else f"{text[:longest]}..."
