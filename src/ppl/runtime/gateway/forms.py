"""Reads a body that is not JSON as a value of a graph's input type: a form (RFC 7578), or one file.

Call these functions in a thread. Each gives the input, and whether that is JSON and not raw bytes.
"""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec
from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from ppl.errors import PplError
from ppl.formats.table import read_rows
from ppl.formats.text import decode
from ppl.runtime.gateway.files import is_text, row_type
from ppl.typelang.catalogue import IMAGE, is_maybe, unwrapped
from ppl.typelang.literals import from_scalars
from ppl.typelang.scalars import File, file_name
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import BYTES, STRING, Atom, Enum, List, Map, Record, Type, members_of
from ppl.typelang.values import data_url

_MOST_PARTS = 10_000
_ADVICE = "ppl docs get concepts/browsers-and-forms"
# The charsets that a part may name. Python's own list includes codecs that take quadratic time.
_CHARSETS = {b"iso-8859-1": "cp1252", b"windows-1252": "cp1252", b"utf-16le": "utf-16-le"}
# What a browser's fetch() calls any string, JSON too, when the page names no type.
_FETCH_DEFAULT = b"text/plain;charset=UTF-8"


@dataclass(frozen=True)
class _Part:
    # The field's name, or None for a whole body.
    name: str | None
    content: bytes
    filename: str = ""
    media_type: str = ""
    charset: bytes = b""

    @property
    def subject(self) -> str:
        return "The body" if self.name is None else f"The form's field {self.name!r}"

    @property
    def is_table(self) -> bool:
        is_named_so = self.filename.lower().endswith((".csv", ".tsv"))
        return is_named_so or self.media_type in ("text/csv", "text/tab-separated-values")

    @property
    def text(self) -> str:
        try:
            if encoding := _CHARSETS.get(self.charset):
                return self.content.decode(encoding).removeprefix("\ufeff")
            return decode(self.content, "strict")
        except UnicodeDecodeError as error:
            advice = (
                "Save it as UTF-8. For Excel's plain CSV, add `; charset=windows-1252` to its content type."
            )
            message = f"{self.subject} is not text in UTF-8."
            raise PplError("invalid", message, detail=str(error), suggestion=advice) from None


def read_body(body: bytes, headers: dict[bytes, bytes], type_: Type, validates: bool) -> tuple[bytes, bool]:
    """The graph checks the result, so missing and unknown fields get the same errors as they do in JSON.

    If the function `validates` its input itself, a part that is not of its type is passed on as text.
    """
    whole, content_type = _part(None, headers, body), headers.get(b"content-type", b"")
    if whole.media_type == "multipart/form-data":
        parts = _parts(body, content_type)
        if is_binary(type_):
            return _raw(_only(parts, type_), type_), False
        reader, shape = _Reader(validates), unwrapped(type_)
        is_object = isinstance(shape, Record | Map)
        return msgspec.json.encode(
            reader.fields(parts, shape) if is_object else reader.value(parts, type_)
        ), True
    if content_type == _FETCH_DEFAULT and not is_binary(type_):
        with contextlib.suppress(ValueError):
            msgspec.json.decode(body, type=str | None if is_maybe(type_) else str)
            return body, True
    return _whole(whole, type_, validates) or (body, True)


def read_file(content: bytes, filename: str, type_: Type, validates: bool) -> tuple[bytes, bool]:
    """For the CLI's `--file`."""
    if type_ == BYTES:
        return File(content, filename), False
    if found := _whole(_Part(None, content, filename, "text/plain"), type_, validates):
        return found
    if filename.lower().endswith(".json"):
        return content, True
    suffixes = ".json, .csv or .tsv" if row_type(type_) else ".json"
    message = f"The graph takes {type_}, so the file's name must end in {suffixes}."
    raise PplError("type_mismatch", message, suggestion="For JSON under another name, use --data @FILE.")


def _whole(part: _Part, type_: Type, validates: bool) -> tuple[bytes, bool] | None:
    if is_binary(type_):
        return _raw(part, type_), False
    if (rows := _rows(part, type_, validates)) is not None:
        return msgspec.json.encode(rows), True
    if part.media_type.startswith("text/") and is_text(type_):
        return msgspec.json.encode(part.text), True
    return None


