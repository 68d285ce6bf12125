"""Compiled checks of values against types.

The JSON form of a value has base64 for bytes and lists for tuples. The Python form has bytes and tuples.
A function may return the very list that it was given.

A value that is about to be encoded is asked for `packed`: its arrays of numbers are then `Packed`.
"""

from __future__ import annotations

import math
from binascii import b2a_base64
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any, NamedTuple

from ppl.typelang.arrays import CODES, MOST_DIMENSIONS, is_ndarray, pack_lists, pack_ndarray
from ppl.typelang.catalogue import (
    DATE,
    DATE_TIME,
    DECIMAL,
    IMAGE,
    INTEGER_RANGES,
    LARGEST_FLOATS,
    TENSOR,
    TIME,
    image_media_type,
    is_array,
    is_maybe,
    maybe,
    structure_of,
)
from ppl.typelang.scalars import Convert as Convert
from ppl.typelang.scalars import (
    File,
    Short,
    all_numbers,
    atom_check,
    enum_check,
    exactly,
    is_missing,
    native,
    read_bytes,
    read_moment,
)
from ppl.typelang.scalars import ValueMismatch as ValueMismatch
from ppl.typelang.types import (
    BYTES,
    DOUBLE,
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
)


class _Mode(NamedTuple):
    # Whether the value comes in its Python form, and not in its JSON form.
    python: bool
    packed: bool


class Spelt(float):
    """A JSON number that remembers its text, from which a Decimal takes all its digits."""

    def __init__(self, text: str) -> None:
        self.text = text


def from_json(type_: Type, packed: bool = False) -> Convert:
    """JSON form to Python form."""
    return _compile(type_, _Mode(False, packed))


def from_python(type_: Type, packed: bool = False) -> Convert:
    """What a component returned to the Python form, made of built-in types only."""
    return _compile(type_, _Mode(True, packed))


def to_json(type_: Type, names: bool = False) -> Convert:
    """Python form, already checked, to JSON form. With `names`, a File of type Bytes becomes a data URL."""
    if isinstance(type_, Atom):
        return (_with_name if names else _base64) if type_ == BYTES else unchanged
    if isinstance(type_, Named):
        inner = to_json(structure_of(type_), names)
        if inner is unchanged:
            return inner
        return _any_to_json if is_array(type_) else or_none(inner) if is_maybe(type_) else inner
    if isinstance(type_, Var):
        return _any_to_json
    parts = [to_json(part, names) for part in type_.parts]
    if all(part is unchanged for part in parts):
        return list if isinstance(type_, Tuple) else unchanged
    if isinstance(type_, List):
        return lambda value: list(map(parts[0], value))
    if isinstance(type_, Map):
        return lambda value: {key: parts[0](item) for key, item in value.items()}
    if isinstance(type_, Tuple):
        return lambda value: convert_items(parts, value)
    if isinstance(type_, Record):
        fields = dict(zip(type_.names, parts))
        return lambda value: convert_fields(fields, value)
    return _any_to_json


def unchanged(value: Any) -> Any:
    return value


def or_none(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def convert_items(converts: Iterable[Convert], items: Iterable[Any]) -> list[Any]:
    done: list[Any] = []
    try:
        for convert, item in zip(converts, items):
            done.append(convert(item))
    except ValueMismatch as mismatch:
        raise mismatch.inside(len(done)) from None
    return done


def convert_fields(converts: Mapping[str, Convert], value: Mapping[str, Any]) -> dict[str, Any]:
    done = {}
    try:
        for name, item in value.items():
            done[name] = converts[name](item)
    except ValueMismatch as mismatch:
        raise mismatch.inside(name) from None
    return done


def wrong_fields(type_: Record, value: Mapping[Any, Any]) -> ValueMismatch:
    names = set(type_.names)
    faults = {
        "missing": [name for name in type_.names if name not in value and name not in type_.optional],
        "unknown": [name for name in value if name not in names],
    }
    reasons = [f"{fault} {Short().repr(found)[1:-1]}" for fault, found in faults.items() if found]
    return ValueMismatch(type_, value, "; ".join(reasons))


def data_url(content: bytes, name: str) -> str:
    """The JSON form of Bytes with a file's name."""
    from urllib.parse import quote

    escaped = quote(name[-150:], safe="", errors="replace")
    return f"data:application/octet-stream;name={escaped};base64,{_base64(content)}"


def _with_name(value: bytes) -> str:
    return data_url(value, value.name) if isinstance(value, File) else _base64(value)


def _base64(value: bytes) -> str:
    return b2a_base64(value, newline=False).decode()


def _any_to_json(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_any_to_json, value))
    if isinstance(value, dict):
        return {name: _any_to_json(item) for name, item in value.items()}
    return _base64(value) if isinstance(value, bytes) else value


