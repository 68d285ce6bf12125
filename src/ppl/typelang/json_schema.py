"""A type as the JSON Schema (draft 2020-12, as in OpenAPI 3.1) of its values' JSON form."""

from typing import Any

from ppl.typelang.catalogue import INTEGER_RANGES, is_array, is_maybe, structure_of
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
_ENUM_KINDS = {str: "string", int: "integer", bool: "boolean"}
# What a named type says beyond its structure.
_NAMED: dict[str, Schema] = {
    "Image": {"contentMediaType": "image/*"},
    "Date": {"format": "date"},
    "Time": {"format": "time"},
    "DateTime": {"format": "date-time"},
}


def json_schema(type_: Type) -> Schema:
    """Whole in itself, with no references. Every valid value passes it, but a check may refuse more."""
    match type_:
        case Atom(name) if name in INTEGER_RANGES:
            low, high = INTEGER_RANGES[name]
            return {"type": "integer", "format": name.lower(), "minimum": low, "maximum": high}
        case Atom(name):
            return dict(_ATOMS[name])
        case Enum():
            kinds = {_ENUM_KINDS[type(value)] for value in type_.values}
            return {"enum": type_.values} | ({"type": kinds.pop()} if len(kinds) == 1 else {})
        case List(item):
            return {"type": "array", "items": json_schema(item)}
        case Map(item):
            return {"type": "object", "additionalProperties": json_schema(item)}
        case Tuple(items):
            # An empty prefixItems is not a valid schema.
            positions = {"prefixItems": list(map(json_schema, items))} if items else {}
            return {"type": "array", **positions, "minItems": len(items), "maxItems": len(items)}
        case Record(fields):
            return {
                "type": "object",
                "properties": {name: json_schema(part) for name, part in fields},
                "required": sorted(type_.required),
                "additionalProperties": False,
            }
        case Union(members):
            return {"anyOf": list(map(json_schema, members))}
        case Named(_, (inner,)) if is_maybe(type_):
            return {"anyOf": [json_schema(inner), {"type": "null"}]}
        case Named(_, (item,)) if is_array(type_):
            return {
                "title": str(type_),
                "type": "array",
                "items": {"anyOf": [json_schema(item), {"type": "array"}]},
            }
        case Named(name):
            return {"title": str(type_)} | json_schema(structure_of(type_)) | _NAMED.get(name, {})
    return {}
