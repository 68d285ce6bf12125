"""Tells which hints are pydantic's, and reports its errors. None of its rules is repeated in ppl."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from ppl.typelang.scalars import MOST_FAULTS, Path, place_of
from ppl.typelang.values import Convert
from ppl.worker.hints.forms import Refusal, WrongResult, is_subclass, loaded

# The codes of the errors that are about a value's type, in both versions. Any other is about a rule.
_OF_TYPE = re.compile(
    r"missing|extra|enum|literal|const|^union_tag|discriminator|^too_|^type_error|_type$|_parsing$|_from_"
)


def is_model(hint: Any) -> bool:
    return is_subclass(hint, loaded("pydantic.main", "BaseModel")) or is_v1_model(hint)


def is_v1_model(hint: Any) -> bool:
    module = "pydantic.v1.main" if _is_version_2() else "pydantic.main"
    return is_subclass(hint, loaded(module, "BaseModel"))


def is_validated(kind: type) -> bool:
    """Whether pydantic 2 builds this class: a model, one of its dataclasses, or a type such as HttpUrl."""
    if hasattr(kind, "__get_pydantic_core_schema__") or hasattr(kind, "__pydantic_validator__"):
        return _is_version_2()
    return any(is_field(each.default) for each in getattr(kind, "__dataclass_fields__", {}).values())


def has_marks(metadata: Iterable[Any]) -> bool:
    """Whether any of the extras of an Annotated is for pydantic, as `Field(gt=0)` is."""
    classes = [kind for each in metadata for kind in (each if isinstance(each, type) else type(each)).__mro__]
    return _is_version_2() and any(
        kind.__module__.startswith(("pydantic.", "annotated_types")) or is_validated(kind) for kind in classes
    )


def is_field(default: Any) -> bool:
    return isinstance(default, loaded("pydantic.fields", "FieldInfo")) and _is_version_2()


def _is_version_2() -> bool:
    return not (loaded("pydantic", "VERSION") or "1.").startswith("1.")


def body_hint(arguments: Mapping[str, tuple[Any, bool]], owner: Any) -> Any:
    """Several arguments as one hint. Each has its own hint, and whether it may be left out."""
    extensions = import_module("typing_extensions")
    fields = {
        name: extensions.NotRequired[hint] if is_optional else hint
        for name, (hint, is_optional) in arguments.items()
    }
    body = extensions.TypedDict("Body", fields)
    body.__module__ = owner.__module__
    return body


def loading(validate: Convert) -> Convert:
    def load(value: Any) -> Any:
        try:
            return validate(value)
        except ValueError as error:
            if not hasattr(error, "errors"):
                raise
            errors = error.errors()[:MOST_FAULTS]
        is_mismatch = any(_OF_TYPE.search(each["type"]) for each in errors)
        raise Refusal([_fault(each, value) for each in errors], is_mismatch)

    return load


def validated_result(validate: Convert, value: Any) -> Any:
    """The error quotes no value, since the hint may be there to hide one."""
    try:
        return loading(validate)(value)
    except Refusal as refused:
        lines = (f"{place_of(path)}: {text}".removeprefix("body: ") for path, text in refused.faults)
        raise WrongResult("\n".join(lines)) from None


def _fault(error: Mapping[str, Any], value: Any) -> tuple[Path, str]:
    # In version 2 the first step is into the list that `pydantic_v2` puts around a value.
    location = error["loc"]["input" in error :]
    if error["type"].endswith("missing") and location:
        return (*_path(location[:-1], value), location[-1]), "missing"
    return _path(location, value), error["msg"].removeprefix("Value error, ")


def _path(location: Iterable[Any], value: Any) -> Path:
    """The steps that the body has too. pydantic adds others, such as the name of a union's member."""
    path: list[int | str] = []
    for step in location:
        if isinstance(value, Mapping) and step in value:
            path.append(str(step))
        elif isinstance(value, (list, tuple)) and isinstance(step, int) and step < len(value):
            path.append(step)
        else:
            continue
        value = value[step]
    return tuple(path)