def _compile(type_: Type, mode: _Mode) -> Convert:
    if isinstance(type_, Atom):
        return atom_check(type_, mode.python)
    if isinstance(type_, Enum):
        return enum_check(type_)
    if isinstance(type_, List):
        return _list(type_, mode)
    if isinstance(type_, Map):
        return _map(type_, mode)
    if isinstance(type_, Tuple):
        return _tuple(type_, mode)
    if isinstance(type_, Record):
        return _record(type_, mode)
    if isinstance(type_, Union):
        return _union(type_, mode)
    if isinstance(type_, Named):
        return _array(type_, mode) if is_array(type_) else _named(type_, mode)
    return _any


def _sequence(expected: Type, value: Any) -> Any:
    if type(value) in (list, tuple) or type(value := native(value)) in (list, tuple):
        return value
    raise ValueMismatch(expected, value)


def _list(type_: List, mode: _Mode) -> Convert:
    item = _compile(type_.item, mode)
    name = type_.item.name if isinstance(type_.item, Atom) else ""
    numeric = name in INTEGER_RANGES or name in LARGEST_FLOATS
    # A list of UInt64 may hold numbers that no packed list can.
    is_packed = mode.packed and numeric and name != "UInt64"

    def convert(value: Any) -> Any:
        if type(value) is not list and is_ndarray(value):
            if value.ndim > 1:
                value = list(value)
            elif is_packed and (packed := pack_ndarray(name, value, is_list=True)) is not None:
                return packed
        value = _sequence(type_, value)
        if numeric and len(value) > 8 and (numbers := all_numbers(name, value)) is not None:
            return numbers
        return convert_items(repeat(item), value)

    return convert


def _array(type_: Named, mode: _Mode) -> Convert:
    item = str(type_.parts[0])
    is_packed = mode.packed and item in CODES
    row = _compile(structure_of(type_), mode._replace(packed=False))

    def level(value: Any, depth: int) -> tuple[list[Any], tuple[int, ...]]:
        """The checked lists, and their shape."""
        value = _sequence(type_, value)
        if not value or type(native(value[0])) not in (list, tuple):
            return row(value), (len(value),)
        if depth >= MOST_DIMENSIONS:
            raise ValueMismatch(type_, value, f"it has more than {MOST_DIMENSIONS} dimensions")
        rows, shapes = zip(*convert_items(repeat(lambda item: level(item, depth + 1)), value))
        if len(set(shapes)) > 1:
            raise ValueMismatch(type_, value, "its rows differ in length")
        return list(rows), (len(value), *shapes[0])

    def pack(value: Any) -> Any:
        if is_ndarray(value) and (packed := pack_ndarray(item, value)) is not None:
            return packed
        return pack_lists(item, *level(value, 1))

    return pack if is_packed else lambda value: level(value, 1)[0]


def _map(type_: Map, mode: _Mode) -> Convert:
    item = _compile(type_.item, mode)

    def convert(value: Any) -> Any:
        value = _plain_keys(exactly(dict, type_, value))
        return convert_fields(dict.fromkeys(value, item), value)

    return convert


def _tuple(type_: Tuple, mode: _Mode) -> Convert:
    items = [_compile(item, mode) for item in type_.items]

    def convert(value: Any) -> Any:
        value = _sequence(type_, value)
        if len(value) != len(items):
            raise ValueMismatch(type_, value, f"its length is {len(value)}, not {len(items)}")
        return tuple(convert_items(items, value))

    return convert


