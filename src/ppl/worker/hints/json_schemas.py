"""The type of a hint that pydantic 2 decides, read from the JSON Schema that pydantic gives for it."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ppl.typelang.catalogue import DATE, DATE_TIME, DECIMAL, TIME, maybe
from ppl.typelang.shapes import from_shape, look_alike, to_shape
from ppl.typelang.types import BOOL, DOUBLE, INT64, NULL, STRING, List, Map, Tuple, Type, Var, enum, record
from ppl.worker.hints.containers import union_type

# The key under which a part of a schema states its type outright.
OWN_TYPE = "x-ppl-type"
_SCALARS = {"null": NULL, "boolean": BOOL, "integer": INT64, "number": DOUBLE, "string": STRING}
_FORMATS = {"date": DATE, "time": TIME, "date-time": DATE_TIME}


def is_from_pydantic(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").partition(".")[0] in ("pydantic", "pydantic_core")


def type_of(schema: Any, incoming: bool, anything: Callable[[], Type]) -> Type:
    """`schema` is the core schema of a list of the hint."""

    class Generator(import_module("pydantic.json_schema").GenerateJsonSchema):  # type: ignore[misc]
        def generate_inner(self, schema: Any) -> Any:
            own = schema.get("metadata", {}).get(OWN_TYPE)
            return (
                {OWN_TYPE: to_shape(own)} if own and "ref" not in schema else super().generate_inner(schema)
            )

        def decimal_schema(self, schema: Any) -> Any:
            return {OWN_TYPE: to_shape(DECIMAL)}

        def handle_invalid_for_json_schema(self, *_: Any) -> Any:
            return {}

        def ser_schema(self, schema: Any) -> Any:
            # pydantic assumes that a serializer with no hint for its result keeps the field's type.
            is_unhinted = "function" in schema and "return_schema" not in schema
            return (
                {} if is_unhinted and not is_from_pydantic(schema["function"]) else super().ser_schema(schema)
            )

        def field_is_required(self, field: Any, total: bool) -> Any:
            is_written = field["type"] != "typed-dict-field" and not field.get("serialization_exclude_if")
            return (is_written and not incoming) or super().field_is_required(field, total)

    def read(part: Any, inside: tuple[str, ...]) -> Type:
        type_ = read_plain(part, inside) if isinstance(part, dict) else anything()
        # People often leave None out of the hint of a field whose default it is.
        is_optional = isinstance(part, dict) and part.get("default", ...) is None
        return maybe(type_) if is_optional and not isinstance(type_, Var) else type_

    def read_plain(part: dict[str, Any], inside: tuple[str, ...]) -> Type:
        kind = part.get("type")
        if OWN_TYPE in part:
            return from_shape(part[OWN_TYPE])
        if name := part.get("$ref", "").rpartition("/")[2]:
            return anything() if name in inside else read(whole["$defs"].get(name), (*inside, name))
        if members := part.get("anyOf") or part.get("oneOf") or part.get("allOf"):
            types = [read(each, inside) for each in members]
            is_unclear = any(isinstance(each, Var) for each in types) or look_alike(union_type(types))
            return anything() if is_unclear else union_type(types)
        choices = [part["const"]] if "const" in part else part.get("enum", [])
        if {str, int, bool} >= (kinds := set(map(type, choices)) - {type(None)}) and kinds:
            listed = enum(each for each in choices if each is not None)
            return maybe(listed) if None in choices else listed
        if kind == "array" and part.get("maxItems") == len(part.get("prefixItems", ())):
            return Tuple(tuple(read(each, inside) for each in part.get("prefixItems", ())))
        if kind == "array":
            return List(read(None if "prefixItems" in part else part.get("items"), inside))
        if kind == "object" and "properties" in part and not part.get("additionalProperties"):
            fields = {key: read(each, inside) for key, each in part["properties"].items()}
            return record(fields, fields.keys() - part.get("required", ()))
        if kind == "object":
            return Map(read(None if "properties" in part else part.get("additionalProperties"), inside))
        return _FORMATS.get(part.get("format", "")) or _SCALARS.get(str(kind)) or anything()

    whole = Generator().generate(schema, "validation" if incoming else "serialization")
    return read(whole["items"], ())
