"""Checks of values that have no parts, and the error that every check raises."""

from __future__ import annotations

import math
import re
import reprlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Union

from ppl.typelang.arrays import EXACT_IN_DOUBLE
from ppl.typelang.catalogue import CATALOGUE, DATE, INTEGER_RANGES, LARGEST_FLOATS, TIME
from ppl.typelang.types import Atom, Enum, Type, field_text

if sys.version_info >= (3, 11):
    from binascii import a2b_base64

    _decode_base64 = partial(a2b_base64, strict_mode=True)
else:
    from base64 import b64decode

    _decode_base64 = partial(b64decode, validate=True)

Convert = Callable[[Any], Any]
# The indexes and keys that lead to a part of a value.
Path = tuple[Union[int, str], ...]
# One error lists at most this many faulty places.
MOST_FAULTS = 100

_DAY = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?P<offset>[Zz]|[+-]\d\d(?::?[0-5]\d){0,2})?"
)
# RFC 2397. The parameter `name` is the file's name, with percent escapes.
_DATA_URL = re.compile(r"data:([^,]{0,4000});base64,")


class File(bytes):
    """Bytes that carry a file's name. To a type they are Bytes like any others."""

    name: str

    def __new__(cls, content: Any, name: str = "") -> File:
        file = super().__new__(cls, content)
        file.name = name
        return file


class ValueMismatch(ValueError):
    """A value that is not of its type. `place` is like `[2].score`, and empty for the whole value."""

    def __init__(self, expected: Type | str, found: object, reason: str = "") -> None:
        super().__init__()
        self.expected, self.value = expected, found
        self.reason = reason
        self.place = ""

    def inside(self, step: int | str) -> ValueMismatch:
        """Note that the faulty value lies at this index or field of its parent."""
        self.place = _step_text(step) + self.place
        return self

    def __str__(self) -> str:
        where = f"at {self.place}: " if self.place else ""
        reason = f" ({self.reason})" if self.reason else ""
        return f"{where}expected {self.expected}, found {Short().repr(self.value)}{reason}"


def place_of(path: Path) -> str:
    """How an error's `fields` name a part of a body: `items[2].price`, or `body` for all of it."""
    return "".join(map(_step_text, path)).removeprefix(".")[:200] or "body"


def _step_text(step: int | str) -> str:
    return f"[{step}]" if isinstance(step, int) else f".{field_text(step)}"


class Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 60, 60

    def repr_bytes(self, value: bytes, level: int) -> str:
        return repr(value) if len(value) <= 16 else f"{value[:16]!r}... ({len(value):,} bytes)"

    def repr_int(self, value: int, level: int) -> str:
        return repr(value) if value.bit_length() <= 128 else f"a number of {value.bit_length():,} bits"


def atom_check(type_: Atom, python: bool) -> Convert:
    if type_.name in INTEGER_RANGES:
        return _integer(type_)
    if type_.name in LARGEST_FLOATS:
        return _real(type_)
    if type_.name == "Bytes":
        return lambda value: read_bytes(type_, value, python)
    if type_.name in ("Bool", "Null"):
        kind = bool if type_.name == "Bool" else type(None)
        return lambda value: exactly(kind, type_, value)
    return _text(type_)


def enum_check(type_: Enum) -> Convert:
    allowed = {(type(value), value) for value in type_.values}

    def convert(value: Any) -> Any:
        if type(value) is not str:
            value = native(value)
        if type(value) in (str, int, bool) and (type(value), value) in allowed:
            return value
        raise ValueMismatch(type_, value)

    return convert


def read_moment(type_: Type, text: str) -> Any:
    """The object that a Date, Time or DateTime spells. What `fromisoformat` takes varies by Python."""
    import datetime

    pattern = _DAY if type_ == DATE else _CLOCK if type_ == TIME else f"{_DAY}[Tt ]{_CLOCK}"
    if not (found := re.fullmatch(pattern, text, re.ASCII)):
        raise ValueMismatch(type_, text, f"not in ISO 8601, like {CATALOGUE[str(type_)].example}")
    parts = {name: digits for name, digits in found.groupdict().items() if digits}
    fraction, offset = parts.pop("fraction", ""), parts.pop("offset", "").replace(":", "")
    arguments: dict[str, Any] = {name: int(digits) for name, digits in parts.items()}
    if fraction:
        arguments["microsecond"] = int(fraction[:6].ljust(6, "0"))
    kind = datetime.date if type_ == DATE else datetime.time if type_ == TIME else datetime.datetime
    try:
        if offset:
            hours, minutes, seconds = (int(offset[at : at + 2] or 0) for at in (1, 3, 5))
            ahead = datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)
            arguments["tzinfo"] = datetime.timezone(-ahead if offset[0] == "-" else ahead)
        return kind(**arguments)
    except ValueError:
        raise ValueMismatch(type_, text, "the calendar or the clock has no such value") from None


