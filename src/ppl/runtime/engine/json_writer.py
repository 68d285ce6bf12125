"""Turns a large encoded value into checked JSON a piece at a time.

Decoded whole, a list of small records takes over twenty times the memory of its JSON.
"""

from collections.abc import Callable
from itertools import accumulate
from operator import mul

import msgspec

from ppl.runtime.engine.stage import LARGE
from ppl.typelang.arrays import Packed
from ppl.typelang.catalogue import is_array, is_maybe, structure_of
from ppl.typelang.types import STRING, List, Map, Named, Record, Tuple, Type
from ppl.typelang.values import from_python, to_json, unchanged
from ppl.worker.codec import Malformed, read_count, read_next

# Appends the JSON of the value that starts at an offset, and gives the offset after it. It raises ValueError
# for a value that is not of its type, and does not say where the fault lies.
Write = Callable[[memoryview, int, bytearray], int]

# The items of a shorter list are written one by one, since each may be large itself.
_MANY = 64
# How many of an array's numbers are converted at a time.
_NUMBERS = 2**13
_encode = msgspec.json.encode


def json_writer(type_: Type) -> Write:
    check, convert = from_python(type_), to_json(type_)

    def whole(data: memoryview, at: int, out: bytearray) -> int:
        value, at = read_next(data, at)
        out += _encode(convert(check(value)))
        return at

    if isinstance(type_, Named) and is_maybe(type_):
        present = json_writer(structure_of(type_))
        return lambda data, at, out: (whole if data[at] == ord("N") else present)(data, at, out)

    def list_json(items: list[object]) -> bytes:
        return _encode(convert(check(items)))

    match type_:
        case Named() if is_array(type_):
            tag, in_pieces = "a", _array_writer(list_json)
        case List():
            tag, in_pieces = "l", _list_writer(type_, list_json)
        case Tuple():
            tag, in_pieces = "t", _tuple_writer(type_)
        case Map():
            tag, in_pieces = "m", _map_writer(type_)
        case Record():
            tag, in_pieces = "m", _record_writer(type_)
        case _:
            return whole
    return lambda data, at, out: (in_pieces if data[at] == ord(tag) else whole)(data, at, out)


def _list_writer(type_: List, list_json: Callable[[list[object]], bytes]) -> Write:
    write_item = json_writer(type_.item)

    def write(data: memoryview, at: int, out: bytearray) -> int:
        count, at = read_count(data, at)
        left = count
        out += b"["
        while left:
            if count < _MANY:
                at, left = write_item(data, at, out), left - 1
            else:
                batch, end = [], at + LARGE
                while left and at < end:
                    item, at = read_next(data, at)
                    batch.append(item)
                    left -= 1
                out += list_json(batch)[1:-1]
            out += b"," if left else b""
        out += b"]"
        return at

    return write


def _array_writer(list_json: Callable[[list[object]], bytes]) -> Write:
    def write_rows(array: Packed, out: bytearray) -> None:
        # The numbers and lists in one row.
        weight = 1 + sum(accumulate(array.shape[1:], mul))
        step = _NUMBERS // weight
        out += b"["
        for start in range(0, len(array), step or 1):
            out += b"," if start else b""
            if step:
                out += list_json(array.rows(start, start + step).tolist())[1:-1]
            else:
                write_rows(array.row(start), out)
        out += b"]"

    def write(data: memoryview, at: int, out: bytearray) -> int:
        array, at = read_next(data, at, unchanged)
        write_rows(array, out)
        return at

    return write


def _tuple_writer(type_: Tuple) -> Write:
    writers = [json_writer(item) for item in type_.items]

    def write(data: memoryview, at: int, out: bytearray) -> int:
        count, at = read_count(data, at)
        out += b"["
        for index, write_item in zip(range(count), writers, strict=True):
            out += b"," if index else b""
            at = write_item(data, at, out)
        out += b"]"
        return at

    return write


def _map_writer(type_: Map) -> Write:
    write_key, write_item = json_writer(STRING), json_writer(type_.item)

    def write(data: memoryview, at: int, out: bytearray) -> int:
        count, at = read_count(data, at)
        out += b"{"
        for index in range(count):
            out += b"," if index else b""
            at = write_key(data, at, out)
            out += b":"
            at = write_item(data, at, out)
        out += b"}"
        return at

    return write


def _record_writer(type_: Record) -> Write:
    writers = {name: json_writer(part) for name, part in type_.fields}

    def write(data: memoryview, at: int, out: bytearray) -> int:
        count, at = read_count(data, at)
        unwritten = writers.copy()
        out += b"{"
        for index in range(count):
            name, at = read_next(data, at)
            if not isinstance(name, str) or name not in unwritten:
                raise Malformed("a field that the record does not have")
            out += (b"," if index else b"") + _encode(name) + b":"
            at = unwritten.pop(name)(data, at, out)
        if not unwritten.keys() <= type_.optional:
            raise Malformed("a record that lacks a field")
        out += b"}"
        return at

    return write
