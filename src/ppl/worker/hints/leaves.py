"""The forms of hints that hold no other hint: scalars, enums, dates, files, pictures and arrays."""

from __future__ import annotations

import enum
import io
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any, get_args

from ppl.typelang import types
from ppl.typelang.catalogue import DATE, DATE_TIME, DECIMAL, IMAGE, TIME, maybe
from ppl.typelang.scalars import is_missing, read_moment
from ppl.typelang.types import BOOL, BYTES, DOUBLE, FLOAT, INT64, NULL, STRING, Atom, Named, Type
from ppl.typelang.values import Convert
from ppl.worker.hints.files import read_result, write_argument
from ppl.worker.hints.forms import Form, Unservable, is_subclass, loaded, refusal

_BUILT_IN = {type(None): NULL, bool: BOOL, int: INT64, float: DOUBLE, str: STRING, bytes: BYTES}
_EXIF_ORIENTATION = 0x0112


def leaf_form(kind: type, arguments: Sequence[Any], incoming: bool) -> Form | None:
    """`arguments` are those in the hint's brackets. None if the class is not one of these."""
    if kind is bytes and incoming:
        # Some libraries refuse a subclass of bytes, which a file with a name is.
        return Form(BYTES, bytes)
    if kind in _BUILT_IN:
        return Form(_BUILT_IN[kind])
    if issubclass(kind, enum.Flag):
        return Form(INT64, _making(kind) if incoming else _dumping(kind, lambda flag: flag.value))
    if issubclass(kind, enum.Enum):
        return choice_form(list(kind), incoming)
    if is_path(kind):
        return Form(BYTES, write_argument if incoming else _dumping(os.PathLike, read_result))
    if issubclass(kind, loaded("PIL.Image", "Image")):
        return Form(IMAGE, _open_picture if incoming else _dumping(kind, _encode_picture))
    if issubclass(kind, loaded("numpy", "ndarray")):
        return _array_form(arguments, incoming)
    for name, type_ in (("datetime", DATE_TIME), ("date", DATE), ("time", TIME)):
        if issubclass(kind, loaded("datetime", name)):
            return _moment_form(kind, type_, incoming)
    if issubclass(kind, loaded("datetime", "timedelta")):
        span: Any = kind
        from_seconds = _making(lambda seconds: span(seconds=seconds))
        return Form(DOUBLE, from_seconds if incoming else _dumping(kind, span.total_seconds))
    if (is_decimal := issubclass(kind, loaded("decimal", "Decimal"))) or issubclass(
        kind, loaded("uuid", "UUID")
    ):
        convert = _making(kind, f"not a {kind.__name__}") if incoming else _dumping(kind, str)
        return Form(DECIMAL if is_decimal else STRING, convert)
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
    notes = {"enum": [spelling for spelling, _ in spelt]}
    if not members:
        return Form(type_, notes=notes)
    if incoming:
        return Form(type_, lambda value: members.get((type(value), value), value), notes)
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
    return lambda value: dump(value) if isinstance(value, kind) and not is_missing(value) else value


def _moment_form(kind: type, type_: Type, incoming: bool) -> Form:
    if incoming and kind is loaded("pandas", "Timestamp"):
        # From the text, since it may have nanoseconds, which a datetime cannot hold.
        return Form(type_, _making(kind))
    if incoming:
        return Form(type_, lambda text: read_moment(type_, text))
    return Form(type_, _dumping(kind, lambda moment: moment.isoformat()))


def _open_picture(content: bytes) -> Any:
    try:
        picture = loaded("PIL.Image", "open")(io.BytesIO(content))
        picture.load()
        return _upright(picture)
    # Pillow's decoders raise errors of many kinds.
    except Exception as error:
        is_unknown = isinstance(error, loaded("PIL", "UnidentifiedImageError"))
        raise refusal(f"not a picture that can be read{'' if is_unknown else f' ({error})'}") from None


def _upright(picture: Any) -> Any:
    """A camera stores the pixels as its sensor lay, and notes in EXIF how to turn them."""
    if picture.getexif().get(_EXIF_ORIENTATION, 1) == 1:
        return picture
    turned = import_module("PIL.ImageOps").exif_transpose(picture)
    turned.format = picture.format
    return turned


def _encode_picture(picture: Any) -> bytes:
    """A PNG, unless that would round or clip the pixels' values."""
    picture, file = _upright(picture), io.BytesIO()
    if picture.mode == "F" or (picture.mode == "I" and any(end >> 16 for end in picture.getextrema())):
        picture.save(file, "tiff")
    elif picture.mode in ("1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA"):
        picture.save(file, "png")
    else:
        mode = {"I": "I;16", "PA": "RGBA", "RGBa": "RGBA", "La": "LA"}.get(picture.mode, "RGB")
        # A colour profile describes the mode that the picture had.
        picture.convert(mode).save(file, "png", icc_profile=None)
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
        if not is_stated:
            _refuse_rounding(numpy.asarray(rows))
        if item == BOOL or dtype.itemsize >= 4:
            return numpy.asarray(rows, dtype)
        array, bounds = numpy.asarray(rows), (numpy.iinfo if item == whole else numpy.finfo)(dtype)
        if array.size and not bounds.min <= array.min() <= array.max() <= bounds.max:
            raise refusal(f"holds a number outside {bounds.min} to {bounds.max}")
        return array.astype(dtype)

    def dump(array: Any) -> Any:
        return array.astype(dtype, copy=False) if array.dtype.kind == "b" else array

    return Form(Named("Array", (item,)), load if incoming else _dumping(numpy.ndarray, dump))


def _refuse_rounding(array: Any) -> None:
    """An array whose hint names no dtype is float32, which would change an id or a date such as 20240517."""
    if array.dtype.itemsize > 4:
        large = array[abs(array) > 2**24]
        changed = large[(abs(large) < 2**63) & (large % 1 == 0) & (large.astype("f") != large)]
        if changed.size:
            raise refusal(
                f"holds {int(changed[0])}, which float32 would round; the function's hint needs a dtype, "
                "as in NDArray[np.int64] or NDArray[np.float64]"
            )
