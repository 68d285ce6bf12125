"""Reads a multipart/form-data body (RFC 7578) as a value of a graph's input type."""

import codecs
import contextlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec
from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from ppl.errors import PplError
from ppl.typelang.catalogue import is_maybe, structure_of
from ppl.typelang.literals import from_scalars
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import STRING, Atom, Enum, List, Map, Named, Record, Type, members_of

_MOST_PARTS = 10_000
_ADVICE = "ppl docs get concepts/browsers-and-forms"
# The charsets that a part may name. Python's own list includes codecs that take quadratic time.
_CHARSETS = {b"iso-8859-1": "cp1252", b"windows-1252": "cp1252", b"utf-16le": "utf-16-le"}


@dataclass(frozen=True)
class _Part:
    name: str
    content: bytes
    charset: bytes

    @property
    def text(self) -> str:
        is_wide = self.content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return self.content.decode("utf-16" if is_wide else _CHARSETS.get(self.charset, "utf-8-sig"))
        except UnicodeDecodeError as error:
            message = f"The form's field {self.name!r} is not text in UTF-8."
            raise PplError("invalid", message, detail=str(error)) from None


def read_form(body: bytes, content_type: bytes, type_: Type) -> bytes:
    """The input as JSON, or as raw bytes if `type_` is binary. Call this in a thread.

    The graph checks the result, so missing and unknown fields get the same errors as they do in JSON.
    """
    parts = _parts(body, content_type)
    if is_binary(type_):
        return _only(parts, type_).content
    whole = _unwrapped(type_)
    return msgspec.json.encode(
        _fields(parts, whole) if isinstance(whole, Record | Map) else _value(parts, type_)
    )


def _fields(parts: list[_Part], type_: Record | Map) -> dict[str, Any]:
    named: dict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        named[part.name].append(part)
    if isinstance(type_, Map):
        return {name: _value(given, type_.item) for name, given in named.items()}
    value: dict[str, Any] = dict.fromkeys(named.keys() - type_.names)
    for name, field in type_.fields:
        given = named[name]
        # A browser sends an empty part for a box that was left blank.
        if any(part.content for part in given) or (given and field == STRING):
            value[name] = _value(given, field)
        elif name not in type_.optional and (given or is_maybe(field)):
            value[name] = None if is_maybe(field) else _value(given, field)
    return value


def _value(parts: list[_Part], type_: Type) -> Any:
    """A list is one part that holds a JSON array, or else a part for each item."""
    if not isinstance(whole := _unwrapped(type_), List):
        return _single(_only(parts, type_), type_)
    if len(parts) == 1 and not is_binary(whole.item):
        with contextlib.suppress(PplError):
            if bytes(memoryview(array := _json(parts[0]))[:1]) == b"[":
                return array
    return [_single(part, whole.item) for part in parts]


def _single(part: _Part, type_: Type) -> Any:
    inner = _unwrapped(type_)
    if is_binary(inner):
        return part.content
    if inner == STRING:
        return part.text
    if not all(isinstance(_unwrapped(member), Atom | Enum) for member in members_of(inner)):
        return _json(part)
    text = part.text
    try:
        return from_scalars(text, type_)
    except PplError as error:
        message = f"The form's field {part.name!r} is not of type {type_}."
        raise PplError("type_mismatch", message, detail=error.message, suggestion=_ADVICE) from None


def _json(part: _Part) -> msgspec.Raw:
    try:
        return msgspec.json.decode(part.text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        message = f"The form's field {part.name!r} is not valid JSON."
        raise PplError("invalid", message, detail=str(error), suggestion=_ADVICE) from None


def _unwrapped(type_: Type) -> Type:
    while isinstance(type_, Named):
        type_ = structure_of(type_)
    return type_


def _only(parts: list[_Part], type_: Type) -> _Part:
    if len(parts) == 1:
        return parts[0]
    raise PplError(
        "type_mismatch",
        f"A value of type {type_} takes one part of a form, and {len(parts)} were sent.",
        detail=", ".join(repr(part.name) for part in parts[:10]),
        suggestion=_ADVICE,
    )


def _parts(body: bytes, content_type: bytes) -> list[_Part]:
    parts: list[_Part] = []
    headers: dict[bytes, bytes] = {}
    name, value, pieces = bytearray(), bytearray(), list[memoryview]()

    def end_header() -> None:
        headers[bytes(name).lower()] = bytes(value)
        del name[:], value[:]

    def end_part() -> None:
        if len(parts) == _MOST_PARTS:
            raise PplError("too_large", f"The form has more than {_MOST_PARTS:,} parts.")
        parts.append(_part(headers, b"".join(pieces)))
        headers.clear()
        pieces.clear()

    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise ValueError("The Content-Type header names no boundary.")
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: value.extend(data[start:end]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, end: pieces.append(memoryview(data)[start:end]),
                "on_part_end": end_part,
            },
        )
        # A caller's mistake goes in the reply, and not in the gateway's log.
        parser.logger.disabled = True
        parser.write(body)
        if parser.state != MultipartState.END:
            raise ValueError("It ends before its closing boundary.")
    except ValueError as error:
        message = "The body is not a valid multipart form."
        raise PplError("invalid", message, detail=str(error), suggestion=_ADVICE) from None
    return parts


def _part(headers: dict[bytes, bytes], content: bytes) -> _Part:
    name = parse_options_header(headers.get(b"content-disposition"))[1].get(b"name")
    if name is None:
        raise ValueError("A part has no name in its Content-Disposition header.")
    transfer = headers.get(b"content-transfer-encoding", b"binary").strip().lower()
    if transfer not in (b"binary", b"8bit", b"7bit") or b"content-encoding" in headers:
        raise ValueError("A part is encoded. Send its bytes as they are.")
    charset = parse_options_header(headers.get(b"content-type"))[1].get(b"charset", b"")
    return _Part(name.decode(errors="replace"), content, charset.lower())
