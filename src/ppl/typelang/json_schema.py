"""A type as the JSON Schema (draft 2020-12, as in OpenAPI 3.1) of its values' JSON form."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

from msgspec.structs import replace

from ppl.typelang.catalogue import (
    CATALOGUE,
    DATE_TIME,
    DECIMAL,
    INTEGER_RANGES,
    TIME,
    is_array,
    is_maybe,
    structure_of,
)
from ppl.typelang.notes import NO_NOTES, Notes
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import Atom, Enum, List, Map, Named, Record, Tuple, Type, Union, walk
from ppl.typelang.values import ValueMismatch, from_json

Schema = dict[str, Any]

_ATOMS: dict[str, Schema] = {
    "Null": {"type": "null"},
    "Bool": {"type": "boolean"},
    "Char": {"type": "string", "minLength": 1, "maxLength": 1},
    "String": {"type": "string"},
    "Bytes": {"type": "string", "contentEncoding": "base64"},
    "Float": {"type": "number", "format": "float"},
    "Double": {"type": "number", "format": "double"},
}
# JavaScript rounds a larger bound, and model APIs then refuse the schema.
_LARGEST_EXACT = 2**53
_ENUM_KINDS = {str: "string", int: "integer", bool: "boolean"}
# What a named type says beyond its structure.
_NAMED: dict[str, Schema] = {
    "Image": {"contentMediaType": "image/*"},
    "Date": {"format": "date"},
    "Time": {"format": "time"},
    "DateTime": {"format": "date-time"},
}
_NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_BOUNDS = {
    "integer": _NUMBER_BOUNDS,
    "number": _NUMBER_BOUNDS,
    "string": ("minLength", "maxLength", "pattern"),
    "array": ("minItems", "maxItems"),
}


def json_schema(type_: Type, notes: Notes = NO_NOTES, for_tool: bool = False) -> Schema:
    """Whole in itself, with no references. Every valid value passes it, but a check may refuse more.

    An MCP client checks a tool's values against each `format`, and warns of one that it does not know. So
    a schema `for_tool` has none for numbers, nor for times, whose formats demand an offset.
    """
    schema = _schema(type_, notes, partial(json_schema, for_tool=for_tool))
    # A Decimal is sent as text. An MCP client would warn of numeric bounds on text, so a tool has none.
    kind = "number" if type_ == DECIMAL and not for_tool else schema.get("type", "")
    bounds = () if is_binary(type_) else _BOUNDS.get(kind, ())
    schema |= {key: each for key, each in notes.keywords.items() if key in bounds and _is_exact(each)}
    schema |= stated(type_, notes)
    if isinstance(type_, Named) and "title" in schema and not for_tool:
        schema["x-ppl-type"] = str(type_)
    if for_tool and schema.get("format", "date") != "date":
        del schema["format"]
    if for_tool and type_ in (TIME, DATE_TIME):
        spelling = f"ISO 8601, like {CATALOGUE[str(type_)].example}. The offset is optional."
        schema["description"] = f"{schema.get('description', '')} {spelling}".strip()
    return schema


def stated(type_: Type, notes: Notes) -> Schema:
    """The author's words and default. A default that a caller could not send back is left out."""
    said: Schema = {
        key: each for key in ("title", "description") if isinstance(each := notes.keywords.get(key), str)
    }
    if isinstance(examples := notes.keywords.get("examples"), list):
        said["examples"] = examples
    default = notes.keywords.get("default", ...)
    if default is not ... and (default in (None, []) or not any(map(is_binary, walk(type_)))):
        with suppress(ValueMismatch):
            from_json(type_)(default)
            said["default"] = default
    return said


def _schema(type_: Type, notes: Notes, schema_of: Callable[..., Schema]) -> Schema:
    item_notes = next((each for each in notes.parts if not each.name), NO_NOTES)
    match type_:
        case Atom(name) if name in INTEGER_RANGES:
            bounds = zip(("minimum", "maximum"), INTEGER_RANGES[name], strict=True)
            exact = {key: bound for key, bound in bounds if _is_exact(bound)}
            return {"type": "integer", "format": name.lower(), **exact}
        case Atom(name):
            return dict(_ATOMS[name])
        case Enum():
            kinds = {_ENUM_KINDS[type(value)] for value in type_.values}
            return {"enum": _choices(type_, notes)} | ({"type": kinds.pop()} if len(kinds) == 1 else {})
        case List(item):
            return {"type": "array", "items": schema_of(item, item_notes)}
        case Map(item):
            return {"type": "object", "additionalProperties": schema_of(item, item_notes)}
        case Tuple(()):
            return {"type": "array", "items": {}, "maxItems": 0}
        case Tuple(items):
            # Model APIs demand `items` of every array. Inner tuples are not repeated there, since each level
            # would double the schema.
            any_item = [{} if _holds_tuple(item) else schema_of(item) for item in dict.fromkeys(items)]
            return {
                "type": "array",
                "prefixItems": list(map(schema_of, items, chain(notes.parts, repeat(NO_NOTES)))),
                "items": {"anyOf": any_item} if any_item[1:] else any_item[0],
                "minItems": len(items),
                "maxItems": len(items),
            }
        case Record(fields):
            types = dict(fields)
            noted = {each.name: each for each in notes.parts if each.name in types}
            noted |= {name: NO_NOTES for name in types if name not in noted}
            return {
                "type": "object",
                "properties": {name: schema_of(types[name], each) for name, each in noted.items()},
                "required": [name for name in noted if name not in type_.optional],
                "additionalProperties": False,
            }
        case Union(members):
            return {"anyOf": [schema_of(each, _member_notes(each, notes)) for each in members]}
        case Named(_, (inner,)) if is_maybe(type_):
            said = stated(type_, notes)
            rules = {key: each for key, each in notes.keywords.items() if key not in said}
            return {"anyOf": [schema_of(inner, replace(notes, keywords=rules)), {"type": "null"}]}
        case Named(_, (item,)) if is_array(type_):
            return {
                "title": str(type_),
                "type": "array",
                "items": {"anyOf": [schema_of(item), {"type": "array", "items": {}}]},
            }
        case Named(name):
            return {"title": str(type_)} | schema_of(structure_of(type_)) | _NAMED.get(name, {})
    return {}


def _choices(type_: Enum, notes: Notes) -> list[Any]:
    """In the author's order, if the notes list the same values."""
    written = notes.keywords.get("enum")
    is_same = isinstance(written, list) and sorted(map(repr, written)) == sorted(map(repr, type_.values))
    return notes.keywords["enum"] if is_same else type_.values


def _member_notes(member: Type, union: Notes) -> Notes:
    """A union's type has lost the order of its notes, so a record's are found by its fields and tags."""
    if not isinstance(member, Record):
        return NO_NOTES
    tags = {
        name: part.values for name, part in member.fields if isinstance(part, Enum) and not part.values[1:]
    }
    found = [
        each
        for each in union.members
        if {part.name for part in each.parts} == set(member.names)
        and all(part.keywords.get("enum") == tags[part.name] for part in each.parts if part.name in tags)
    ]
    return found[0] if len(found) == 1 else NO_NOTES


def _is_exact(bound: Any) -> bool:
    return not isinstance(bound, int) or abs(bound) <= _LARGEST_EXACT


def _holds_tuple(type_: Type) -> bool:
    return any(isinstance(part, Tuple) for part in walk(type_))
