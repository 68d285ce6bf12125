"""What is special about pydantic, in versions 1 and 2.

An argument's bytes, dates and other leaves are converted first. pydantic then gets the whole of it as dicts,
so that its validators see what they would in any other server, and it reports every fault at once.
"""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Optional

from ppl.typelang.scalars import MOST_FAULTS, Path
from ppl.typelang.types import BOOL, DOUBLE, INT64, STRING, Type
from ppl.typelang.values import Convert
from ppl.worker.hints.forms import Refusal, Unservable, is_subclass, loaded
from ppl.worker.hints.records import Field

_SCALARS = {"string": STRING, "integer": INT64, "number": DOUBLE, "boolean": BOOL}
_WRONG_CLASS = re.compile(r"^is_instance_of$|_type$|^type_error")


def is_model(hint: Any) -> bool:
    return is_subclass(hint, (loaded("pydantic.main", "BaseModel"), loaded("pydantic.v1.main", "BaseModel")))


def is_validated(kind: type) -> bool:
    """Whether pydantic builds this class: a model, one of its dataclasses, or a type such as HttpUrl."""
    has_schema = hasattr(kind, "__get_pydantic_core_schema__") or hasattr(kind, "__pydantic_validator__")
    return is_model(kind) or (has_schema and _is_version_2())


def has_constraints(metadata: Iterable[Any]) -> bool:
    """Whether the extras of an Annotated are for pydantic, as `Field(gt=0)` is."""
    packages = {type(each).__module__.partition(".")[0] for each in metadata}
    return bool(packages & {"pydantic", "annotated_types"}) and _is_version_2()


def is_field(default: Any) -> bool:
    return isinstance(default, loaded("pydantic.fields", "FieldInfo")) and _is_version_2()


def _is_version_2() -> bool:
    return not (loaded("pydantic", "VERSION") or "1.").startswith("1.")


def _is_old(model: Any) -> bool:
    return is_model(model) and not hasattr(model, "model_fields")


def root_hint(model: Any) -> Any:
    """What a model that wraps one value holds, or None for a model with fields."""
    if _is_old(model):
        return _old_hint(model.__fields__["__root__"]) if "__root__" in model.__fields__ else None
    return model.model_fields["root"].annotation if getattr(model, "__pydantic_root_model__", False) else None


def root_of(model: Any) -> Any:
    return model.__root__ if _is_old(type(model)) else model.root


def is_open(model: Any) -> bool:
    """Whether the model keeps fields that it does not declare."""
    return bool((model.__config__.extra if _is_old(model) else model.model_config.get("extra")) == "allow")


def has_serializers(model: Any) -> bool:
    """Whether the model writes itself or a field in its own way, which its hints then do not describe."""
    if _is_old(model):
        return bool(model.__config__.json_encoders)
    decorators = model.__pydantic_decorators__
    marks = [mark for field in model.model_fields.values() for mark in field.metadata]
    is_marked = any(type(mark).__name__ in ("PlainSerializer", "WrapSerializer") for mark in marks)
    return bool(decorators.field_serializers or decorators.model_serializers or is_marked)


def serialized(value: Any) -> Any:
    """A model as it writes itself in JSON."""
    if not is_model(type(value)):
        return value
    if _is_old(type(value)):
        return json.loads(value.json(by_alias=True))
    return value.model_dump(mode="json", by_alias=True)


def model_fields(model: Any, incoming: bool) -> list[Field]:
    if _is_old(model):
        return [
            Field(name, each.alias, _old_hint(each), incoming and not each.required)
            for name, each in model.__fields__.items()
        ]
    if is_model(model):
        # This resolves hints that name a class which is defined further down.
        model.model_rebuild(raise_errors=False)
    declared = (model.model_fields if is_model(model) else model.__pydantic_fields__).items()
    if incoming:
        return [
            Field(name, _input_key(name, each), each.annotation, not each.is_required())
            for name, each in declared
        ]
    computed = getattr(model, "model_computed_fields", {}).items()
    return [
        Field(name, each.serialization_alias or name, each.annotation, False)
        for name, each in declared
        if not each.exclude
    ] + [Field(name, each.alias or name, _computed_hint(each), False) for name, each in computed]


def _old_hint(field: Any) -> Any:
    hint = field.outer_type_
    if hasattr(hint, "item_type"):  # A list or set with constraints.
        hint = hint.__origin__[hint.item_type]
    return Optional[hint] if field.allow_none else hint


def _computed_hint(field: Any) -> Any:
    getter = getattr(field.wrapped_property, "fget", None) or field.wrapped_property.func
    return getter.__annotations__.get("return", field.return_type)


def _input_key(name: str, field: Any) -> str:
    alias = field.validation_alias or name
    keys = [each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)]
    if not keys:
        raise Unservable(f"reads its field {name} from an AliasPath, which has no key of its own")
    return keys[0]


def adapter(hint: Any) -> Any:
    pydantic = importlib.import_module("pydantic")
    try:
        return pydantic.TypeAdapter(hint)
    except pydantic.PydanticSchemaGenerationError:
        return pydantic.TypeAdapter(hint, config={"arbitrary_types_allowed": True})


def scalar_type(kind: type) -> Type | None:
    """The type of a class that only pydantic knows, such as EmailStr. None if it is no scalar in JSON."""
    try:
        return _SCALARS.get(adapter(kind).json_schema().get("type"))
    except Exception:
        raise Unservable("is not a kind of value that a caller can send or get") from None


def with_field(hint: Any, field: Any) -> Any:
    """The hint of an argument whose default is a `Field(...)`."""
    return Annotated[(hint, *field.metadata)] if field.metadata else hint


def validating(hint: Any, load: Convert) -> Convert:
    validate = hint.parse_obj if _is_old(hint) else adapter(hint).validate_python

    def convert(value: Any) -> Any:
        try:
            value = load(value)
        except Refusal as refused:
            raise Refusal(refused.faults + _other_faults(validate, value, refused)) from None
        try:
            return validate(value)
        except ValueError as error:
            if not hasattr(error, "errors"):
                raise
            raise Refusal([_fault(each, value) for each in error.errors()[:MOST_FAULTS]]) from None

    return convert


def _other_faults(validate: Convert, value: Any, refused: Refusal) -> list[tuple[Path, str]]:
    """The other faults that pydantic finds, after one field (say, an invalid UUID) failed to convert.

    It gets the leaves as they came, so what it says of their classes is passed over.
    """
    try:
        validate(value)
    except Exception as error:
        errors = error.errors() if hasattr(error, "errors") else []
        found = [_fault(each, value) for each in errors if not _WRONG_CLASS.search(each["type"])]
        known = [path for path, _ in refused.faults]
        return [each for each in found[:MOST_FAULTS] if all(each[0][: len(path)] != path for path in known)]
    return []


def _fault(error: Mapping[str, Any], value: Any) -> tuple[Path, str]:
    if error["type"].endswith("missing"):
        return (*_path(error["loc"][:-1], value), error["loc"][-1]), "missing"
    return _path(error["loc"], value), error["msg"].removeprefix("Value error, ")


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
