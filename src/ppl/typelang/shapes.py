"""Types as JSON, and how their values look there. Loaded in workers: standard library only."""

from itertools import combinations
from typing import Any

from ppl.typelang.catalogue import IMAGE, INTEGER_RANGES, LARGEST_FLOATS, is_maybe, structure_of
from ppl.typelang.types import (
    BYTES,
    Atom,
    List,
    Named,
    Record,
    Tuple,
    Type,
    Union,
    Var,
    members_of,
    record,
    union,
    walk,
)


def to_shape(type_: Type) -> list[Any]:
    """A form of the type that JSON can carry and that needs no parser to read."""
    match type_:
        case Atom(name):
            return ["atom", name]
        case Var(name):
            return ["var", name]
        case Named(name):
            return ["named", name, *map(to_shape, type_.parts)]
        case Record(fields):
            return ["record", {name: to_shape(part) for name, part in fields}]
    return [type(type_).__name__.lower(), *map(to_shape, type_.parts)]


def from_shape(shape: Any) -> Type:
    match shape:
        case ["atom", name]:
            return Atom(name)
        case ["var", name]:
            return Var(name)
        case ["named", name, *arguments]:
            return Named(name, tuple(map(from_shape, arguments)))
        case ["record", fields]:
            return record({name: from_shape(part) for name, part in fields.items()})
        case ["list", item]:
            return List(from_shape(item))
        case ["tuple", *items]:
            return Tuple(tuple(map(from_shape, items)))
        case ["union", *members]:
            return union(map(from_shape, members))
    raise ValueError(f"{shape!r} is not the shape of a type")


def is_binary(type_: Type) -> bool:
    return type_ in (BYTES, IMAGE)


def look_alike(type_: Type) -> tuple[Type, Type] | None:
    """Two members of a union, anywhere in the type, that one JSON value could belong to."""
    for part in walk(type_):
        if isinstance(part, Union):
            for left, right in combinations(part.members, 2):
                if _overlap(left, right):
                    return left, right
    return None


def _overlap(left: Type, right: Type) -> bool:
    if is_maybe(left) and is_maybe(right):
        return True
    if isinstance(left, Union) or isinstance(right, Union):
        return any(_overlap(a, b) for a in members_of(left) for b in members_of(right))
    match left, right:
        case (Var(), _) | (_, Var()):
            return True
        case (Named() as named, other) | (other, Named() as named):
            return _overlap(structure_of(named), other)
        case Atom(), Atom():
            return _json_kind(left) == _json_kind(right)
        case List(), List():
            # Lists whose items differ share only the empty list, which means the same as either type.
            return _overlap(left.item, right.item)
        case (List(item), Tuple(items)) | (Tuple(items), List(item)):
            return all(_overlap(item, part) for part in items)
        case Tuple(), Tuple():
            return len(left.items) == len(right.items) and all(map(_overlap, left.items, right.items))
        case Record(), Record():
            return left.names == right.names and all(map(_overlap, left.parts, right.parts))
    return False


def _json_kind(atom: Atom) -> str:
    if atom.name in INTEGER_RANGES or atom.name in LARGEST_FLOATS:
        return "number"
    return "boolean" if atom.name == "Bool" else "string"
