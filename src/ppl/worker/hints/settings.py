"""The arguments of a class's `__init__`, which are the component's parameters and file slots."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from ppl.typelang.catalogue import maybe
from ppl.typelang.scalars import place_of
from ppl.typelang.types import STRING
from ppl.typelang.values import ValueMismatch, from_python, to_json
from ppl.worker.faults import Misuse
from ppl.worker.hints.forms import Refusal, checking, convert_all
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
        return {"type": str(setting.form().type)}
    findings, own = setting.reader.findings, Findings()
    type_ = setting._replace(reader=replace(setting.reader, findings=own)).form().type
    dump = replace(setting.reader, incoming=False, findings=Findings()).form(
        Any if setting.hint is NOTHING else setting.hint
    )
    try:
        default = to_json(type_)(from_python(type_)(dump.convert(setting.default)))
    except (ValueMismatch, OSError):
        own.problems.append(Remark(setting.reader.places, "its default is not a value of its type"))
    if own.problems:
        text = f"{setting.name} is no parameter and keeps its default: {own.problems[0].text}"
        findings.warnings.append(Remark(setting.reader.places, text))
        return None
    findings.warnings += own.warnings
    return {"type": str(type_), "required": False, "default": default}


def load_settings(settings: list[Argument], config: Mapping[str, Any]) -> dict[str, Any]:
    """The objects that the vertex's configuration gives. An unbound file or secret keeps its default."""
    import pathlib

    given = [each for each in settings if each.name in config]
    given = [each for each in given if config[each.name] is not None or not _is_bound_elsewhere(each)]
    parts = [
        (each.name, pathlib.Path if is_file(each) else checking(each.form()), config[each.name])
        for each in given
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
