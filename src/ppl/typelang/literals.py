"""Reads values that people typed, guided by the declared type. Results are in JSON form."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

from ppl.errors import PplError
from ppl.typelang.arrays import EXACT_IN_DOUBLE
from ppl.typelang.catalogue import INTEGER_RANGES, LARGEST_FLOATS, is_array, is_maybe, structure_of
from ppl.typelang.types import (
    BOOL,
    CHAR,
    INT64,
    STRING,
    Atom,
    Enum,
    List,
    Map,
    Named,
    Record,
    Tuple,
    Type,
    Union,
    Var,
)
from ppl.typelang.values import ValueMismatch, convert_fields, convert_items, from_json, to_json, wrong_fields


class Quoted(str):
    """A scalar that was written in quotes, so that `"null"` is text and not an empty Maybe."""


class _Text(Quoted):
    """A string in a literal. Unlike a quoted YAML scalar, it can be nothing but text."""


NULLS = ("", "~", "null", "Null", "NULL")
BOOLS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")
_REAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_STRING = r""" "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' """
_QUOTED = re.compile(_STRING, re.VERBOSE | re.DOTALL)
_KEY = re.compile(rf"\s*+({_STRING}|[^\s:,\[\](){{}}]++)\s*+:", re.VERBOSE | re.DOTALL)
_TOKEN = re.compile(rf"""\s*+({_STRING}|[,\[\](){{}}]|[^,\[\](){{}}"'][^,\[\](){{}}]*+)""", re.X | re.S)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}


def parse_literal(text: str, type_: Type) -> Any:
    """Read JSON, a typed literal such as `(1, "a")` or `{x: 1.0}`, or bare text where text is wanted."""

    def read() -> Any:
        stripped = text.strip()
        if _QUOTED.fullmatch(stripped):
            with suppress(ValueMismatch):
                return _read(_unquote(stripped), type_)
        if stripped[:1] not in _CLOSERS:
            return _read(text, type_)
        try:
            return _read(_Reader(stripped, type_).whole(), type_)
        except (ValueMismatch, RecursionError):
            # Text may begin with a bracket.
            with suppress(ValueMismatch):
                if _takes_text(type_):
                    return _read(text, type_)
            raise

    return _reported(read, type_)


def from_scalars(tree: Any, type_: Type) -> Any:
    """Convert nested lists and dicts whose scalars are all text, as YAML gives them, by the declared type."""
    return _reported(lambda: _read(tree, type_), type_)


def from_scalars_loosely(tree: Any, type_: Type) -> Any:
    """For a function that checks its own input. A part that is not of its type is read as JSON would be."""
    with suppress(PplError):
        return from_scalars(tree, type_)
    match type_, tree:
        case Named(), _:
            return from_scalars_loosely(tree, structure_of(type_))
        case List(item), list():
            return [from_scalars_loosely(each, item) for each in tree]
        case Map(item), dict():
            return {key: from_scalars_loosely(each, item) for key, each in tree.items()}
        case Record(fields), dict():
            known = dict(fields)
            return {key: from_scalars_loosely(each, known.get(key, Var("t"))) for key, each in tree.items()}
    return from_scalars(tree, Var("t"))


def read_scalar(text: str, atom: Atom) -> Any:
    """A Bool or a number from its text, not yet checked against the type's range."""
    word = text.strip().lower()
    if atom == BOOL and word in BOOLS:
        return BOOLS[word]
    if atom.name in INTEGER_RANGES and _INTEGER.fullmatch(word):
        return int(word)
    if atom.name in LARGEST_FLOATS and _REAL.fullmatch(word):
        # A large whole number stays whole, so that the check of its type sees whether it would lose digits.
        return int(word) if abs(real := float(word)) >= EXACT_IN_DOUBLE and _INTEGER.fullmatch(word) else real
    raise ValueMismatch(atom, str(text))


@lru_cache(maxsize=256)
def _normalizer(type_: Type) -> Callable[[Any], Any]:
    """Checks a value, and gives it in its usual JSON form. A table asks for it on every row."""
    check, write = from_json(type_), to_json(type_, names=True)
    return lambda value: write(check(value))


def _reported(read: Callable[[], Any], type_: Type) -> Any:
    try:
        return _normalizer(type_)(read())
    except ValueMismatch as mismatch:
        raise PplError(
            "invalid",
            f"The value is not of type {type_}: {mismatch}.",
            suggestion="ppl docs get concepts/types",
        ) from None
    except RecursionError:
        raise PplError("too_large", "The value is nested too deeply.") from None


def _takes_text(type_: Type) -> bool:
    if isinstance(type_, Union) or is_maybe(type_):
        return any(map(_takes_text, type_.parts))
    if isinstance(type_, Enum):
        return any(isinstance(value, str) for value in type_.values)
    if isinstance(type_, Named):
        return structure_of(type_) == STRING
    return type_ in (STRING, CHAR) or isinstance(type_, Var)


def _is_null(tree: Any) -> bool:
    return tree is None or (isinstance(tree, str) and not isinstance(tree, Quoted) and tree in NULLS)


