"""The flags that give a component its parameters, secrets and files: --param, --secret and --bind."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ppl.errors import PplError
from ppl.formats.entry import split_entry
from ppl.formats.model import Manifest
from ppl.graph.problem import unknown
from ppl.services.records.views import lines_of
from ppl.suggestions import WithFlag
from ppl.typelang.literals import parse_literal
from ppl.typelang.parse import parse_type


def pairs(flag: str, texts: list[str], slots: Mapping[str, Any] | None = None) -> dict[str, str]:
    found = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise PplError("usage", f"--{flag} takes KEY=VALUE.", fields={flag: "no = in it"})
        if slots is not None and key not in slots:
            message = unknown("The component", "file slot", key, slots)
            raise PplError("invalid", message, fields={flag: message})
        found[key] = value
    return found


def parameters(manifest: Manifest, texts: list[str]) -> dict[str, Any]:
    values = {}
    for key, text in pairs("param", texts).items():
        if key not in manifest.parameters:
            message = unknown("The component", "parameter", key, manifest.parameters)
            detail = _how_to_declare(manifest, key, '{ type = "String" }')
            raise PplError("invalid", message, detail=detail, fields={"param": message})
        try:
            values[key] = parse_literal(text, parse_type(manifest.parameters[key].type))
        except PplError as error:
            error.fields = {key: error.message}
            error.detail = lines_of(f"It was given for {key}.", error.detail)
            raise
    return values


def require_secret_parameters(manifest: Manifest, keys: Iterable[str]) -> None:
    declared = [key for key, each in manifest.parameters.items() if each.secret]
    if stray := [key for key in keys if key not in declared]:
        message = unknown(manifest.name, "secret parameter", stray[0], declared)
        detail = _how_to_declare(manifest, stray[0], '{ type = "String", secret = true }')
        raise PplError("invalid", message, detail=detail, fields={"secret": message})


def _how_to_declare(manifest: Manifest, key: str, declaration: str) -> str:
    """A key in capitals is most likely meant as an environment variable."""
    entry = split_entry(manifest.entry)
    if not (entry and key.isupper()):
        return ""
    return (
        "To set an environment variable, first declare it in pyproject.toml:\n"
        f"[tool.ppl.{entry.name}]\nconfig_schema.{key} = {declaration}"
    )


def require_all(manifest: Manifest, keys: Collection[str], slots: Collection[str], detail: str = "") -> None:
    """Refuse to start without a parameter or a file that has no default."""
    flags = {
        key: ("--secret", f"{key}=NAME") if each.secret else ("--param", f"{key}=VALUE")
        for key, each in manifest.parameters.items()
        if each.required and key not in keys
    }
    for slot, declared in manifest.files.items():
        if not declared.is_optional and slot not in slots:
            flags[slot] = ("--bind", f"{slot}=UPLOADED_FILE")
    if flags:
        raise PplError(
            "invalid",
            f"{manifest.name} cannot start without {', '.join(flags)}.",
            detail=detail,
            suggestion=WithFlag(*next(iter(flags.values()))),
            fields={key: f"set it with {' '.join(flag)}" for key, flag in flags.items()},
        )
