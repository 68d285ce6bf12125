"""The form of a hint that pydantic 2 decides. It is validated and serialized as FastAPI does both.

The type is read from pydantic's JSON Schema. JSON cannot spell bytes, files, pictures, arrays and tables, so
ppl's own forms for those are put into a copy of the core schema. pydantic still finds them, under any alias
and in any member of a union, so a caller's text is never taken for the name of one of the worker's files.
"""

from __future__ import annotations

import datetime
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from itertools import cycle
from typing import Any, NamedTuple, Optional, get_args, get_origin, get_type_hints

from ppl.typelang.arrays import is_ndarray
from ppl.typelang.catalogue import DATE, DATE_TIME, DECIMAL, TIME, maybe
from ppl.typelang.shapes import from_shape, look_alike, to_shape
from ppl.typelang.types import BOOL, DOUBLE, INT64, NULL, STRING, List, Map, Tuple, Type, Var, enum, record
from ppl.typelang.values import Convert
from ppl.worker.hints.containers import union_type
from ppl.worker.hints.forms import Form, Refusal, Unservable, checking, loaded
from ppl.worker.hints.leaves import is_path
from ppl.worker.hints.models import loading, validated_result

# Gives ppl's own form for a class and the arguments in its brackets, if it has one.
Leaf = Callable[[type, tuple[Any, ...]], Optional[Form]]

# The keys of a node that are copied as they are.
_NO_PARTS = ("metadata", "default", "config", "expected", "members", "keys_schema")
_STAND_IN = os.urandom(16).hex()
_SET_ASIDE: ContextVar[SetAside] = ContextVar("set_aside")
# The key under which a part of a schema states its type outright.
OWN_TYPE = "x-ppl-type"
_SCALARS = {"null": NULL, "boolean": BOOL, "integer": INT64, "number": DOUBLE, "string": STRING}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_FORMATS = {"date": DATE, "time": TIME, "date-time": DATE_TIME}


class SetAside:
    """Keeps what ppl converts out of the JSON that pydantic writes, where a stand-in takes its place."""

    def __enter__(self) -> SetAside:
        self.values: list[tuple[Convert, Any]] = []
        self._token = _SET_ASIDE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _SET_ASIDE.reset(self._token)

    def add(self, convert: Convert, value: Any) -> dict[str, int]:
        self.values.append((convert, value))
        return {_STAND_IN: len(self.values) - 1}

    def restored(self, fields: dict[str, Any]) -> Any:
        if _STAND_IN not in fields:
            return fields
        convert, value = self.values[fields[_STAND_IN]]
        return convert(value)


class _Scope(NamedTuple):
    """What lies around a node."""

    # The arguments of each array in the nearest hint, which the schema has lost.
    arrays: Iterator[tuple[Any, ...]]
    owner: Any
    # In a model that takes or writes what its fields do not say, bytes and paths are text, as in pydantic.
    is_free_form: bool = False
    # One of the project's validators gets the value first.
    is_prepared: bool = False

    def at_field(self, name: Any) -> _Scope:
        with suppress(Exception):
            fields = getattr(self.owner, "model_fields", None)
            hint = fields[name].annotation if fields else get_type_hints(self.owner)[name]
            return self._replace(arrays=cycle(_arrays_in(hint)), is_prepared=False)
        return self


