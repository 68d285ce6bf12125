"""Values as bytes: a tag, then the content. Decoding makes plain data only and never runs code.

JSON would not do, since it cannot tell bytes from text or a tuple from a list, and a union may hold both.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import Any, Union

from ppl.typelang.arrays import CODES, MOST_DIMENSIONS, Packed
from ppl.typelang.scalars import File

Buffer = Union[bytes, bytearray, memoryview]
# What a reader makes of each array. By default, nested lists.
ArrayForm = Callable[[Packed], Any]

# Most values begin with a tag and a number: a count, or the value itself.
_with_count, _with_integer, _with_real = (struct.Struct(f"<B{code}").pack for code in "Qqd")
_count_at, _integer_at, _real_at = (struct.Struct(f"<x{code}").unpack_from for code in "Qqd")
_CONSTANTS = {None: b"N", True: b"T", False: b"F"}
_CONSTANT_OF = {tag[0]: value for value, tag in _CONSTANTS.items()}
_COLLECTIONS: dict[type, int] = {list: ord("l"), tuple: ord("t"), set: ord("e")}
_COLLECTION_OF = {tag: kind for kind, tag in _COLLECTIONS.items()}
_TEXT, _BYTES, _INT, _BIG_INT, _FLOAT, _DICT, _INTS, _FLOATS, ARRAY, _FILE = b"sbiIdmqDaf"
# An array's tag and size are followed by its code, its count of dimensions, `is_unrounded` and its shape.
# The gap makes the header a multiple of 8 bytes, so that NumPy can use the items where they lie.
_ARRAY_KIND = struct.Struct("<cB?4x")
_SMALLEST, _LARGEST = -(2**63), 2**63 - 1
_MAX_DEPTH = 256
_DAMAGE = (IndexError, TypeError, OverflowError, UnicodeDecodeError, struct.error)
_LONGEST_CACHED_KEY = 64
# Below this size, copying a slice is quicker than making a view of it.
_WORTH_A_VIEW = 4096
# A value of this size is worth some work to spare it a copy, unless it is in more pieces than these.
LARGE, _FEW_PIECES = 2**16, 32


class Malformed(ValueError):
    """Bytes that are not an encoded value or frame."""


class Unencodable(TypeError):
    """A value that is not plain data."""


class Scattered:
    """An encoded value that is still in pieces. Sending them one by one spares a large value a copy."""

    def __init__(self, pieces: list[Buffer], size: int) -> None:
        self.pieces, self._size = pieces, size

    def __len__(self) -> int:
        return self._size


# One encoded value, ready to be sent.
Part = Union[Buffer, Scattered]


def encode_to_send(value: Any) -> Part:
    pieces: list[Buffer] = []
    _write(value, pieces, 0)
    if len(pieces) <= _FEW_PIECES and (size := sum(map(len, pieces))) >= LARGE:
        return Scattered(pieces, size)
    return b"".join(pieces)


def encode(value: Any) -> bytes:
    pieces: list[Buffer] = []
    _write(value, pieces, 0)
    return b"".join(pieces)


# The same few names of fields come in every call.
_encoded_key = lru_cache(1024)(encode)


def decode(data: Buffer, arrays: ArrayForm = Packed.tolist, names: bool = True) -> Any:
    """Without `names`, a File becomes plain bytes."""
    try:
        value, end = _read(data if len(data) < _WORTH_A_VIEW else memoryview(data), 0, 0, arrays, names)
    except _DAMAGE as error:
        raise Malformed(str(error)) from None
    if end != len(data):
        raise Malformed("the value does not fill its bytes exactly")
    return value


def read_next(data: Buffer, at: int, arrays: ArrayForm = Packed.tolist) -> tuple[Any, int]:
    """The value that starts at `at`, and the offset after it."""
    try:
        return _read(data, at, 0, arrays, names=True)
    except _DAMAGE as error:
        raise Malformed(str(error)) from None


def read_count(data: Buffer, at: int) -> tuple[int, int]:
    """How many items the collection that starts at `at` has, and the offset of the first."""
    return int.from_bytes(data[at + 1 : at + 9], "little"), at + 9


def encoded_record(names: list[str], values: Sequence[Buffer]) -> bytes:
    fields = (piece for name, value in zip(names, values) for piece in (encode(name), value))
    return b"".join([_with_count(_DICT, len(names)), *fields])


def encoded_list(count: int, items: Buffer) -> bytes:
    """The list of `count` values that lie encoded one after another in `items`."""
    return _with_count(_COLLECTIONS[list], count) + items


def _write(value: Any, pieces: list[Buffer], depth: int) -> None:
    kind = type(value)
    if kind is str:
        content = value.encode("utf-8", "surrogatepass")
        pieces += (_with_count(_TEXT, len(content)), content)
    elif kind is int and _SMALLEST <= value <= _LARGEST:
        pieces.append(_with_integer(_INT, value))
    elif kind is dict and depth < _MAX_DEPTH:
        pieces.append(_with_count(_DICT, len(value)))
        for key, item in value.items():
            if type(key) is str and len(key) <= _LONGEST_CACHED_KEY:
                pieces.append(_encoded_key(key))
            else:
                _write(key, pieces, depth + 1)
            _write(item, pieces, depth + 1)
    elif kind is float:
        pieces.append(_with_real(_FLOAT, value))
    elif kind is bytes:
        pieces += (_with_count(_BYTES, len(value)), value)
    elif value is None or kind is bool:
        pieces.append(_CONSTANTS[value])
    elif depth >= _MAX_DEPTH:
        raise Unencodable("a value that is nested too deeply, or holds itself")
    elif kind is list and len(value) > 8 and (numbers := _numbers(value)):
        pieces.append(numbers)
    elif kind in _COLLECTIONS:
        pieces.append(_with_count(_COLLECTIONS[kind], len(value)))
        for item in value:
            _write(item, pieces, depth + 1)
    elif kind is File:
        pieces += (_with_count(_FILE, len(value)), value, encode(value.name))
    elif kind is Packed:
        pieces += _array_pieces(value)
    elif kind is int:
        content = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        pieces += (_with_count(_BIG_INT, len(content)), content)
    elif getattr(value, "shape", None) == ():  # A NumPy scalar.
        _write(value.item(), pieces, depth + 1)
    else:
        raise Unencodable(f"a value of type {kind.__name__}")


def _numbers(items: list[Any]) -> bytes | None:
    """A list of numbers of one kind, written with no Python-level loop."""
    kinds = set(map(type, items))
    if kinds == {float}:
        return struct.pack(f"<cQ{len(items)}d", b"D", len(items), *items)
    if kinds == {int} and min(items) >= _SMALLEST and max(items) <= _LARGEST:
        return struct.pack(f"<cQ{len(items)}q", b"q", len(items), *items)
    return None


def _array_pieces(array: Packed) -> list[Buffer]:
    if array.is_list:
        return [_with_count(_FLOATS if array.code == "d" else _INTS, len(array)), array.data]
    shape = array.shape
    header = _ARRAY_KIND.pack(array.code.encode(), len(shape), array.is_unrounded)
    header += struct.pack(f"<{len(shape)}Q", *shape)
    room = _room(shape, len(array.data))
    return [_with_count(ARRAY, len(header) + room) + header, array.data, bytes(room - len(array.data))]


def _room(shape: Sequence[int], size: int) -> int:
    """The bytes that follow an array's header: its items, and zeros up to two bytes for each nested list.

    Without the zeros, a few bytes with the shape (1000000000, 0) would fill their reader's memory.
    """
    return max(size, 2 * sum(accumulate(shape[:-1], mul)))


def _read_array(data: memoryview) -> Packed:
    letter, dimensions, is_unrounded = _ARRAY_KIND.unpack_from(data)
    code = letter.decode()
    if code not in CODES.values() or not 0 < dimensions <= MOST_DIMENSIONS:
        raise Malformed("an array of an unknown kind")
    shape = struct.unpack_from(f"<{dimensions}Q", data, _ARRAY_KIND.size)
    start, size = _ARRAY_KIND.size + 8 * dimensions, math.prod(shape) * struct.calcsize(f"<{code}")
    if len(data) - start != _room(shape, size):
        raise Malformed("an array's shape does not match its bytes")
    return Packed(code, shape, data[start : start + size], is_unrounded=is_unrounded)


def _read(data: Buffer, at: int, depth: int, arrays: ArrayForm, names: bool) -> tuple[Any, int]:
    tag = data[at]
    if tag == _INT:
        return _integer_at(data, at)[0], at + 9
    if tag == _FLOAT:
        return _real_at(data, at)[0], at + 9
    if tag in _CONSTANT_OF:
        return _CONSTANT_OF[tag], at + 1
    (count,) = _count_at(data, at)
    at += 9
    if count > len(data) - at or depth > _MAX_DEPTH:
        raise Malformed("a value is longer than its bytes, or nested too deeply")
    if tag == _TEXT:
        return str(data[at : at + count], "utf-8", "surrogatepass"), at + count
    if tag == _BYTES:
        return bytes(data[at : at + count]), at + count
    if tag == _DICT:
        fields = {}
        for _ in range(count):
            # Most of what is read is records, so their keys are spared a call.
            if data[at] == _TEXT:
                start, at = at + 9, at + 9 + _count_at(data, at)[0]
                key = str(data[start:at], "utf-8", "surrogatepass")
            else:
                key, at = _read(data, at, depth + 1, arrays, names)
            fields[key], at = _read(data, at, depth + 1, arrays, names)
        return fields, at
    if tag in _COLLECTION_OF:
        items = []
        for _ in range(count):
            item, at = _read(data, at, depth + 1, arrays, names)
            items.append(item)
        return _COLLECTION_OF[tag](items), at
    if tag in (_INTS, _FLOATS):
        return list(struct.unpack_from(f"<{count}{'q' if tag == _INTS else 'd'}", data, at)), at + 8 * count
    if tag == ARRAY:
        return arrays(_read_array(memoryview(data)[at : at + count])), at + count
    if tag == _FILE and data[at + count] == _TEXT:
        name, end = _read(data, at + count, depth + 1, arrays, names)
        return File(data[at : at + count], name) if names else bytes(data[at : at + count]), end
    if tag == _BIG_INT:
        return int.from_bytes(data[at : at + count], "little", signed=True), at + count
    raise Malformed(f"unknown tag {tag}")
