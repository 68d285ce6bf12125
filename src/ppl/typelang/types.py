"""Type nodes. Equal types have equal text, and that text parses back to them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field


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
        is_bracketed = isinstance(self, Tuple | Record) or (bool(parts) and not isinstance(self, Union))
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

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.fields)

    @property
    def parts(self) -> tuple[Type, ...]:
        return tuple(part for _, part in self.fields)

    def __str__(self) -> str:
        return "{" + ", ".join([f"{field_text(name)}: {part}" for name, part in self.fields]) + "}"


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


Type = Atom | Var | List | Tuple | Record | Union | Named

BOOL, CHAR, STRING, BYTES = Atom("Bool"), Atom("Char"), Atom("String"), Atom("Bytes")
INT64, UINT32, UINT64 = Atom("Int64"), Atom("UInt32"), Atom("UInt64")
FLOAT, DOUBLE = Atom("Float"), Atom("Double")


def record(fields: Mapping[str, Type]) -> Record:
    return Record(tuple((name, fields[name]) for name in sorted(fields)))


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
    match type_:
        case List():
            return List(parts[0])
        case Tuple():
            return Tuple(tuple(parts))
        case Record():
            return Record(tuple(zip(type_.names, parts, strict=True)))
        case Union():
            return union(parts)
        case Named():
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
