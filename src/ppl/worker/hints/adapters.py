"""The form of a hint that pydantic 2 decides. It is validated and serialized as FastAPI does both."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ppl.worker.hints.core_schemas import CoreSchema, Leaf, SetAside
from ppl.worker.hints.forms import Form, Unservable
from ppl.worker.hints.json_schemas import type_of
from ppl.worker.hints.models import loading, validated_result


def adapted(
    hint: Any, owner: Any, incoming: bool, is_old: bool, leaf: Leaf, anything: Callable[[], Form]
) -> Form:
    """`owner` is the function or class that has the hint."""
    with warnings.catch_warnings():
        # They are about the hint standing alone, and about JSON Schema that nobody will see.
        warnings.simplefilter("ignore")
        original = _schema_of_list(hint, owner)
        schema = CoreSchema(original, hint, incoming, is_old, leaf)
        type_ = type_of(schema.copy, incoming, lambda: anything().type)
    core = import_module("pydantic_core")
    validator = schema.build(core.SchemaValidator) if incoming else core.SchemaValidator(original)
    # Release 0.2.0 made dates and sets before a strict model saw them. The gateway checks such a body.
    strict = False if is_old and incoming else None

    def validate(value: Any) -> Any:
        return validator.validate_python([value], strict=strict, from_attributes=True)[0]

    if incoming:
        return Form(type_, loading(validate))
    serializer, unhinted = schema.build(core.SchemaSerializer), anything().convert

    def dump(value: Any) -> Any:
        values = [validated_result(validate, value)]
        with SetAside() as aside:
            text = serializer.to_json(values, by_alias=True, fallback=lambda each: aside.add(unhinted, each))
            return json.loads(text, object_hook=aside.restored if aside.values else None)[0]

    return Form(type_, dump)


def _schema_of_list(hint: Any, owner: Any) -> Any:
    """Of a list, since pydantic takes no config beside a bare model."""
    call = "adapter(hint, config={'arbitrary_types_allowed': True}).core_schema"
    given = {"adapter": import_module("pydantic").TypeAdapter, "hint": list[hint]}
    try:
        # pydantic looks for a name in quotes in the module that calls it.
        return {**eval(call, vars(sys.modules.get(owner.__module__, sys)), given)}
    except (TypeError, RuntimeError, NameError) as error:
        raise Unservable(f"is refused by pydantic ({str(error).splitlines()[0]})") from None