class CoreSchema:
    def __init__(self, original: Any, hint: Any, incoming: bool, is_old: bool, leaf: Leaf) -> None:
        """`is_old` also keeps the spellings that the types which release 0.2.0 stored have promised."""
        self._original, self._incoming, self._is_old, self._leaf = original, incoming, is_old, leaf
        self._core: Any = import_module("pydantic_core")
        self._classes: set[Any] = set()
        self._changes = 0
        self._may_refer_to_change = False
        self.copy = self._copied(original, _Scope(cycle(_arrays_in(hint)), hint))
        if self._changes and original["type"] == "definitions":
            # Only now is it known that a reference may lead to one of ppl's forms.
            self._may_refer_to_change = True
            self.copy = self._copied(original, _Scope(cycle(_arrays_in(hint)), hint))

    def build(self, builder: Callable[[Any], Any]) -> Any:
        """For a class that is marked complete, pydantic reuses what it built before and ignores the copy."""
        if not self._changes:
            return builder(self._original)
        complete = [each for each in self._classes if vars(each).get("__pydantic_complete__")]
        for each in complete:
            each.__pydantic_complete__ = False
        try:
            return builder(self.copy)
        finally:
            for each in complete:
                each.__pydantic_complete__ = True

    def _copied(self, node: Any, scope: _Scope) -> Any:
        if type(node) in (list, tuple):
            return type(node)(self._copied(each, scope) for each in node)
        if type(node) is not dict:
            return node
        if not isinstance(kind := node.get("type"), str):
            return {name: self._copied(each, scope.at_field(name)) for name, each in node.items()}
        # What is defined once may be used both in a free-form model and outside, so it is copied twice.
        if kind == "definitions":
            scopes = scope, scope._replace(is_free_form=True)
            defined = [self._copied(each, its) for its in scopes for each in node["definitions"]]
            return node | {"schema": self._copied(node["schema"], scope), "definitions": defined}
        if scope.is_free_form:
            node = node | {key: node[key] + "f" for key in ("ref", "schema_ref") if key in node}
        self._changes += kind == "definition-ref" and self._may_refer_to_change
        if leaf := self._leaf_at(node, scope):
            self._changes += 1
            return (self._loading if self._incoming else self._dumping)(node, *leaf, scope)
        if _is_pydantics_own(node):
            return node
        changes, inside = self._changes, self._inside(node, scope)
        copy = {key: each if key in _NO_PARTS else self._copied(each, inside) for key, each in node.items()}
        if self._incoming and node.get("custom_init") and self._changes > changes:
            return self._with_late_init(copy)
        return self._as_object(copy) if self._is_old and not (self._incoming or scope.is_free_form) else copy

    def _inside(self, node: Any, scope: _Scope) -> _Scope:
        if "cls" in node:
            self._classes.add(owner := node["cls"])
            is_free_form = scope.is_free_form or (node["type"] == "model" and self._is_free_form(owner))
            scope = scope._replace(owner=owner, is_free_form=is_free_form)
        if node["type"] in ("function-before", "function-wrap"):
            return scope._replace(is_prepared=True)
        return scope.at_field(node.get("name", "root")) if "name" in node or node.get("root_model") else scope

    def _is_free_form(self, model: Any) -> bool:
        methods = model.__pydantic_decorators__
        marks = {type(mark).__name__ for field in model.model_fields.values() for mark in field.metadata}
        is_marked = not marks.isdisjoint(("PlainSerializer", "WrapSerializer"))
        has_serializers = is_marked or bool(methods.field_serializers or methods.model_serializers)
        return model.model_config.get("extra") == "allow" or (has_serializers and not self._incoming)

    def _leaf_at(self, node: Any, scope: _Scope) -> tuple[type, Form] | None:
        """The node's class and its form, if that is one which ppl converts."""
        kind, arguments = node["type"], ()
        found = node.get("strict_schema", {}).get("python_schema", {}).get("cls")
        if kind == "is-instance" and not is_path(found := node["cls"]) and not hasattr(found, "__members__"):
            arguments = next(scope.arrays, ()) if found is loaded("numpy", "ndarray") else ()
        elif scope.is_free_form:
            return None
        elif kind == "bytes":
            setting = "val_json_bytes" if self._incoming else "ser_json_bytes"
            is_configured = getattr(scope.owner, "model_config", {}).get(setting, "utf8") != "utf8"
            found = None if is_configured and not self._is_old else bytes
        elif self._is_old and kind == "enum":
            is_named = any(type(each.value) not in (str, int, bool) for each in node["members"])
            found = node["cls"] if is_named else None
        elif self._is_old and kind in ("datetime", "time", "timedelta") and not self._incoming:
            found = getattr(datetime, kind)
        elif not is_path(found):
            return None
        form = self._leaf(found, arguments) if isinstance(found, type) else None
        return (found, form) if form else None

    def _loading(self, node: Any, kind: type, form: Form, scope: _Scope) -> Any:
        check, fault = checking(form), self._core.PydanticCustomError

        def load(value: Any) -> Any:
            is_made = isinstance(value, kind) and kind is not bytes
            # An array from another vertex may still need its dtype.
            if is_made and (scope.is_prepared or not is_ndarray(value)):
                return value
            try:
                return (form.convert if is_made else check)(value)
            except Refusal as refused:
                code = "value_type" if refused.is_mismatch else "value_error"
                raise fault(code, "{text}", {"text": refused.faults[0][1]}) from None

        inner = {key: each for key, each in node.items() if key != "ref"}
        before = self._core.core_schema.no_info_before_validator_function
        return before(load, inner, ref=node.get("ref"), metadata={OWN_TYPE: form.type})

    def _dumping(self, node: Any, kind: type, form: Form, _: _Scope) -> Any:
        def dump(value: Any) -> Any:
            if not isinstance(value, kind):
                raise self._core.PydanticSerializationUnexpectedValue(f"Expected {kind.__name__}")
            return _SET_ASIDE.get().add(form.convert, value)

        if (own := node.get("serialization", {}).get("function")) and not is_from_pydantic(own):
            return node
        writer = self._core.core_schema.plain_serializer_function_ser_schema(dump, when_used="unless-none")
        return node | {"serialization": writer, "metadata": {OWN_TYPE: form.type}}

    def _with_late_init(self, model: Any) -> Any:
        """A model's own `__init__` validates without the copy, so it is called once that has converted."""

        def construct(made: Any) -> Any:
            keys = {name: field.alias or name for name, field in type(made).model_fields.items()}
            given = made.model_fields_set
            return type(made)(**{keys.get(name, name): each for name, each in made if name in given})

        ref, model["custom_init"] = model.pop("ref", None), False
        return self._core.core_schema.no_info_after_validator_function(construct, model, ref=ref)

    def _as_object(self, node: Any) -> Any:
        """Release 0.2.0 wrote a NamedTuple with the names of its items."""
        kind = node.get("cls") or node.get("function")
        if not (names := getattr(kind, "_fields", None)) or "serialization" in node:
            return node
        self._changes += 1
        writer = self._core.core_schema.wrap_serializer_function_ser_schema(
            lambda value, write: dict(zip(names, write(value))) if isinstance(value, kind) else write(value)
        )
        return node | {"serialization": writer}