def _raw(part: _Part, type_: Type) -> bytes:
    name = "" if IMAGE in (type_, *type_.parts) else file_name(part.filename, part.media_type)
    return File(part.content, name) if name else part.content


def _rows(part: _Part, type_: Type, validates: bool) -> list[Any] | None:
    row = row_type(type_) if part.is_table else None
    return read_rows(part.text, part.subject, row, validates) if row else None


@dataclass(frozen=True)
class _Reader:
    validates: bool

    def fields(self, parts: list[_Part], type_: Type) -> dict[str, Any]:
        named: dict[str, list[_Part]] = defaultdict(list)
        for part in parts:
            named[part.name or ""].append(part)
        if not isinstance(type_, Record):
            return {name: self.value(given, type_.parts[0]) for name, given in named.items()}
        value = {name: self._unknown(given) for name, given in named.items() if name not in type_.names}
        for name, field in type_.fields:
            given = named[name]
            # A browser sends an empty part for a box that was left blank. An empty file has a name.
            if any(part.content or part.filename for part in given) or (given and field == STRING):
                value[name] = self.value(given, field)
            elif name not in type_.optional and (given or is_maybe(field)):
                value[name] = None if is_maybe(field) else self.value(given, field)
        return value

    def value(self, parts: list[_Part], type_: Type) -> Any:
        """A list is one part that holds a table or a JSON array, or else a part for each item."""
        if len(parts) == 1 and (rows := _rows(parts[0], type_, self.validates)) is not None:
            return rows
        if not isinstance(whole := unwrapped(type_), List):
            return self._single(_only(parts, type_), type_)
        if len(parts) == 1 and not is_binary(whole.item):
            with contextlib.suppress(PplError):
                if bytes(memoryview(array := _json(parts[0]))[:1]) == b"[":
                    return array
        return [self._single(part, whole.item) for part in parts]

    def _unknown(self, parts: list[_Part]) -> Any:
        if not self.validates:
            return None
        texts = [decode(part.content) for part in parts]
        return texts if len(texts) > 1 else texts[0]

    def _single(self, part: _Part, type_: Type) -> Any:
        if is_binary(unwrapped(type_)):
            raw = _raw(part, type_)
            return data_url(raw, raw.name) if isinstance(raw, File) else raw
        if is_text(type_):
            return part.text
        is_scalar = all(isinstance(unwrapped(each), Atom | Enum) for each in members_of(unwrapped(type_)))
        try:
            return _scalar(part, type_) if is_scalar else _json(part)
        except PplError:
            if self.validates:
                return part.text
            raise


def _scalar(part: _Part, type_: Type) -> Any:
    text = part.text
    try:
        return from_scalars(text, type_)
    except PplError as error:
        message = f"{part.subject} is not of type {type_}."
        raise PplError("type_mismatch", message, detail=error.message, suggestion=_ADVICE) from None


def _json(part: _Part) -> msgspec.Raw:
    try:
        return msgspec.json.decode(part.text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        message = f"{part.subject} is not valid JSON."
        raise PplError("invalid", message, detail=str(error), suggestion=_ADVICE) from None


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
        parts.append(_part(_field_name(headers), headers, b"".join(pieces)))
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


def _field_name(headers: dict[bytes, bytes]) -> str:
    name = parse_options_header(headers.get(b"content-disposition"))[1].get(b"name")
    if name is None:
        raise ValueError("A part has no name in its Content-Disposition header.")
    transfer = headers.get(b"content-transfer-encoding", b"binary").strip().lower()
    if transfer not in (b"binary", b"8bit", b"7bit") or b"content-encoding" in headers:
        raise ValueError("A part is encoded. Send its bytes as they are.")
    return name.decode(errors="replace")


def _part(name: str | None, headers: dict[bytes, bytes], content: bytes) -> _Part:
    filename = parse_options_header(headers.get(b"content-disposition"))[1].get(b"filename", b"")
    media_type, options = parse_options_header(headers.get(b"content-type"))
    charset = options.get(b"charset", b"").lower()
    return _Part(
        name, content, filename.decode(errors="replace"), media_type.decode("latin-1").lower(), charset
    )
