"""Compiled checks of values against types. Loaded in workers: standard library only.

The JSON form of a value has base64 for bytes and lists for tuples. The Python form has bytes and tuples.
A function may return the very list that it was given.
"""

import math
import reprlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

from ppl.typelang.catalogue import (
    IMAGE,
    INTEGER_RANGES,
    LARGEST_FLOATS,
    TENSOR,
    image_media_type,
    is_maybe,
    structure_of,
)
from ppl.typelang.types import BYTES, Atom, List, Named, Record, Tuple, Type, Union, Var, field_text

Convert = Callable[[Any], Any]


class ValueMismatch(ValueError):
    """A value that is not of its type. `place` is like `[2].score`, and empty for the whole value."""

    def __init__(self, expected: Type | str, found: object, reason: str = "") -> None:
        super().__init__()
        self._expected, self._found = expected, found
        self.reason = reason
        self.place = ""

    @property
    def expected(self) -> str:
        return str(self._expected)

    @property
    def found(self) -> str:
        return _Short().repr(self._found)

    def inside(self, step: int | str) -> "ValueMismatch":
        """Note that the faulty value lies at this index or field of its parent."""
        self.place = (f"[{step}]" if isinstance(step, int) else f".{field_text(step)}") + self.place
        return self

    def __str__(self) -> str:
        where = f"at {self.place}: " if self.place else ""
        reason = f" ({self.reason})" if self.reason else ""
        return f"{where}expected {self.expected}, found {self.found}{reason}"


class _Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 60, 60

    def repr_bytes(self, value: bytes, level: int) -> str:
        return repr(value) if len(value) <= 16 else f"{value[:16]!r}... ({len(value):,} bytes)"

    def repr_int(self, value: int, level: int) -> str:
        return repr(value) if value.bit_length() <= 128 else f"a number of {value.bit_length():,} bits"


def from_json(type_: Type) -> Convert:
    """JSON form to Python form."""
    return _compile(type_, python=False)


def from_python(type_: Type) -> Convert:
    """What a component returned to the Python form, made of built-in types only."""
    return _compile(type_, python=True)


def to_json(type_: Type) -> Convert:
    """Python form, already checked, to JSON form."""
    match type_:
        case Atom():
            return _base64 if type_ == BYTES else unchanged
        case Named():
            inner = to_json(structure_of(type_))
            return or_none(inner) if is_maybe(type_) and inner is not unchanged else inner
        case Var():
            return _any_to_json
    parts = [to_json(part) for part in type_.parts]
    if all(part is unchanged for part in parts):
        return list if isinstance(type_, Tuple) else unchanged
    match type_:
        case List():
            return lambda value: list(map(parts[0], value))
        case Tuple():
            return lambda value: convert_items(parts, value)
        case Record():
            fields = dict(zip(type_.names, parts, strict=True))
            return lambda value: convert_fields(fields, value)
    return _any_to_json


def unchanged(value: Any) -> Any:
    return value


def or_none(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def convert_items(converts: Iterable[Convert], items: Iterable[Any]) -> list[Any]:
    done: list[Any] = []
    try:
        for convert, item in zip(converts, items, strict=False):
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
        "missing": [name for name in type_.names if name not in value],
        "unknown": [name for name in value if name not in names],
    }
    reasons = [f"{fault} {_Short().repr(found)[1:-1]}" for fault, found in faults.items() if found]
    return ValueMismatch(type_, value, "; ".join(reasons))


def _base64(value: bytes) -> str:
    return b2a_base64(value, newline=False).decode()


def _any_to_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_any_to_json, value))
    if isinstance(value, dict):
        return {name: _any_to_json(item) for name, item in value.items()}
    return _base64(value) if isinstance(value, bytes) else value


def _compile(type_: Type, python: bool) -> Convert:
    match type_:
        case Atom(name) if name in INTEGER_RANGES:
            return _integer(type_)
        case Atom(name) if name in LARGEST_FLOATS:
            return _real(type_)
        case Atom("Bool"):
            return lambda value: _exactly(bool, type_, value)
        case Atom("Bytes"):
            return lambda value: _bytes(type_, value, python)
        case Atom():
            return _text(type_)
        case List():
            return _list(type_, python)
        case Tuple():
            return _tuple(type_, python)
        case Record():
            return _record(type_, python)
        case Union():
            return _union(type_, python)
        case Named():
            return _named(type_, python)
        case Var():
            return _any


