"""Types as JSON, and how their values look there."""

from __future__ import annotations

from itertools import combinations
from typing import Any

from ppl.typelang.catalogue import IMAGE, INTEGER_RANGES, LARGEST_FLOATS, is_array, is_maybe, structure_of
from ppl.typelang.types import (
    BYTES,
    DOUBLE,
    INT64,
    NULL,
    Atom,
    Enum,
    List,
    Map,
    Named,
    Record,
    Tuple,
    Type,
    Union,
    Var,
    enum,
    members_of,
    record,
    union,
    walk,
)

_JSON_KINDS = {bool: "boolean", int: "number", str: "string"}


def to_shape(type_: Type) -> list[Any]:
    """A form of the type that JSON can carry and that needs no parser to read."""
    kind = type(type_).__name__.lower()
    if isinstance(type_, (Atom, Var, Named)):
        return [kind, type_.name, *map(to_shape, type_.parts)]
    if isinstance(type_, Record):
        return [kind, {name: to_shape(part) for name, part in type_.fields}, *sorted(type_.optional)]
    if isinstance(type_, Enum):
        return [kind, *type_.values]
    return [kind, *map(to_shape, type_.parts)]


def from_shape(shape: Any) -> Type:
    kind, *rest = shape
    if kind in ("atom", "var"):
        return Atom(rest[0]) if kind == "atom" else Var(rest[0])
    if kind == "named":
        return Named(rest[0], tuple(map(from_shape, rest[1:])))
    if kind == "record":
        return record({name: from_shape(part) for name, part in rest[0].items()}, rest[1:])
    if kind == "enum":
        return enum(rest)
    if kind in ("list", "map"):
        return List(from_shape(rest[0])) if kind == "list" else Map(from_shape(rest[0]))
    if kind == "tuple":
        return Tuple(tuple(map(from_shape, rest)))
    if kind == "union":
        return union(map(from_shape, rest))
    raise ValueError(f"{shape!r} is not the shape of a type")


def is_binary(type_: Type) -> bool:
    return type_ in (BYTES, IMAGE)


def look_alike(type_: Type) -> tuple[Type, Type] | None:
    """Two members of a union, anywhere in the type, that one JSON value could belong to."""
    for part in walk(type_):
        if isinstance(part, Union):
            for left, right in combinations(part.members, 2):
                # A whole number is spelt without a point, and is taken as an integer.
                if (left, right) != (DOUBLE, INT64) and overlap(left, right):
                    return left, right
    return None


def overlap(left: Type, right: Type) -> bool:
    """Whether one JSON value could be of both types. An empty list or map does not count."""
    if isinstance(left, Union) or isinstance(right, Union):
        return any(overlap(a, b) for a in members_of(left) for b in members_of(right))
    if isinstance(left, Var) or isinstance(right, Var):
        return True
    if all(is_maybe(side) or side == NULL for side in (left, right)):
        return True
    for array, other in ((left, right), (right, left)):
        if is_array(array) and isinstance(other, (List, Tuple)):
            return all(overlap(union([array, *array.parts]), part) for part in other.parts)
    if isinstance(left, Named) and not (is_array(left) and isinstance(right, Named) and not is_array(right)):
        return overlap(structure_of(left), right)
    if isinstance(right, Named):
        return overlap(left, structure_of(right))
    return _overlap_in_order(left, right) or (
        type(left) is not type(right) and _overlap_in_order(right, left)
    )


def _overlap_in_order(left: Type, right: Type) -> bool:
    if isinstance(left, Atom) and isinstance(right, Atom):
        return _json_kind(left) == _json_kind(right)
    if isinstance(left, Atom) and isinstance(right, Enum):
        return any(_JSON_KINDS[type(value)] == _json_kind(left) for value in right.values)
    if isinstance(left, Enum) and isinstance(right, Enum):
        return not set(left.spellings).isdisjoint(right.spellings)
    if isinstance(left, List) and isinstance(right, (List, Tuple)):
        return all(overlap(left.item, part) for part in right.parts)
    if isinstance(left, Map) and isinstance(right, Map):
        return overlap(left.item, right.item)
    if isinstance(left, Map) and isinstance(right, Record):
        return all(overlap(left.item, part) for name, part in right.fields if name not in right.optional)
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        return len(left.items) == len(right.items) and all(map(overlap, left.items, right.items))
    if isinstance(left, Record) and isinstance(right, Record):
        # The smallest value that could be of both has the fields that either requires.
        names, ours, theirs = left.required | right.required, dict(left.fields), dict(right.fields)
        return left.allows(names) and right.allows(names) and all(overlap(ours[n], theirs[n]) for n in names)
    return False


def _json_kind(atom: Atom) -> str:
    if atom.name in INTEGER_RANGES or atom.name in LARGEST_FLOATS:
        return "number"
    return {"Bool": "boolean", "Null": "null"}.get(atom.name, "string")
