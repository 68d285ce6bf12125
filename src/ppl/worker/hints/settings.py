"""The arguments of a class's `__init__`, which are the component's parameters and file slots."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from ppl.typelang.catalogue import maybe
from ppl.typelang.scalars import place_of
from ppl.typelang.types import STRING, Type
from ppl.typelang.values import Convert, ValueMismatch, from_python, to_json
from ppl.worker.faults import Misuse
from ppl.worker.hints.forms import Form, Refusal, checking, convert_all
from ppl.worker.hints.leaves import is_path
from ppl.worker.hints.reader import Findings, Remark
from ppl.worker.hints.signature import NOTHING, Argument


def is_file(setting: Argument) -> bool:
    return is_path(_required_hint(setting))


def describe_parameter(setting: Argument) -> dict[str, Any] | None:
    """The fields of a manifest's Parameter. None for an argument that can only keep its default."""
    has_default = setting.default is not NOTHING
    if getattr(_required_hint(setting), "__name__", "") == "SecretStr":
        return {
            "type": str(maybe(STRING) if has_default else STRING),
            "required": not has_default,
            "secret": True,
        }
    if not has_default:
        return {"type": str(_form(setting, setting.reader.findings).type)}
    findings, own = setting.reader.findings, Findings()
    type_ = _form(setting, own).type
    if (default := _spelt_default(setting, type_)) is NOTHING:
        own.problems.append(Remark(setting.reader.places, "its default is not a value of its type"))
    if own.problems:
        text = f"{setting.name} is no parameter and keeps its default: {own.problems[0].text}"
        findings.warnings.append(Remark(setting.reader.places, text))
        return None
    findings.warnings += own.warnings
    return {"type": str(type_), "required": False, "default": default}


def _form(setting: Argument, findings: Findings) -> Form:
    """For a value in either form, which nothing need have checked."""
    form, is_checked = replace(setting.reader, findings=findings).whole(
        setting.form, lambda: setting.full_hint
    )
    return form if is_checked else Form(form.type, checking(form))


def _spelt_default(setting: Argument, type_: Type) -> Any:
    """In JSON form. NOTHING if it has none of this type."""
    reader = replace(setting.reader, incoming=False, findings=Findings())
    dump = reader.form(Any if setting.hint is NOTHING else setting.hint).convert
    try:
        return _spelt(type_, dump(setting.make_default() if setting.make_default else setting.default))
    except (ValueError, TypeError, OSError, Misuse):
        return NOTHING


def _spelt(type_: Type, value: Any) -> Any:
    return to_json(type_)(from_python(type_)(value))


def _loading(setting: Argument) -> Convert:
    form = _form(setting, Findings())

    def load(value: Any) -> Any:
        # The stored default is what a serializer wrote, which may be masked, and may not read back.
        with suppress(ValueMismatch):
            if setting.default is not NOTHING and _spelt(form.type, value) == _spelt_default(
                setting, form.type
            ):
                return setting.make_default() if setting.make_default else setting.default
        return form.convert(value)

    return load if "pydantic" in sys.modules else form.convert


def load_settings(settings: list[Argument], config: Mapping[str, Any]) -> dict[str, Any]:
    """The objects that the vertex's configuration gives. An unbound file or secret keeps its default."""
    import pathlib

    given = [each for each in settings if each.name in config]
    given = [each for each in given if config[each.name] is not None or not _is_bound_elsewhere(each)]
    parts = [
        (each.name, pathlib.Path if is_file(each) else _loading(each), config[each.name]) for each in given
    ]
    try:
        return dict(zip((each.name for each in given), convert_all(parts)))
    except Refusal as refused:
        detail = "\n".join(f"{place_of(path)}: {problem}" for path, problem in refused.faults)
        raise Misuse("cannot take the values of its parameters", detail) from None


def _is_bound_elsewhere(setting: Argument) -> bool:
    return is_file(setting) or getattr(_required_hint(setting), "__name__", "") == "SecretStr"


def _required_hint(setting: Argument) -> Any:
    """The hint without its `| None`."""
    members = get_args(setting.hint)
    if len(members) == 2 and type(None) in members:
        return members[members[0] is type(None)]
    return setting.hint