def _read(tree: Any, type_: Type) -> Any:
    match type_, tree:
        case Named(), [list(), *_] if is_array(type_):
            return _read(tree, List(type_))
        case Named(), str() if is_array(type_) and tree.lstrip().startswith("["):
            return _read(_Reader(tree.strip(), type_).whole(), type_)
        case Named(), _:
            return None if is_maybe(type_) and _is_null(tree) else _read(tree, structure_of(type_))
        case Union(), _:
            return _read_member(tree, type_)
        case Var(), _:
            return _guess(tree)
        case Atom("String" | "Char" | "Bytes"), str():
            return str(tree)
        case Atom("Null"), _ if _is_null(tree):
            return None
        case Enum(), str():
            return _read_choice(tree, type_)
        case _, _Text():
            raise ValueMismatch(type_, str(tree), "text in quotes")
        case Atom(), str():
            return read_scalar(tree, type_)
        case List(item), list():
            return convert_items(repeat(partial(_read, type_=item)), tree)
        case Map(item), dict():
            return convert_fields(dict.fromkeys(tree, partial(_read, type_=item)), tree)
        case Tuple(items), list() if len(items) == len(tree):
            return convert_items([partial(_read, type_=item) for item in items], tree)
        case Record(fields), dict():
            if not type_.allows(tree):
                raise wrong_fields(type_, tree)
            return convert_fields({name: partial(_read, type_=part) for name, part in fields}, tree)
        case List() | Map() | Tuple() | Record(), str() if tree.lstrip()[:1] in _CLOSERS:
            # YAML has no tuples: `(1, 2)` reaches here as one scalar.
            return _read(_Reader(tree.strip(), type_).whole(), type_)
    raise ValueMismatch(type_, tree)


def _read_choice(text: str, type_: Enum) -> Any:
    """Quotes choose text. Without them a number or a Bool comes first."""
    readings: list[Any] = []
    for atom in () if isinstance(text, _Text) else (INT64, BOOL):
        with suppress(ValueMismatch):
            readings.append(read_scalar(text, atom))
    readings.insert(0 if isinstance(text, Quoted) else len(readings), str(text))
    for reading in readings:
        with suppress(ValueMismatch):
            return from_json(type_)(reading)
    raise ValueMismatch(type_, str(text))


def _read_member(tree: Any, type_: Union) -> Any:
    """Quotes choose text. Without them text comes last, and a whole number prefers an integer type."""

    def rank(member: Type) -> tuple[bool, bool]:
        is_real = any(name in str(member) for name in LARGEST_FLOATS)
        return _takes_text(member) != isinstance(tree, Quoted), is_real

    for member in sorted(type_.members, key=rank):
        with suppress(ValueMismatch):
            value = _read(tree, member)
            from_json(member)(value)
            return value
    raise ValueMismatch(type_, tree)


def _guess(tree: Any) -> Any:
    """With no type to go by, a bare scalar means what it does in JSON."""
    if isinstance(tree, list):
        return [_guess(item) for item in tree]
    if isinstance(tree, dict):
        return {name: _guess(item) for name, item in tree.items()}
    if tree is not None and not isinstance(tree, Quoted):
        with suppress(ValueError):
            return json.loads(tree, parse_constant=str)
    return tree


def _unquote(token: str) -> Quoted:
    try:
        if token[0] == "'":
            # Respelt with double quotes, so that both kinds share JSON's escapes.
            swaps = {"\\'": "'", '"': '\\"'}
            token = '"' + re.sub(r'\\.|"', lambda found: swaps.get(found[0], found[0]), token[1:-1]) + '"'
        return _Text(json.loads(token, strict=False))
    except ValueError:
        raise ValueMismatch("quoted text", token, "it has an unknown backslash escape") from None


class _Reader:
    """Splits a literal into the tree of text scalars that YAML would give."""

    def __init__(self, text: str, type_: Type) -> None:
        self._text, self._type, self._position = text, type_, 0

    def whole(self) -> Any:
        tree = self._value(self._next(_TOKEN))
        if self._position < len(self._text):
            raise self._fault("text follows the value")
        return tree

    def _fault(self, problem: str) -> ValueMismatch:
        return ValueMismatch(self._type, str(self._text), f"{problem} at column {self._position + 1}")

    def _next(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._position)
        if found is None:
            raise self._fault(
                "`name:` is expected" if pattern is _KEY else "a bracket or quote is still open"
            )
        self._position = found.end()
        return found[1].rstrip()

    def _skip(self, mark: str) -> bool:
        found = _TOKEN.match(self._text, self._position)
        if found is None or found[1] != mark:
            return False
        self._position = found.end()
        return True

    def _value(self, token: str) -> Any:
        if token in (",", *_CLOSERS.values()):
            raise self._fault("a value is expected")
        if token not in _CLOSERS:
            return _unquote(token) if _QUOTED.fullmatch(token) else token
        items: dict[Any, Any] = {}
        closer = _CLOSERS[token]
        while not self._skip(closer):
            key = str(self._value(self._next(_KEY))) if token == "{" else len(items)
            if key in items:
                raise self._fault(f"the field {key!r} is repeated")
            items[key] = self._value(self._next(_TOKEN))
            if self._skip(closer):
                break
            if not self._skip(","):
                raise self._fault(f"`,` or `{closer}` is expected")
        return items if token == "{" else list(items.values())
