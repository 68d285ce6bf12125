"""The forms of hints that hold no other hint: scalars, enums, dates, files, pictures and arrays."""

from __future__ import annotations

import enum
import io
import os
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, get_args

from ppl.typelang import types
from ppl.typelang.catalogue import DATE, DATE_TIME, IMAGE, TIME, image_media_type, maybe
from ppl.typelang.scalars import read_moment
from ppl.typelang.types import BOOL, BYTES, DOUBLE, FLOAT, INT64, NULL, STRING, Atom, Named, Type
from ppl.typelang.values import Convert
from ppl.worker.hints.forms import Form, Unservable, is_subclass, loaded, refusal

# The folders that hold the present call's files. Whoever makes the call removes them afterwards.
UPLOADS: ContextVar[list[str]] = ContextVar("uploads")

_BUILT_IN = {type(None): NULL, bool: BOOL, int: INT64, float: DOUBLE, str: STRING, bytes: BYTES}
# Libraries often choose a reader by a file's suffix, and a body has no name.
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


def leaf_form(kind: type, arguments: Sequence[Any], incoming: bool) -> Form | None:
    """`arguments` are those in the hint's brackets. None if the class is not one of these."""
    if kind in _BUILT_IN:
        return Form(_BUILT_IN[kind])
    if issubclass(kind, enum.Flag):
        return Form(INT64, _making(kind) if incoming else _dumping(kind, lambda flag: flag.value))
    if issubclass(kind, enum.Enum):
        return choice_form(list(kind), incoming)
    if is_path(kind):
        return Form(BYTES, _upload if incoming else _dumping(os.PathLike, _content))
    if issubclass(kind, loaded("PIL.Image", "Image")):
        return Form(IMAGE, _open_picture if incoming else _dumping(kind, _png))
    if issubclass(kind, loaded("numpy", "ndarray")):
        return _array_form(arguments, incoming)
    for name, type_ in (("datetime", DATE_TIME), ("date", DATE), ("time", TIME)):
        if issubclass(kind, loaded("datetime", name)):
            return _moment_form(kind, type_, incoming)
    if kind is loaded("datetime", "timedelta"):
        from_seconds = _making(lambda seconds: kind(seconds=seconds))
        return Form(DOUBLE, from_seconds if incoming else _dumping(kind, lambda span: span.total_seconds()))
    if issubclass(kind, (loaded("uuid", "UUID"), loaded("decimal", "Decimal"))):
        return Form(STRING, _making(kind, f"not a {kind.__name__}") if incoming else _dumping(kind, str))
    bases = _BUILT_IN | {
        bytearray: BYTES,
        loaded("numpy", "floating"): DOUBLE,
        loaded("numpy", "integer"): INT64,
    }
    for base, plain in bases.items():
        if issubclass(kind, base):
            # Version 1 of pydantic marks constraints with subclasses, which are not for making values.
            is_made = incoming and not kind.__module__.startswith("pydantic")
            return Form(plain, _making(kind)) if is_made else Form(plain)
    return None


def is_path(hint: Any) -> bool:
    return hint is os.PathLike or is_subclass(hint, loaded("pathlib", "PurePath"))


def choice_form(choices: Sequence[Any], incoming: bool) -> Form:
    """For the members of an enum, or the values of a Literal."""
    spelt = [(_spelling(choice), choice) for choice in choices if choice is not None]
    if not spelt:
        if not choices:
            raise Unservable("has no members")
        return Form(NULL)
    type_: Type = types.enum(spelling for spelling, _ in spelt)
    type_ = maybe(type_) if len(spelt) < len(choices) else type_
    members = {(type(spelling), spelling): choice for spelling, choice in spelt if spelling is not choice}
    if not members:
        return Form(type_)
    if incoming:
        return Form(type_, lambda value: members.get((type(value), value), value))
    return Form(type_, _dumping(enum.Enum, _spelling))


def _spelling(choice: Any) -> Any:
    if isinstance(choice, enum.Enum):
        return choice.value if type(choice.value) in (str, int, bool) else choice.name
    if type(choice) not in (str, int, bool):
        raise Unservable("may list only text, whole numbers, True, False, None and members of enums")
    return choice


def _making(make: Convert, problem: str = "") -> Convert:
    def convert(value: Any) -> Any:
        try:
            return make(value)
        except (ValueError, ArithmeticError) as error:
            raise refusal(problem or error) from None

    return convert


def _dumping(kind: type, dump: Convert) -> Convert:
    return lambda value: dump(value) if isinstance(value, kind) else value


def _moment_form(kind: type, type_: Type, incoming: bool) -> Form:
    if incoming:
        return Form(type_, lambda text: read_moment(type_, text))
    return Form(type_, _dumping(kind, lambda moment: moment.isoformat()))


def _upload(content: bytes) -> Any:
    import pathlib
    import tempfile

    folder = tempfile.mkdtemp()
    UPLOADS.get([]).append(folder)
    path = pathlib.Path(folder, "file" + _suffix(content))
    path.write_bytes(content)
    return path


def _suffix(content: bytes) -> str:
    if media_type := image_media_type(content):
        return "." + media_type.removeprefix("image/")
    return next((suffix for suffix, start in _SUFFIXES.items() if re.match(start, content, re.DOTALL)), "")


def _content(path: Any) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _open_picture(content: bytes) -> Any:
    try:
        picture = loaded("PIL.Image", "open")(io.BytesIO(content))
        picture.load()
    # Pillow's decoders raise errors of many kinds.
    except Exception as error:
        is_unknown = isinstance(error, loaded("PIL", "UnidentifiedImageError"))
        raise refusal(f"not a picture that can be read{'' if is_unknown else f' ({error})'}") from None
    return picture


def _png(picture: Any) -> bytes:
    file = io.BytesIO()
    fits_png = picture.mode in ("1", "L", "LA", "I", "I;16", "P", "RGB", "RGBA")
    (picture if fits_png else picture.convert("RGB")).save(file, "png")
    return file.getvalue()


def _array_form(arguments: Sequence[Any], incoming: bool) -> Form:
    numpy = __import__("numpy")
    # NDArray[np.uint8] is ndarray[SHAPE, np.dtype[np.uint8]].
    scalar = next(iter(get_args(arguments[-1])), None) if arguments else None
    is_stated = is_subclass(scalar, numpy.generic) and scalar not in (
        numpy.generic,
        numpy.number,
        numpy.floating,
    )
    dtype = numpy.dtype(numpy.int64 if scalar is numpy.integer else scalar if is_stated else numpy.float32)
    if dtype.kind not in "biuf":
        raise Unservable("is an array of neither numbers nor truth values")
    wide = dtype.itemsize > 4
    whole = Atom(f"{'U' if dtype.kind == 'u' else ''}Int{64 if wide else 32}")
    item = BOOL if dtype.kind == "b" else (DOUBLE if wide else FLOAT) if dtype.kind == "f" else whole

    def load(rows: Any) -> Any:
        if item != whole or dtype.itemsize >= 4:
            return numpy.asarray(rows, dtype)
        array, bounds = numpy.asarray(rows, numpy.int64), numpy.iinfo(dtype)
        if array.size and not bounds.min <= array.min() <= array.max() <= bounds.max:
            raise refusal(f"holds a number outside {bounds.min} to {bounds.max}")
        return array.astype(dtype)

    def dump(array: Any) -> Any:
        return array.astype(dtype, copy=False) if array.dtype.kind == "b" else array

    return Form(Named("Array", (item,)), load if incoming else _dumping(numpy.ndarray, dump))
