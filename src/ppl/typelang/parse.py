"""Reads a type from its text."""

import json
import re
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from ppl.errors import PplError
from ppl.limits import TYPE_NESTING, TYPE_SIZE
from ppl.typelang.catalogue import CATALOGUE
from ppl.typelang.types import Atom, List, Map, Named, Tuple, Type, Var, enum, record, union

if TYPE_CHECKING:
    from lark import Lark, Token

_GRAMMAR = r"""
?type: term | term ("|" term)+ -> union_type
?term: NAME ("<" type ("," type)* ">")? -> named_type
     | "Enum" "<" (NAME | QUOTED) ("," (NAME | QUOTED))* ">" -> enum_type
     | "[" type "]" -> list_type
     | "(" type ")"
     | "(" (type "," | type ("," type)+ ","?)? ")" -> tuple_type
     | "{" (field ("," field)* ","?)? "}" -> record_type
field: (NAME | QUOTED) [OPTIONAL] ":" type
OPTIONAL: "?"
NAME: /[^\s\[\](){}<>|,:?"]+/
QUOTED: /"([^"\\]|\\.)*"/
%ignore /\s+/
"""
_BRACKET_OR_WORD = re.compile(r'"(?:[^"\\]|\\.)*+"?|([\[({<])|([\])}>])|[^\s\[\](){}<>|,:?"]+')
_VARIABLE = re.compile(r"[a-z][a-z0-9_]*")
_CONSTANT = re.compile(r"true|false|0|-?[1-9][0-9]{0,17}")

# These lower-case words are refused, since they would pass for variables and so silently accept anything.
_MEANT = {name.lower(): name for name in CATALOGUE} | {
    "str": "String",
    "text": "String",
    "int": "Int64",
    "integer": "Int64",
    "long": "Int64",
    "uint": "UInt64",
    "float": "Double",
    "float32": "Float",
    "float64": "Double",
    "number": "Double",
    "boolean": "Bool",
    "list": "[t]",
    "array": "[t]",
    "tuple": "(t, u)",
    "dict": "Map<t>",
    "map": "Map<t>",
    "optional": "Maybe<t>",
    "none": "Maybe<t>",
    "null": "Maybe<t>",
}


class _Fault(Exception):
    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = position, problem


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    _check_limits(text)
    try:
        return _parse(text)
    except _Fault as fault:
        shown = text if len(text) <= 80 else f"{text[:77]}..."
        raise PplError(
            "invalid",
            f"{shown!r} is not a type: at column {fault.position + 1}, {fault.problem}.",
            detail="Types look like [Double], (String, Int64), {x: Double}, Int64 | String or Maybe<t>.",
            suggestion="ppl type list",
        ) from None


def _check_limits(text: str) -> None:
    depth = parts = 0
    deepest, largest = TYPE_NESTING.value, TYPE_SIZE.value
    for token in _BRACKET_OR_WORD.finditer(text):
        opens, closes = token.groups()
        depth += bool(opens) - bool(closes)
        # Neither a field's name nor the bracket after a type's name is a part.
        parts += not closes and opens != "<" and not text.startswith((":", "?:"), token.end())
        if depth > deepest or parts > largest:
            TYPE_NESTING.check(depth, "The nesting of this type")
            TYPE_SIZE.check(parts, "The size of this type")


def _parse(text: str) -> Type:
    from lark import UnexpectedCharacters, UnexpectedToken

    try:
        parsed: Any = _parser().parse(text)
    except UnexpectedCharacters as error:
        raise _Fault(error.pos_in_stream or 0, "a quote is never closed") from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise _Fault(len(text), "it ends too early") from None
        raise _Fault(error.token.start_pos or 0, f"{error.token[:40]!r} is not expected") from None
    type_: Type = parsed
    return type_


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, start="type", parser="lalr", transformer=_Builder())


class _Builder:
    """Lark calls the method named after each rule as it reduces it."""

    def union_type(self, members: list[Type]) -> Type:
        return union(members)

    def list_type(self, children: list[Type]) -> Type:
        return List(children[0])

    def tuple_type(self, items: list[Type]) -> Type:
        return Tuple(tuple(items))

    def enum_type(self, tokens: list["Token"]) -> Type:
        return enum(map(_enum_value, tokens))

    def field(self, children: list[Any]) -> list[Any]:
        return children

    def record_type(self, children: list[list[Any]]) -> Type:
        fields: dict[str, Type] = {}
        optional = []
        for token, mark, type_ in children:
            name = _text(token, "field name")
            if name in fields:
                raise _Fault(token.start_pos, f"the field {name!r} is repeated")
            fields[name] = type_
            if mark:
                optional.append(name)
        return record(fields, optional)

    def named_type(self, children: list[Any]) -> Type:
        token, *arguments = children
        name = str(token)
        if name == "Map":
            if len(arguments) != 1:
                raise _Fault(token.start_pos, "Map is written as Map<t>, since its keys are always text")
            return Map(arguments[0])
        entry = CATALOGUE.get(name)
        if entry is None:
            if _VARIABLE.fullmatch(name) and name not in _MEANT and not arguments:
                return Var(name)
            raise _Fault(token.start_pos, _unknown(name))
        if len(arguments) != len(entry.parameters):
            raise _Fault(token.start_pos, f"{name} is written as {entry.type}")
        return Atom(name) if entry.structure is None else Named(name, tuple(arguments))


def _enum_value(token: "Token") -> str | int | bool:
    value: str | int | bool = json.loads(token) if _CONSTANT.fullmatch(token) else _text(token, "value")
    return value


def _text(token: "Token", role: str) -> str:
    position = token.start_pos or 0
    if token.type == "NAME":
        if not token.isidentifier():
            raise _Fault(position, f"the {role} {token[:40]!r} needs double quotes")
        return str(token)
    try:
        name: str = json.loads(token)
        name.encode()
    except ValueError:
        raise _Fault(position, f"the {role} is not a valid JSON string") from None
    return name


def _unknown(name: str) -> str:
    nearest = get_close_matches(name[:40].lower(), _MEANT, n=1)
    return f"{name[:40]!r} is unknown" + (f" (did you mean {_MEANT[nearest[0]]}?)" if nearest else "")
