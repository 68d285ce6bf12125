"""Models of pydantic 1, which are read by their own `parse_obj` and written by their own `json`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Optional

from ppl.worker.hints.models import is_v1_model, validated_result
from ppl.worker.hints.records import Field

# Schema keys to drop: the field's hint already gives the structure, and pydantic generates the title.
_NO_NOTES = ("$ref", "allOf", "anyOf", "oneOf", "items", "additionalProperties", "title")


def fields_of(model: Any, incoming: bool) -> list[Field]:
    """For the type. A model's own schema does not say which fields may be None."""
    return [
        Field(name, each.alias, _hint(each), incoming and not each.required, _notes(model, each))
        for name, each in model.__fields__.items()
        if incoming or each.field_info.exclude not in (True, ...)
    ]


def _notes(model: Any, field: Any) -> dict[str, Any]:
    # A model with a class that only the project knows has no schema.
    with suppress(Exception):
        stated = model.schema()["properties"][field.alias]
        notes = {key: each for key, each in stated.items() if key not in _NO_NOTES}
        return notes | ({"title": field.field_info.title} if field.field_info.title else {})
    return {}


def _hint(field: Any) -> Any:
    hint = field.outer_type_
    if hasattr(hint, "item_type"):  # A list or set with constraints.
        hint = hint.__origin__[hint.item_type]
    return Optional[hint] if field.allow_none else hint


def written(model: Any, value: Any) -> Any:
    value = value if isinstance(value, model) else validated_result(model.parse_obj, value)
    return json.loads(_as_declared(value, [model]).json(by_alias=True))


def _as_declared(value: Any, models: list[Any]) -> Any:
    """A copy with each model in the class that its hint names. A subclass would write its own fields too."""
    if type(value) is dict:
        return {key: _as_declared(each, models) for key, each in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return [_as_declared(each, models) for each in value]
    model: Any = next((each for each in type(value).__mro__ if each in models), None)
    if model is None:
        return value
    added = value.__fields__.keys() - model.__fields__.keys()
    fields = {
        name: _as_declared(each, list(_models_in(model.__fields__.get(name))))
        for name, each in vars(value).items()
        if name in model.__fields__ or (model.__config__.extra == "allow" and name not in added)
    }
    return model.construct(**fields)


def _models_in(field: Any) -> Iterator[Any]:
    if field and is_v1_model(field.type_):
        yield field.type_
    for each in (field and field.sub_fields) or ():
        yield from _models_in(each)