def _native(value: Any) -> Any:
    """The built-in value behind an array, a NumPy scalar or an instance of a subclass."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, str):
        # str() would give the member's name for an Enum that mixes in str.
        return str.__str__(value)
    kinds: tuple[type, ...] = (bool, int, float, list, tuple)
    for kind in kinds:
        if isinstance(value, kind):
            return kind(value)
    return dict(value) if isinstance(value, Mapping) else value


def _exactly(kind: type, expected: Type, value: Any) -> Any:
    if type(value) is kind or type(value := _native(value)) is kind:
        return value
    raise ValueMismatch(expected, value)


def _integer(type_: Atom) -> Convert:
    low, high = INTEGER_RANGES[type_.name]

    def convert(value: Any) -> Any:
        if type(value) is not int:
            value = _exactly(int, type_, value)
        if low <= value <= high:
            return value
        raise ValueMismatch(type_, value, f"outside {low} to {high}")

    return convert


def _real(type_: Atom) -> Convert:
    largest = LARGEST_FLOATS[type_.name]

    def convert(value: Any) -> Any:
        if type(value) not in (float, int) and type(value := _native(value)) not in (float, int):
            raise ValueMismatch(type_, value)
        if -largest <= value <= largest:
            return float(value)
        raise ValueMismatch(type_, value, f"not a finite number within ±{largest:.2g}")

    return convert


def _text(type_: Atom) -> Convert:
    is_char = type_.name == "Char"

    def convert(value: Any) -> Any:
        if type(value) is not str:
            value = _exactly(str, type_, value)
        if is_char and len(value) != 1:
            raise ValueMismatch(type_, value, "not one character")
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise ValueMismatch(type_, value, "it holds a lone surrogate") from None
        return value

    return convert


def _bytes(expected: Type, value: Any, python: bool) -> Any:
    if python:
        return _exactly(bytes, expected, value)
    text = _exactly(str, expected, value)
    try:
        # The base64 command wraps its lines.
        return a2b_base64(text.replace("\n", "").replace("\r", ""), strict_mode=True)
    except ValueError:
        raise ValueMismatch(expected, value, "not base64") from None


def _sequence(expected: Type, value: Any) -> Any:
    if type(value) in (list, tuple) or type(value := _native(value)) in (list, tuple):
        return value
    raise ValueMismatch(expected, value)


def _list(type_: List, python: bool) -> Convert:
    item = _compile(type_.item, python)
    name = type_.item.name if isinstance(type_.item, Atom) else ""
    numeric = name in INTEGER_RANGES or name in LARGEST_FLOATS

    def convert(value: Any) -> Any:
        value = _sequence(type_, value)
        if numeric and len(value) > 8 and (numbers := _numbers(name, value)) is not None:
            return numbers
        return convert_items(repeat(item), value)

    return convert


def _numbers(name: str, items: Any) -> list[Any] | None:
    """Checks a list without a loop in Python. None means that each item must be checked after all."""
    kinds = set(map(type, items))
    if name in INTEGER_RANGES:
        low, high = INTEGER_RANGES[name]
        return list(items) if kinds == {int} and low <= min(items) and max(items) <= high else None
    if kinds <= {int, float}:
        with suppress(OverflowError):
            reals = list(map(float, items) if int in kinds else items)
            # The length of a vector bounds each of its items, and is NaN or infinite if any of them is.
            if all(
                math.hypot(*reals[start : start + 4096]) <= LARGEST_FLOATS[name]
                for start in range(0, len(reals), 4096)
            ):
                return reals
    return None


def _tuple(type_: Tuple, python: bool) -> Convert:
    items = [_compile(item, python) for item in type_.items]

    def convert(value: Any) -> Any:
        value = _sequence(type_, value)
        if len(value) != len(items):
            raise ValueMismatch(type_, value, f"its length is {len(value)}, not {len(items)}")
        return tuple(convert_items(items, value))

    return convert


def _record(type_: Record, python: bool) -> Convert:
    fields = {name: _compile(part, python) for name, part in type_.fields}

    def convert(value: Any) -> Any:
        value = _exactly(dict, type_, value)
        if value.keys() != fields.keys():
            raise wrong_fields(type_, value)
        done = convert_fields(fields, value)
        return done if not python or set(map(type, done)) <= {str} else _plain_keys(done)

    return convert


def _plain_keys(value: dict[Any, Any]) -> dict[str, Any]:
    return {_KEY(name): item for name, item in value.items()}


def _union(type_: Union, python: bool) -> Convert:
    # Integer types go first, or Double would take every whole number and turn it into a float.
    ordered = sorted(type_.members, key=lambda m: str(m).replace("Double", "~").replace("Float", "~"))
    members = [_compile(member, python) for member in ordered]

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


def _named(type_: Named, python: bool) -> Convert:
    structure = _compile(structure_of(type_), python)

    def image(value: Any) -> Any:
        data = _bytes(type_, value, python)
        if image_media_type(data) is None:
            raise ValueMismatch(type_, data, "not an encoded picture such as PNG or JPEG")
        return data

    def tensor(value: Any) -> Any:
        if hasattr(value, "shape") and hasattr(value, "reshape"):
            value = {"shape": list(value.shape), "data": value.reshape(-1)}
        value = structure(value)
        if len(value["shape"]) > 64 or math.prod(value["shape"]) != len(value["data"]):
            raise ValueMismatch(type_, value, f"its shape does not describe {len(value['data'])} numbers")
        return value

    if is_maybe(type_):
        return or_none(structure)
    return image if type_ == IMAGE else tensor if type_ == TENSOR else structure


_KEY = _text(Atom("String"))
_SCALARS = {str: _KEY, float: _real(Atom("Double")), bool: unchanged, bytes: unchanged, type(None): unchanged}
_PLAIN = "a plain value"


def _any(value: Any, depth: int = 0) -> Any:
    if type(value) not in _SCALARS:
        value = _native(value)
    if scalar := _SCALARS.get(type(value)):
        return scalar(value)
    if type(value) is int and -(2**63) <= value < 2**64:
        return value
    if type(value) not in (list, tuple, dict):
        raise ValueMismatch(_PLAIN, value)
    if depth >= 128:
        raise ValueMismatch(_PLAIN, value, "it is nested too deeply, or holds itself")

    def below(item: Any) -> Any:
        return _any(item, depth + 1)

    if type(value) is dict:
        return convert_fields(dict.fromkeys(value, below), _plain_keys(value))
    return type(value)(convert_items(repeat(below), value))
