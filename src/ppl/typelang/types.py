"""Type nodes. Equal types have equal text, and that text parses back to them.

Workers load this file, `arrays`, `catalogue`, `faults`, `scalars`, `shapes` and `values`, so those use only
the standard library of Python 3.9.
"""

from __future__ import annotations

import json
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class _Node:
    # Kept on each node because types share parts: walking one could take exponential time.
    size: int = field(init=False, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)
    is_generic: bool = field(init=False, compare=False, repr=False)

    @property
    def parts(self) -> tuple[Type, ...]:
        return ()

    def __post_init__(self) -> None:
        parts = self.parts
        is_bracketed = isinstance(self, (Tuple, Record, Enum)) or (
            bool(parts) and not isinstance(self, Union)
        )
        self.__dict__.update(
            size=1 + sum(part.size for part in parts),
            depth=is_bracketed + max((part.depth for part in parts), default=0),
            is_generic=isinstance(self, Var) or any(part.is_generic for part in parts),
        )


@dataclass(frozen=True)
class Atom(_Node):
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Var(_Node):
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class List(_Node):
    item: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.item,)

    def __str__(self) -> str:
        return f"[{self.item}]"


@dataclass(frozen=True)
class Map(_Node):
    """Any number of values of one type, each under a text key."""

    item: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.item,)

    def __str__(self) -> str:
        return f"Map<{self.item}>"


@dataclass(frozen=True)
class Enum(_Node):
    """Build one with `enum`. The values are kept as JSON text, because to Python 1 and True are equal."""

    spellings: tuple[str, ...]

    @property
    def values(self) -> list[Any]:
        return list(map(json.loads, self.spellings))

    def __str__(self) -> str:
        return f"Enum<{', '.join(self.spellings)}>"


@dataclass(frozen=True)
class Tuple(_Node):
    items: tuple[Type, ...]

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.items

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))}{',' if len(self.items) == 1 else ''})"


@dataclass(frozen=True)
class Record(_Node):
    """Build one with `record`, which sorts the fields."""

    fields: tuple[tuple[str, Type], ...]
    # The names that a value may leave out.
    optional: frozenset[str] = frozenset()

    @property
    def required(self) -> frozenset[str]:
        return frozenset(self.names) - self.optional

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.fields)

    @property
    def parts(self) -> tuple[Type, ...]:
        return tuple(part for _, part in self.fields)

    def __str__(self) -> str:
        marks = dict.fromkeys(self.optional, "?")
        fields = [f"{field_text(name)}{marks.get(name, '')}: {part}" for name, part in self.fields]
        return "{" + ", ".join(fields) + "}"

    def allows(self, names: Iterable[str]) -> bool:
        """Whether a value may have exactly these fields."""
        return self.required <= set(names) <= set(self.names)


@dataclass(frozen=True)
class Union(_Node):
    """Build one with `union`, which flattens and sorts the members."""

    members: tuple[Type, ...]

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.members

    def __str__(self) -> str:
        return " | ".join(map(str, self.members))


@dataclass(frozen=True)
class Named(_Node):
    name: str
    arguments: tuple[Type, ...] = ()

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.arguments

    def __str__(self) -> str:
        return f"{self.name}<{', '.join(map(str, self.arguments))}>" if self.arguments else self.name


Type = typing.Union[Atom, Var, List, Map, Enum, Tuple, Record, Union, Named]

NULL, BOOL, CHAR, STRING, BYTES = Atom("Null"), Atom("Bool"), Atom("Char"), Atom("String"), Atom("Bytes")
INT64, UINT32, UINT64 = Atom("Int64"), Atom("UInt32"), Atom("UInt64")
FLOAT, DOUBLE = Atom("Float"), Atom("Double")


def record(fields: Mapping[str, Type], optional: Iterable[str] = ()) -> Record:
    return Record(tuple((name, fields[name]) for name in sorted(fields)), frozenset(optional))


def enum(values: Iterable[str | int | bool]) -> Enum:
    ordered = sorted(values, key=lambda value: (type(value).__name__, value))
    return Enum(tuple(dict.fromkeys(json.dumps(value, ensure_ascii=False) for value in ordered)))


def union(members: Iterable[Type]) -> Type:
    """The union of one or more types. With one distinct member it is that member."""
    distinct = {leaf for member in members for leaf in members_of(member)}
    return distinct.pop() if len(distinct) == 1 else Union(tuple(sorted(distinct, key=str)))


def members_of(type_: Type) -> tuple[Type, ...]:
    return type_.members if isinstance(type_, Union) else (type_,)


def field_text(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)


def with_parts(type_: Type, parts: Sequence[Type]) -> Type:
    """The same form of type around other parts."""
    if isinstance(type_, (List, Map)):
        return type(type_)(parts[0])
    if isinstance(type_, Tuple):
        return Tuple(tuple(parts))
    if isinstance(type_, Record):
        return Record(tuple(zip(type_.names, parts)), type_.optional)
    if isinstance(type_, Union):
        return union(parts)
    if isinstance(type_, Named):
        return Named(type_.name, tuple(parts))
    return type_


def substitute(type_: Type, bindings: Mapping[str, Type]) -> Type:
    if isinstance(type_, Var):
        return bindings.get(type_.name, type_)
    if not type_.is_generic:
        return type_
    return with_parts(type_, [substitute(part, bindings) for part in type_.parts])


def walk(type_: Type) -> Iterator[Type]:
    """The type and every type written inside it, left to right."""
    pending = [type_]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(current.parts))


def variables(*types: Type) -> list[str]:
    """The names of the variables, in order of first appearance."""
    found = (part for type_ in types if type_.is_generic for part in walk(type_))
    return list(dict.fromkeys(part.name for part in found if isinstance(part, Var)))
