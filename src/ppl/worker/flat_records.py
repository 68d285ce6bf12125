"""Checks and encodes, or decodes and checks, a record of short texts and numbers in one pass.

Most small calls carry such records, and the general way takes three times as long. This one writes the same
bytes. It gives None for anything unusual or wrong, which is then left to the general way and its errors.
"""

from __future__ import annotations

import struct
from typing import Any

from ppl.typelang.catalogue import INTEGER_RANGES, LARGEST_FLOATS
from ppl.typelang.types import Atom, Record, Type
from ppl.worker.codec import Buffer, encode

_LONGEST_TEXT = 4096
# A tag and a count, or a tag and a number.
_HEAD = len(encode(""))
# By type: the class of its values, their bounds, and the format of the number after the tag.
_ATOMS: dict[str, tuple[type, float, float, str]] = {
    "String": (str, 0, _LONGEST_TEXT, "<Q"),
    **{name: (int, low, min(high, 2**63 - 1), "<q") for name, (low, high) in INTEGER_RANGES.items()},
    **{name: (float, -largest, largest, "<d") for name, largest in LARGEST_FLOATS.items()},
}


class FlatRecord:
    def __init__(self, type_: Type) -> None:
        """Any type will do. If it is not such a record, every value is left to the general way."""
        self._by_name: dict[str, tuple[Any, ...]] = {}
        self._by_prefix: dict[bytes, tuple[Any, ...]] = {}
        fields = type_.fields if isinstance(type_, Record) else ()
        self._count, self._head = len(fields), encode(dict.fromkeys(range(len(fields))))[:_HEAD]
        for name, part in fields:
            if isinstance(part, Atom) and part.name in _ATOMS:
                kind, low, high, code = _ATOMS[part.name]
                # The field's name, and the tag of its value.
                prefix, number = encode(name) + encode(kind())[:1], struct.Struct(code)
                self._by_name[name] = prefix, kind, low, high, number.pack
                self._by_prefix[prefix] = name, kind, low, high, number.unpack_from
        if not 0 < len(self._by_name) == len(fields):
            self._count, self._head = -1, b""

    def encode(self, value: Any) -> bytes | None:
        if type(value) is not dict or len(value) != self._count:
            return None
        data = self._head
        try:
            for name, item in value.items():
                prefix, kind, low, high, pack = self._by_name[name]
                if type(item) is not kind or not low <= (len(item) if kind is str else item) <= high:
                    return None
                data += prefix + (pack(len(text := item.encode())) + text if kind is str else pack(item))
        except (KeyError, UnicodeError):
            return None
        return data

    def decode(self, data: Buffer) -> dict[str, Any] | None:
        if type(data) is not bytes or data[:_HEAD] != self._head:
            return None
        value, at = {}, _HEAD
        try:
            for _ in range(self._count):
                # One byte of the name's length is enough, since a wrong guess is no known prefix.
                start = at + _HEAD + data[at + 1] + 1
                name, kind, low, high, unpack = self._by_prefix[data[at:start]]
                (number,), at = unpack(data, start), start + 8
                if not low <= number <= high:
                    return None
                if kind is str:
                    value[name], at = data[at : at + number].decode(), at + number
                else:
                    value[name] = number
        except (LookupError, UnicodeError, struct.error):
            return None
        return value if at == len(data) and len(value) == self._count else None
