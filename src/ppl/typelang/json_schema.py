"""A type as the JSON Schema (draft 2020-12, as in OpenAPI 3.1) of its values' JSON form."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ppl.typelang.catalogue import (
    CATALOGUE,
    DATE_TIME,
    INTEGER_RANGES,
    TIME,
    is_array,
    is_maybe,
    structure_of,
)
from ppl.typelang.types import Atom, Enum, List, Map, Named, Record, Tuple, Type, Union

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


def json_schema(type_: Type, for_tool: bool = False) -> Schema:
    """Whole in itself, with no references. Every valid value passes it, but a check may refuse more.

    An MCP client checks a tool's values against each `format`, and warns of one that it does not know. So
    a schema `for_tool` has none for numbers, nor for times, whose formats demand an offset.
    """
    schema = _schema(type_, partial(json_schema, for_tool=for_tool))
    if for_tool and schema.get("format", "date") != "date":
        del schema["format"]
    if for_tool and type_ in (TIME, DATE_TIME):
        schema["description"] = f"ISO 8601, like {CATALOGUE[str(type_)].example}. The offset is optional."
    return schema


def _schema(type_: Type, schema_of: Callable[[Type], Schema]) -> Schema:
    match type_:
        case Atom(name) if name in INTEGER_RANGES:
            bounds = zip(("minimum", "maximum"), INTEGER_RANGES[name], strict=True)
            exact = {key: bound for key, bound in bounds if abs(bound) <= _LARGEST_EXACT}
            return {"type": "integer", "format": name.lower(), **exact}
        case Atom(name):
            return dict(_ATOMS[name])
        case Enum():
            kinds = {_ENUM_KINDS[type(value)] for value in type_.values}
            return {"enum": type_.values} | ({"type": kinds.pop()} if len(kinds) == 1 else {})
        case List(item):
            return {"type": "array", "items": schema_of(item)}
        case Map(item):
            return {"type": "object", "additionalProperties": schema_of(item)}
        case Tuple(()):
            return {"type": "array", "items": {}, "maxItems": 0}
        case Tuple(items):
            # Model APIs demand `items` of every array. Inner tuples are not repeated there, since each level
            # would double the schema.
            any_item = [{} if _holds_tuple(item) else schema_of(item) for item in dict.fromkeys(items)]
            return {
                "type": "array",
                "prefixItems": list(map(schema_of, items)),
                "items": {"anyOf": any_item} if any_item[1:] else any_item[0],
                "minItems": len(items),
                "maxItems": len(items),
            }
        case Record(fields):
            return {
                "type": "object",
                "properties": {name: schema_of(part) for name, part in fields},
                "required": sorted(type_.required),
                "additionalProperties": False,
            }
        case Union(members):
            return {"anyOf": list(map(schema_of, members))}
        case Named(_, (inner,)) if is_maybe(type_):
            return {"anyOf": [schema_of(inner), {"type": "null"}]}
        case Named(_, (item,)) if is_array(type_):
            return {
                "title": str(type_),
                "type": "array",
                "items": {"anyOf": [schema_of(item), {"type": "array", "items": {}}]},
            }
        case Named(name):
            return {"title": str(type_)} | schema_of(structure_of(type_)) | _NAMED.get(name, {})
    return {}


def _holds_tuple(type_: Type) -> bool:
    return isinstance(type_, Tuple) or any(map(_holds_tuple, type_.parts))
