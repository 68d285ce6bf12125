"""The forms of classes with named fields: dataclasses, TypedDicts and NamedTuples."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from ppl.typelang.types import record
from ppl.typelang.values import Convert, unchanged
from ppl.worker.hints.annotations import LENIENTLY, hints_of
from ppl.worker.hints.forms import Form, convert_all, refusal
from ppl.worker.hints.models import is_field


class Field(NamedTuple):
    # The attribute in Python, and the key in JSON.
    name: str
    key: str
    hint: Any
    is_optional: bool
    notes: Mapping[str, Any] = {}


def is_typed_dict(kind: type) -> bool:
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def fields_of(kind: Any, incoming: bool, resolve: Callable[[Any], Any]) -> list[Field] | None:
    """None for another kind of class. A result has all its fields, so only a TypedDict's can be optional."""
    if is_typed_dict(kind):
        hints = hints_of(kind).items()
        return [Field(name, name, hint, _is_optional(kind, name, resolve(hint))) for name, hint in hints]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        owner = next(each for each in kind.__mro__ if "_fields" in vars(each))
        stated = hints_of(owner)
        defaults = owner._field_defaults if incoming else {}
        notes = {name: {"default": each} for name, each in defaults.items()}
        return [
            Field(name, name, stated.get(name, Any), name in defaults, notes.get(name, {}))
            for name in owner._fields
        ]
    if not dataclasses.is_dataclass(kind):
        return None
    if not incoming:
        return [Field(each.name, each.name, each.type, False) for each in dataclasses.fields(kind)]
    # The constructor's arguments leave out the fields with init=False, and include each InitVar.
    declared = kind.__dataclass_fields__
    return [
        Field(
            name,
            name,
            declared[name].type if name in declared else Any,
            each.default is not each.empty,
            {"default": each.default},
        )
        for name, each in inspect.signature(kind, **LENIENTLY).parameters.items()  # type: ignore[arg-type]
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def defaults_to_none(kind: Any, name: str) -> bool:
    if name in (declared := getattr(kind, "__dataclass_fields__", {})):
        return declared[name].default is None
    return getattr(kind, "_field_defaults", {}).get(name, ...) is None


def _is_optional(kind: Any, name: str, hint: Any) -> bool:
    # The class itself misses a Required or NotRequired in a hint that is text.
    marker = getattr(getattr(hint, "__origin__", None), "_name", "")
    return (
        marker == "NotRequired" if marker in ("Required", "NotRequired") else name in kind.__optional_keys__
    )


def record_form(kind: type, fields: Sequence[Field], forms: Sequence[Form], incoming: bool) -> Form:
    """An argument stays a dict, which `constructing` can turn into its class."""
    converts = {field.key: form.convert for field, form in zip(fields, forms)}
    types = {field.key: form.type for field, form in zip(fields, forms)}

    def load(value: dict[str, Any]) -> Any:
        return dict(zip(value, convert_all((key, converts[key], item) for key, item in value.items())))

    def dump(value: Any) -> Any:
        if not is_typed_dict(kind) and isinstance(value, kind):
            return {field.key: converts[field.key](getattr(value, field.name)) for field in fields}
        if isinstance(value, Mapping):
            return {key: converts[key](item) for key, item in value.items() if key in converts}
        return value

    is_plain = incoming and all(convert is unchanged for convert in converts.values())
    type_ = record(types, (field.key for field in fields if field.is_optional))
    notes = {field.key: {**form.notes, **field.notes} for field, form in zip(fields, forms)}
    return Form(type_, unchanged if is_plain else load if incoming else dump, {"properties": notes})


def default_maker(default: Any) -> Callable[[], Any] | None:
    """Makes a default afresh, so that no caller sees what another put in it. None if it can be shared."""
    if is_field(default):
        return partial(default.get_default, call_default_factory=True)
    if type(default).__hash__ is None:
        # What cannot be copied, such as a dict of open clients, is meant to be shared.
        with suppress(Exception):
            deepcopy(default)
            return partial(deepcopy, default)
    return None


def constructing(kind: type, load: Convert) -> Convert:
    """A ValueError from the class, such as from its `__post_init__`, is the class's own validation."""
    parameters = inspect.signature(kind, **LENIENTLY).parameters.items()
    defaults = {name: make for name, each in parameters if (make := default_maker(each.default))}

    def convert(value: Any) -> Any:
        fields = {name: make() for name, make in defaults.items() if name not in value} | load(value)
        try:
            return kind(**fields)
        except ValueError as error:
            raise refusal(error) from None

    return convert
