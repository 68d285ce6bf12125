"""The form of a hint that pydantic 2 decides. Its TypeAdapter is called as FastAPI calls it.

JSON has no way to spell bytes, files, pictures, arrays and tables, so those keep ppl's own forms, which are
put into a copy of the adapter's core schema.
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
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from ppl.typelang.arrays import is_ndarray
from ppl.typelang.values import Convert
from ppl.worker.hints.forms import Form, Refusal, Unservable, checking, loaded
from ppl.worker.hints.leaves import is_path
from ppl.worker.hints.models import loading, validated_result
from ppl.worker.hints.schemas import OWN_TYPE, is_from_pydantic, type_of

# While a result is written as JSON, an object with this key stands for one of those set aside.
_STAND_IN = os.urandom(16).hex()
_SET_ASIDE: ContextVar[list[tuple[Convert, Any]]] = ContextVar("set_aside")
# The keys of a schema's node that are left as they are.
_NO_PARTS = ("metadata", "default", "config", "expected", "members", "keys_schema")
_ANY_CLASS = "adapter(hint, config={'arbitrary_types_allowed': True}).core_schema"


class _Scope(NamedTuple):
    """What lies around a node of the schema."""

    hint: Any
    owner: Any = None
    # The arguments of each array in `hint`, which the schema has lost.
    arrays: Iterator[tuple[Any, ...]] | None = None
    # In a model that takes or writes what its fields do not say, bytes and paths are text, as in pydantic.
    is_free_form: bool = False
    # One of the project's validators gets the value first.
    is_prepared: bool = False


class Adapter:
    def __init__(
        self,
        incoming: bool,
        is_old: bool,
        leaf: Callable[[type, tuple[Any, ...]], Form | None],
        anything: Callable[[], Form],
    ) -> None:
        """`is_old` keeps the spellings that the stored type of a version from release 0.2.0 promises."""
        self._incoming, self._is_old, self._leaf, self._anything = incoming, is_old, leaf, anything
        self._core: Any = import_module("pydantic_core")
        self._classes: set[Any] = set()
        self._leaves = 0

    def form(self, hint: Any, owner: Any) -> Form:
        # In a list, since pydantic takes no config beside a bare model.
        given = {"adapter": import_module("pydantic").TypeAdapter, "hint": list[hint]}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                # pydantic looks for a name in quotes in the frame that calls it.
                schema = {**eval(_ANY_CLASS, vars(sys.modules.get(owner.__module__, sys)), given)}
            except (TypeError, RuntimeError, NameError) as error:
                raise Unservable(f"is refused by pydantic ({str(error).splitlines()[0]})") from None
            own = self._copy(schema, _scope(hint))
            type_ = type_of(own, self._incoming, lambda: self._anything().type)
        validator = self._built("SchemaValidator", own if self._incoming and self._leaves else schema, schema)
        # The gateway has checked an old version's body, and JSON has no strict date or set to offer.
        strict = False if self._is_old and self._incoming else None

        def validate(value: Any) -> Any:
            return validator.validate_python([value], strict=strict, from_attributes=True)[0]

        if self._incoming:
            return Form(type_, loading(validate))
        serializer = self._built("SchemaSerializer", own if self._leaves else schema, schema)
        unhinted = self._anything().convert

        def dump(value: Any) -> Any:
            values = [validated_result(validate, value)]
            token = _SET_ASIDE.set([])
            try:
                text = serializer.to_json(values, by_alias=True, fallback=lambda v: _set_aside(unhinted, v))
                return json.loads(text, object_hook=_restored if _SET_ASIDE.get() else None)[0]
            finally:
                _SET_ASIDE.reset(token)

        return Form(type_, dump)

    def _built(self, name: str, schema: Any, original: Any) -> Any:
        """For a class that is marked complete, pydantic reuses what it built before and ignores the copy."""
        complete = [each for each in self._classes if vars(each).get("__pydantic_complete__")]
        complete *= schema is not original
        for each in complete:
            each.__pydantic_complete__ = False
        try:
            return getattr(self._core, name)(schema)
        finally:
            for each in complete:
                each.__pydantic_complete__ = True

    def _copy(self, node: Any, scope: _Scope) -> Any:
        if type(node) in (list, tuple):
            return type(node)(self._copy(each, scope) for each in node)
        if type(node) is not dict:
            return node
        if not isinstance(kind := node.get("type"), str):
            return {key: self._copy(each, _field_scope(scope, key)) for key, each in node.items()}
        # What is defined once may be used both in a free-form model and outside, so it is copied twice.
        node = node | {
            key: node[key] + "f" * scope.is_free_form for key in ("ref", "schema_ref") if key in node
        }
        if kind == "definitions":
            scopes = scope, scope._replace(is_free_form=True)
            defined = [self._copy(each, its) for its in scopes for each in node["definitions"]]
            return node | {"schema": self._copy(node["schema"], scope), "definitions": defined}
        writer = node.get("serialization", {})
        if leaf := self._leaf_of(node, scope):
            self._leaves += 1
            return self._own(node, *leaf, scope)
        if writer.get("type") == "function-plain" and is_from_pydantic(writer["function"]):
            return node  # One of pydantic's own types, such as SecretBytes.
        if "cls" in node:
            self._classes.add(node["cls"])
            is_free_form = scope.is_free_form or (kind == "model" and self._is_free_form(node["cls"]))
            scope = _scope(node["cls"], scope._replace(owner=node["cls"], is_free_form=is_free_form))
        if kind in ("function-before", "function-wrap"):
            scope = scope._replace(is_prepared=True)
        leaves, scope = self._leaves, _field_scope(scope, node["name"]) if "name" in node else scope
        if node.get("root_model"):
            scope = _field_scope(scope, "root")
        copy = {key: each if key in _NO_PARTS else self._copy(each, scope) for key, each in node.items()}
        if self._incoming and node.get("custom_init") and self._leaves > leaves:
            return self._after_leaves(copy)
        if self._is_old and not self._incoming and not scope.is_free_form:
            return self._named_items(copy)
        return copy

    def _is_free_form(self, model: Any) -> bool:
        found = model.__pydantic_decorators__
        marks = {type(mark).__name__ for field in model.model_fields.values() for mark in field.metadata}
        writes = (
            found.field_serializers
            or found.model_serializers
            or marks & {"PlainSerializer", "WrapSerializer"}
        )
        return model.model_config.get("extra") == "allow" or (bool(writes) and not self._incoming)

    def _leaf_of(self, node: Any, scope: _Scope) -> tuple[type, Form] | None:
        """The node's class and its form, if that is one which ppl converts."""
        kind, arguments = node["type"], ()
        found = node.get("strict_schema", {}).get("python_schema", {}).get("cls")
        if kind == "is-instance" and not is_path(found := node["cls"]) and not hasattr(found, "__members__"):
            arguments = next(scope.arrays, ()) if scope.arrays and found is loaded("numpy", "ndarray") else ()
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

    def _own(self, node: Any, kind: type, form: Form, scope: _Scope) -> Any:
        core, marked = self._core, {OWN_TYPE: form.type}
        check = checking(form)

        def load(value: Any) -> Any:
            is_made = isinstance(value, kind) and kind is not bytes
            if is_made and (scope.is_prepared or not is_ndarray(value)):
                return value
            try:
                return (form.convert if is_made else check)(value)
            except Refusal as refused:
                code = "value_type" if refused.is_mismatch else "value_error"
                raise core.PydanticCustomError(code, "{text}", {"text": refused.faults[0][1]}) from None

        def dump(value: Any) -> Any:
            if not isinstance(value, kind):
                raise core.PydanticSerializationUnexpectedValue(f"Expected {kind.__name__}")
            return _set_aside(form.convert, value)

        if self._incoming:
            inner = {key: each for key, each in node.items() if key != "ref"}
            return core.core_schema.no_info_before_validator_function(
                load, inner, ref=node.get("ref"), metadata=marked
            )
        if not is_from_pydantic(node.get("serialization", {}).get("function", core.to_json)):
            return node
        writer = core.core_schema.plain_serializer_function_ser_schema(dump, when_used="unless-none")
        return node | {"serialization": writer, "metadata": marked}

    def _after_leaves(self, model: Any) -> Any:
        """A model's own `__init__` validates without the copy, so it is called once that has converted."""

        def construct(made: Any) -> Any:
            fields = type(made).model_fields
            return type(made)(
                **{getattr(fields.get(name), "alias", None) or name: each for name, each in made}
            )

        ref, model["custom_init"] = model.pop("ref", None), False
        return self._core.core_schema.no_info_after_validator_function(construct, model, ref=ref)

    def _named_items(self, node: Any) -> Any:
        """Release 0.2.0 wrote a NamedTuple as an object."""
        kind = node.get("cls") or node.get("function")
        if not (names := getattr(kind, "_fields", None)) or "serialization" in node:
            return node
        self._leaves += 1
        writer = self._core.core_schema.wrap_serializer_function_ser_schema(
            lambda value, write: dict(zip(names, write(value))) if isinstance(value, kind) else write(value)
        )
        return node | {"serialization": writer}


