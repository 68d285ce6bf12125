"""Every atomic and named type."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from ppl.typelang.types import (
    BYTES,
    DOUBLE,
    FLOAT,
    NULL,
    STRING,
    UINT32,
    UINT64,
    Atom,
    List,
    Named,
    Type,
    Var,
    record,
    substitute,
)


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    # In JSON form, with Double standing in for a parameter.
    example: Any
    # None for an atomic type. A Maybe is its structure or null.
    structure: Type | None = None
    parameters: tuple[str, ...] = ()

    @property
    def kind(self) -> Literal["atomic", "named"]:
        return "atomic" if self.structure is None else "named"

    @property
    def type(self) -> Type:
        if self.structure is None:
            return Atom(self.name)
        return Named(self.name, tuple(map(Var, self.parameters)))


INTEGER_RANGES = {
    "Int32": (-(2**31), 2**31 - 1),
    "Int64": (-(2**63), 2**63 - 1),
    "UInt32": (0, 2**32 - 1),
    "UInt64": (0, 2**64 - 1),
}
LARGEST_FLOATS = {"Float": 3.4028235e38, "Double": 1.7976931348623157e308}

IMAGE, TENSOR = Named("Image"), Named("Tensor")
DATE, TIME, DATE_TIME = Named("Date"), Named("Time"), Named("DateTime")
DECIMAL = Named("Decimal")

_T = Var("t")
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
_CLASS = {"id": 3, "confidence": 0.92}
_RECTANGLE = {"top_left": {"x": 10.0, "y": 20.0}, "bottom_right": {"x": 110.0, "y": 80.0}}

_ENTRIES = (
    Entry("Bool", "True or false.", True),
    Entry("Char", "One Unicode code point.", "c"),
    Entry("Int32", "A signed whole number of 32 bits.", -7),
    Entry("Int64", "A signed whole number of 64 bits.", -7),
    Entry("UInt32", "A whole number of 32 bits, zero or more.", 7),
    Entry("UInt64", "A whole number of 64 bits, zero or more.", 7),
    Entry("Float", "A finite number within the range of a 32-bit float.", 0.5),
    Entry("Double", "A finite 64-bit floating-point number.", 0.5),
    Entry("String", "Unicode text.", "hello"),
    Entry("Bytes", "Binary data, written as base64 in JSON.", "aGVsbG8="),
    Entry("Null", "No value: None in Python and null in JSON.", None),
    Entry("Maybe", "A value, or nothing: None in Python and null in JSON.", None, _T, ("t",)),
    Entry("Date", "A day of the calendar, as text in ISO 8601.", "2024-05-17", STRING),
    Entry("Time", "A time of day, with or without an offset, as text in ISO 8601.", "09:30:00", STRING),
    Entry("DateTime", "A date and a time, as text in ISO 8601.", "2024-05-17T09:30:00Z", STRING),
    Entry("Decimal", "An exact decimal number, as text. It connects to String as it is.", "19.99", STRING),
    Entry("Image", "An encoded picture, such as the content of a PNG or JPEG file.", _PIXEL, BYTES),
    Entry(
        "AudioFrame",
        "A stretch of sound, with the samples of its channels interleaved.",
        {"channels": 1, "sample_rate": 16000, "samples": [0.0, 0.25, -0.25]},
        record({"channels": UINT32, "sample_rate": UINT32, "samples": List(FLOAT)}),
    ),
    Entry(
        "Tensor",
        "An array of any number of dimensions, with its data flat in row-major order.",
        {"shape": [2, 2], "data": [1.0, 2.0, 3.0, 4.0]},
        record({"shape": List(UINT64), "data": List(DOUBLE)}),
    ),
    Entry(
        "Array",
        "An array of one or more dimensions, as nested lists of equal lengths.",
        [[1.0, 2.0], [3.0, 4.0]],
        List(_T),
        ("t",),
    ),
    Entry("Embedding", "A vector that stands for a text, picture or sound.", [0.25, -0.5], List(FLOAT)),
    Entry(
        "BoundingBox",
        "A detected object: what it is and where it lies.",
        {"class": _CLASS, "rectangle": _RECTANGLE},
        record({"class": Named("DetectedClass"), "rectangle": Named("Rectangle", (DOUBLE,))}),
    ),
    Entry(
        "DetectedClass",
        "The index of a model's class, and the model's confidence in it.",
        _CLASS,
        record({"id": UINT64, "confidence": DOUBLE}),
    ),
    Entry("Point", "A position in a plane.", {"x": 10.0, "y": 20.0}, record({"x": _T, "y": _T}), ("t",)),
    Entry(
        "Rectangle",
        "An upright rectangle, given by two corners.",
        _RECTANGLE,
        record({"top_left": Named("Point", (_T,)), "bottom_right": Named("Point", (_T,))}),
        ("t",),
    ),
)
CATALOGUE = {entry.name: entry for entry in _ENTRIES}

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "image/tiff": rb"II[*+]\0|MM\0[*+]",
    "image/avif": rb"....ftyp(?:....){0,8}avi[fs]",
    "image/heic": rb"....ftyp(?:hei[cxms]|hev[cx]|mif1|msf1)",
    "image/jp2": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "image/jxl": rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a",
    "image/x-icon": rb"\0\0\x01\0[^\0]\0",
    "image/x-portable-anymap": rb"P[1-6]\s+[#\d]",
}
_SUFFIXES = {
    ".wav": rb"RIFF....WAVE",
    ".avi": rb"RIFF....AVI ",
    ".mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".m4a": rb"....ftypM4A",
    ".mp4": rb"....ftyp",
    ".webm": rb"\x1a\x45\xdf\xa3",
    ".pdf": rb"%PDF-",
    ".npy": rb"\x93NUMPY",
    ".parquet": rb"PAR1",
    ".gz": rb"\x1f\x8b",
    ".docx": rb"PK\x03\x04.{0,4000}word/",
    ".xlsx": rb"PK\x03\x04.{0,4000}xl/",
    ".zip": rb"PK\x03\x04",
}


def structure_of(named: Named) -> Type:
    entry = CATALOGUE[named.name]
    assert entry.structure is not None
    return substitute(entry.structure, dict(zip(entry.parameters, named.arguments)))


def unwrapped(type_: Type) -> Type:
    while isinstance(type_, Named):
        type_ = structure_of(type_)
    return type_


def is_maybe(type_: Type) -> bool:
    return isinstance(type_, Named) and type_.name == "Maybe"


def without_maybe(type_: Type) -> Type:
    return type_.parts[0] if is_maybe(type_) else type_


def is_array(type_: Type) -> bool:
    """An Array's structure is that of one dimension. Its values may have more."""
    return isinstance(type_, Named) and type_.name == "Array"


def maybe(type_: Type) -> Type:
    return type_ if is_maybe(type_) or type_ == NULL else Named("Maybe", (type_,))


def image_media_type(data: bytes) -> str | None:
    """The media type that the first bytes announce, or None if they are not a known picture format."""
    for media_type, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return media_type
    return None


def guess_suffix(data: bytes) -> str:
    """For a file with no name: the suffix that its first bytes announce, with the dot, or else nothing."""
    if media_type := image_media_type(data):
        return "." + media_type.removeprefix("image/")
    return next((suffix for suffix, start in _SUFFIXES.items() if re.match(start, data, re.DOTALL)), "")