def _record(type_: Record, mode: _Mode) -> Convert:
    fields = {name: _compile(part, mode) for name, part in type_.fields}
    names, required = fields.keys(), type_.required

    def convert(value: Any) -> Any:
        if type(value) is not dict:
            value = exactly(dict, type_, value)
        if value.keys() != names and not required <= value.keys() <= names:
            raise wrong_fields(type_, value)
        done = {}
        try:
            for name, item in value.items():
                done[name if type(name) is str else _KEY(name)] = fields[name](item)
        except ValueMismatch as mismatch:
            raise mismatch.inside(name) from None
        return done

    return convert


def _plain_keys(value: dict[Any, Any]) -> dict[str, Any]:
    return {_KEY(name): item for name, item in value.items()}


def _union(type_: Union, mode: _Mode) -> Convert:
    # Integer types go first, or Double would take every whole number and turn it into a float.
    # Decimal goes last, so that it takes only a number that no other member does.
    def rank(member: Type) -> str:
        return str(member).replace("Double", "~").replace("Float", "~").replace("Decimal", "~~")

    ordered = sorted(type_.members, key=rank)
    members = [_compile(member, mode) for member in ordered]

    def convert(value: Any) -> Any:
        accepted, deepest = [], ValueMismatch(type_, value)
        for member in members:
            try:
                accepted.append(member(value))
            except ValueMismatch as mismatch:
                deepest = max(deepest, mismatch, key=lambda error: len(error.place))
            else:
                if type(accepted[-1]) is type(value):
                    return accepted[-1]
        if accepted:
            return accepted[0]
        raise deepest

    return convert


def _named(type_: Named, mode: _Mode) -> Convert:
    structure = _compile(structure_of(type_), mode)

    def image(value: Any) -> Any:
        data = read_bytes(type_, value, mode.python)
        if image_media_type(data) is None:
            raise ValueMismatch(type_, data, "not an encoded picture such as PNG or JPEG")
        return bytes(data)

    def tensor(value: Any) -> Any:
        if hasattr(value, "shape") and hasattr(value, "reshape"):
            value = {"shape": list(value.shape), "data": value.reshape(-1)}
        value = structure(value)
        if len(value["shape"]) > MOST_DIMENSIONS or math.prod(value["shape"]) != len(value["data"]):
            raise ValueMismatch(type_, value, f"its shape does not describe {len(value['data'])} numbers")
        return value

    def moment(value: Any) -> Any:
        is_object = hasattr(value, "isoformat") and not is_missing(value)
        text = exactly(str, type_, value.isoformat() if is_object else value)
        read_moment(type_, text)
        return text

    def decimal(value: Any) -> Any:
        if type(value) is float:
            raise ValueMismatch(type_, value, f'send it as text, as in "{value}"')
        return value.text if type(value) is Spelt else str(value) if type(value) is int else structure(value)

    if type_ == DECIMAL and not mode.python:
        return decimal
    if is_maybe(type_):
        return lambda value: None if is_missing(value) else structure(value)
    if type_ in (DATE, TIME, DATE_TIME):
        return moment
    return image if type_ == IMAGE else tensor if type_ == TENSOR else structure


_KEY = from_python(STRING)
_SCALARS = dict.fromkeys((bool, int, bytes, File, type(None)), unchanged) | {
    str: _KEY,
    float: from_python(maybe(DOUBLE)),
}
_PLAIN = "a plain value"


def _any(value: Any, depth: int = 0) -> Any:
    if type(value) not in _SCALARS:
        value = None if is_missing(value) else native(value)
    if scalar := _SCALARS.get(type(value)):
        return scalar(value)
    if type(value) not in (list, tuple, dict):
        raise ValueMismatch(_PLAIN, value)
    if depth >= 128:
        raise ValueMismatch(_PLAIN, value, "it is nested too deeply, or holds itself")
    is_floats = type(value) is list and len(value) > 8 and set(map(type, value)) == {float}
    if is_floats and all_numbers("Double", value):
        return value

    def below(item: Any) -> Any:
        return _any(item, depth + 1)

    if type(value) is dict:
        return convert_fields(dict.fromkeys(value, below), _plain_keys(value))
    return type(value)(convert_items(repeat(below), value))