def _scope(hint: Any, outer: _Scope | None = None) -> _Scope:
    return (outer or _Scope(hint))._replace(hint=hint, arrays=cycle(_arrays_in(hint)), is_prepared=False)


def _field_scope(scope: _Scope, name: Any) -> _Scope:
    with suppress(Exception):
        if fields := getattr(scope.owner, "model_fields", None):
            return _scope(fields[name].annotation, scope)
        return _scope(get_type_hints(scope.owner)[name], scope)
    return scope


def _arrays_in(hint: Any) -> Iterator[tuple[Any, ...]]:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if type(origin).__name__ == "TypeAliasType" and origin.__module__.startswith("numpy"):
        yield from _arrays_in(origin.__value__[arguments] if arguments else origin.__value__)
    elif origin is loaded("numpy", "ndarray"):
        yield arguments
    else:
        for each in arguments:
            yield from _arrays_in(each)


def _set_aside(convert: Convert, value: Any) -> dict[str, int]:
    (values := _SET_ASIDE.get()).append((convert, value))
    return {_STAND_IN: len(values) - 1}


def _restored(fields: dict[str, Any]) -> Any:
    if _STAND_IN not in fields:
        return fields
    convert, value = _SET_ASIDE.get()[fields[_STAND_IN]]
    return convert(value)