def _is_pydantics_own(node: Any) -> bool:
    """Whether it is a type that pydantic spells in its own way, such as SecretBytes or Base64Bytes."""
    writer, reader = node.get("serialization", {}), node.get("function")
    if type(reader) is dict and getattr(reader["function"], "__qualname__", "") == "EncodedBytes.decode":
        return True
    return writer.get("type") == "function-plain" and is_from_pydantic(writer["function"])


def _arrays_in(hint: Any) -> Iterator[tuple[Any, ...]]:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if type(origin).__name__ == "TypeAliasType" and origin.__module__.startswith("numpy"):
        yield from _arrays_in(origin.__value__[arguments] if arguments else origin.__value__)
    elif origin is loaded("numpy", "ndarray"):
        yield arguments
    else:
        for each in arguments:
            yield from _arrays_in(each)


def is_from_pydantic(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").partition(".")[0] in ("pydantic", "pydantic_core")


def type_of(schema: Any, incoming: bool, anything: Callable[[], Type]) -> tuple[Type, dict[str, Any]]:
    """The type, and the notes. `schema` is the core schema of a list of the hint."""

    class Generator(import_module("pydantic.json_schema").GenerateJsonSchema):  # type: ignore[misc]
        def generate_inner(self, schema: Any) -> Any:
            own = schema.get("metadata", {}).get(OWN_TYPE)
            return (
                {OWN_TYPE: to_shape(own)} if own and "ref" not in schema else super().generate_inner(schema)
            )

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def decimal_schema(self, schema: Any) -> Any:
            bounds = {
                key: float(schema[name]) for name, key in _BOUNDS.items() if schema.get(name) is not None
            }
            return {OWN_TYPE: to_shape(DECIMAL), **bounds}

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
    return read(whole["items"], ()), whole["items"] | {"$defs": whole.get("$defs")}


def adapted(
    hint: Any, owner: Any, incoming: bool, is_old: bool, leaf: Leaf, anything: Callable[[], Form]
) -> Form:
    """`owner` is the function or class that has the hint."""
    with warnings.catch_warnings():
        # They are about the hint standing alone, and about JSON Schema that nobody will see.
        warnings.simplefilter("ignore")
        original = _schema_of_list(hint, owner)
        schema = CoreSchema(original, hint, incoming, is_old, leaf)
        type_, notes = type_of(schema.copy, incoming, lambda: anything().type)
    core = import_module("pydantic_core")
    validator = schema.build(core.SchemaValidator) if incoming else core.SchemaValidator(original)
    # Release 0.2.0 made dates and sets before a strict model saw them. The gateway checks such a body.
    strict = False if is_old and incoming else None

    def validate(value: Any) -> Any:
        return validator.validate_python([value], strict=strict, from_attributes=True)[0]

    if incoming:
        return Form(type_, loading(validate), notes)
    serializer, unhinted = schema.build(core.SchemaSerializer), anything().convert

    def dump(value: Any) -> Any:
        values = [validated_result(validate, value)]
        with SetAside() as aside:
            text = serializer.to_json(values, by_alias=True, fallback=lambda each: aside.add(unhinted, each))
            return json.loads(text, object_hook=aside.restored if aside.values else None)[0]

    return Form(type_, dump, notes)


def _schema_of_list(hint: Any, owner: Any) -> Any:
    """Of a list, since pydantic takes no config beside a bare model."""
    call = "adapter(hint, config={'arbitrary_types_allowed': True}).core_schema"
    given = {"adapter": import_module("pydantic").TypeAdapter, "hint": list[hint]}
    try:
        # pydantic looks for a name in quotes in the module that calls it.
        return {**eval(call, vars(sys.modules.get(owner.__module__, sys)), given)}
    except (TypeError, RuntimeError, NameError) as error:
        raise Unservable(f"is refused by pydantic ({str(error).splitlines()[0]})") from None
