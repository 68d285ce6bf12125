"""What builtin:convert can turn into what, and the functions that do it."""

from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any

from ppl.typelang.catalogue import (
    IMAGE,
    INTEGER_RANGES,
    LARGEST_FLOATS,
    is_array,
    is_maybe,
    structure_of,
    without_maybe,
)
from ppl.typelang.literals import read_scalar
from ppl.typelang.shapes import overlap
from ppl.typelang.types import (
    BOOL,
    BYTES,
    CHAR,
    DOUBLE,
    INT64,
    NULL,
    STRING,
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
    members_of,
    record,
    union,
)
from ppl.typelang.values import (
    Convert,
    ValueMismatch,
    convert_fields,
    convert_items,
    from_python,
    or_none,
    unchanged,
    wrong_fields,
)

_ANY = Var("t")
_KINDS: dict[type, Type] = {bool: BOOL, int: INT64, float: DOUBLE, str: STRING, bytes: BYTES}


@lru_cache(maxsize=1024)
def converter(source: Type, target: Type) -> Convert | None:
    """A function over values in Python form, or None if no value of `source` converts."""
    if set(members_of(source)) <= set(members_of(target)):
        return unchanged
    match source, target:
        case Var(), _:
            return _by_value(target)
        case Union(), _ if not is_maybe(target):
            return _by_member(source, target)
        case _, Named() if is_maybe(target):
            inner = converter(without_maybe(source), target.parts[0])
            return inner and or_none(inner)
        case Enum(), _:
            return _from_enum(source, target)
        case (Named(), _) | (_, Named()):
            return _named(source, target)
        case Atom(), Atom():
            return _scalar(source, target)
        case Atom(), Enum():
            return from_python(target) if overlap(source, target) and source != BYTES else None
        case List(), List():
            item = converter(source.item, target.item)
            return item and (lambda value: convert_items(repeat(item), value))
        case Tuple(), Tuple() if len(source.items) == len(target.items):
            items = _each(source, target)
            return None if items is None else lambda value: tuple(convert_items(items, value))
        case Map(), Map():
            entry = converter(source.item, target.item)
            return entry and (lambda value: convert_fields(dict.fromkeys(value, entry), value))
        case Record(), Map():
            return converter(source, record(dict.fromkeys(source.names, target.item), source.optional))
        case Map(), Record():
            return _fields(record(dict.fromkeys(target.names, source.item), target.names), target)
        case Record(), Record() if target.allows(source.names):
            return _fields(source, target)
    return None


def _fields(source: Record, target: Record) -> Convert | None:
    wanted = dict(target.fields)
    fields = {name: way for name, part in source.fields if (way := converter(part, wanted[name]))}
    if len(fields) < len(source.fields):
        return None

    def convert(value: Any) -> Any:
        if not target.allows(value):
            raise wrong_fields(target, value)
        return convert_fields(fields, value)

    return convert


def _from_enum(source: Enum, target: Type) -> Convert | None:
    if isinstance(target, Enum):
        return from_python(target) if overlap(source, target) else None
    return converter(union(_KINDS[type(value)] for value in source.values), target)


def _each(source: Type, target: Type) -> list[Convert] | None:
    found = [convert for convert in map(converter, source.parts, target.parts) if convert]
    return found if len(found) == len(source.parts) else None


def _named(source: Type, target: Type) -> Convert | None:
    if isinstance(source, Named) and is_maybe(source):
        present = converter(source.parts[0], target)
        return present and (lambda value: present(_not_none(value, target)))
    if is_array(source) or is_array(target):
        return _array(source, target)
    if isinstance(source, Named) and isinstance(target, Named) and source.name != target.name:
        return None
    if IMAGE in (source, target) and BYTES not in (source, target):
        return None
    inner = converter(*(structure_of(side) if isinstance(side, Named) else side for side in (source, target)))
    if inner is None or not isinstance(target, Named):
        return inner
    check = from_python(target)
    return lambda value: check(inner(value))


def _array(source: Type, target: Type) -> Convert | None:
    """Arrays and nested lists convert by their items. The number of dimensions is checked on each value."""
    sides = [_innermost(source), _innermost(target)]
    if source in sides or target in sides or not (item := converter(*sides)):
        return None
    check = from_python(target)

    def each(value: Any) -> Any:
        return convert_items(repeat(each), value) if isinstance(value, list) else item(value)

    return lambda value: check(each(value))


def _innermost(type_: Type) -> Type:
    inner = structure_of(type_) if isinstance(type_, Named) else type_
    return _innermost(inner.item) if isinstance(inner, List) else type_


def _not_none(value: Any, target: Type) -> Any:
    if value is None:
        raise ValueMismatch(target, value)
    return value


def _is_number(atom: Atom) -> bool:
    return atom.name in INTEGER_RANGES or atom.name in LARGEST_FLOATS


def _scalar(source: Atom, target: Atom) -> Convert | None:
    check = from_python(target)

    def whole(value: float) -> Any:
        if value != int(value):
            raise ValueMismatch(target, value, "not a whole number")
        return check(int(value))

    def decode(value: bytes) -> str:
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueMismatch(target, value, "not UTF-8") from None

    if NULL in (source, target):
        return None
    if _is_number(source) and _is_number(target):
        return whole if target.name in INTEGER_RANGES else check
    if target == STRING:
        if source == BOOL:
            return lambda value: "true" if value else "false"
        return decode if source == BYTES else str
    if source == STRING:
        if target == BYTES:
            return str.encode
        return check if target == CHAR else lambda value: check(read_scalar(value, target))
    return None


def _by_member(source: Union, target: Type) -> Convert | None:
    routes = [(from_python(member), way) for member in source.members if (way := converter(member, target))]
    if len(routes) < len(source.members):
        return None

    def convert(value: Any) -> Any:
        for check, way in routes:
            try:
                belongs = type(check(value)) is type(value)
            except ValueMismatch:
                continue
            if belongs:
                return way(value)
        raise ValueMismatch(source, value)

    return convert


def _by_value(target: Type) -> Convert:
    """Converts by each value's own kind, for a source of unknown type such as the graph's input."""
    check = from_python(target)

    def convert(value: Any) -> Any:
        with suppress(ValueMismatch):
            return check(value)
        kinds: list[Type] = [_KINDS[type(value)]] if type(value) in _KINDS else []
        if isinstance(value, dict):
            kinds = [record(dict.fromkeys(value, _ANY))]
        elif isinstance(value, list | tuple):
            kinds = [List(_ANY), Tuple((_ANY,) * min(len(value), target.size))]
        for kind in kinds:
            if way := converter(kind, target):
                return way(value)
        raise ValueMismatch(target, value)

    return convert