def native(value: Any) -> Any:
    """The built-in value behind an array, a NumPy scalar or an instance of a subclass."""
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        # NumPy gives a time in nanoseconds as a bare count of them.
        if type(value).__module__ == "numpy" and value.dtype.kind in "mM":
            return _numpy_times(value)
        return value.tolist()
    if isinstance(value, str):
        # str() would give the member's name for an Enum that mixes in str.
        return str.__str__(value)
    kinds: tuple[type, ...] = (bool, int, float, list, tuple)
    for kind in kinds:
        if isinstance(value, kind):
            return kind(value)
    return dict(value) if isinstance(value, Mapping) else value


def _numpy_times(times: Any) -> Any:
    """ISO 8601 for moments and seconds for durations, as for Python's own."""
    numpy = sys.modules["numpy"]
    is_moment = times.dtype.kind == "M"
    plain = numpy.datetime_as_string(times) if is_moment else times / numpy.timedelta64(1, "s")
    return numpy.where(numpy.isnat(times), None, plain).tolist()


def is_missing(value: Any) -> bool:
    """Whether it is None, or what NumPy and pandas put in its place: NaN, NaT or NA."""
    if isinstance(value, float):
        return value != value
    name = type(value).__name__
    if name in ("float16", "float32", "datetime64", "timedelta64"):
        return bool(value != value)
    return value is None or name in ("NaTType", "NAType")


def exactly(kind: type, expected: Type, value: Any) -> Any:
    if type(value) is kind or type(value := native(value)) is kind:
        return value
    raise ValueMismatch(expected, value)


def _integer(type_: Atom) -> Convert:
    low, high = INTEGER_RANGES[type_.name]

    def convert(value: Any) -> Any:
        if type(value) is not int:
            value = exactly(int, type_, value)
        if low <= value <= high:
            return value
        raise ValueMismatch(type_, value, f"outside {low} to {high}")

    return convert


def _real(type_: Atom) -> Convert:
    largest = LARGEST_FLOATS[type_.name]

    def convert(value: Any) -> Any:
        if type(value) not in (float, int) and type(value := native(value)) not in (float, int):
            raise ValueMismatch(type_, value)
        if not -largest <= value <= largest:
            advice = "; a Maybe, as in `float | None`, gives null for NaN" if value != value else ""
            raise ValueMismatch(type_, value, f"not a finite number within ±{largest:.2g}{advice}")
        if type(value) is int and abs(value) > EXACT_IN_DOUBLE and _loses_digits(value):
            reason = "it would lose digits; a whole number needs Int64, as in `int` or `NDArray[np.int64]`"
            raise ValueMismatch(type_, value, reason)
        return float(value)

    return convert


def _loses_digits(whole: int) -> bool:
    """JavaScript writes a large float as its shortest digits and then zeros, which a float gives back."""
    from decimal import Decimal

    return whole not in (float(whole), Decimal(repr(float(whole))))


def _text(type_: Atom) -> Convert:
    is_char = type_.name == "Char"

    def convert(value: Any) -> Any:
        if type(value) is not str:
            value = exactly(str, type_, value)
        if is_char and len(value) != 1:
            raise ValueMismatch(type_, value, "not one character")
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise ValueMismatch(type_, value, "it holds a lone surrogate") from None
        return value

    return convert


def read_bytes(expected: Type, value: Any, python: bool) -> Any:
    if python:
        return value if type(value) is File else exactly(bytes, expected, value)
    text = exactly(str, expected, value)
    url = _DATA_URL.match(text)
    try:
        # The base64 command wraps its lines.
        content = _decode_base64(text[url.end() if url else 0 :].replace("\n", "").replace("\r", ""))
    except ValueError:
        raise ValueMismatch(expected, value, "not base64") from None
    return File(content, name) if url and (name := _name_in(url[1])) else content


def _name_in(header: str) -> str:
    from urllib.parse import unquote

    media_type, *parameters = header.split(";")
    return file_name(next((unquote(each[5:]) for each in parameters if each[:5] == "name="), ""), media_type)


def file_name(given: str, media_type: str) -> str:
    """If the given name has no suffix, the media type supplies one. It is empty if neither says anything."""
    from mimetypes import guess_extension

    if "." in given or media_type == "application/octet-stream":
        return given
    # Python's table gives .xsl for application/xml.
    suffix = guess_extension(media_type.replace("application/xml", "text/xml"))
    return (given or "file") + suffix if suffix else given


def all_numbers(name: str, items: Any) -> list[Any] | None:
    """Checks a list without a loop in Python. None means that each item must be checked after all."""
    kinds = set(map(type, items))
    if name in INTEGER_RANGES:
        low, high = INTEGER_RANGES[name]
        return list(items) if kinds == {int} and low <= min(items) and max(items) <= high else None
    if kinds == {float} or (kinds <= {int, float} and max(map(abs, items)) <= EXACT_IN_DOUBLE):
        with suppress(OverflowError):
            reals = list(map(float, items) if int in kinds else items)
            # The length of a vector bounds each of its items, and is NaN or infinite if any of them is.
            if all(
                math.hypot(*reals[start : start + 4096]) <= LARGEST_FLOATS[name]
                for start in range(0, len(reals), 4096)
            ):
                return reals
    return None
