"""Turns the notes that forms gather into those that a build stores: `ppl.typelang.notes.Notes`, as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ppl.typelang.types import Var
from ppl.typelang.values import from_python, to_json
from ppl.worker.hints.reader import Reader, described
from ppl.worker.hints.signature import NOTHING, Signature

_FOR_RESULTS = ("title", "description")
_FOR_ARGUMENTS = (
    *_FOR_RESULTS,
    *("default", "examples", "enum", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
# In bytes of JSON. More would crowd a model's context, and could make a manifest too large.
_LONGEST_KEYWORD, _LONGEST_NOTES = 10_000, 200_000
# A database cannot hold NUL, nor a plan an integer past 64 bits. The stars are how pydantic writes a secret.
_UNFIT = re.compile(rb"\\u0000|(?<![.\d])\d{19}|\*{10}")
_ANY = Var("any")


def input_notes(signature: Signature, docstring: str) -> dict[str, Any]:
    notes, arguments = dict(signature.notes), signature.arguments
    added = [
        {"default": each.default, **_documented(each.name, docstring), **described(each.hint)}
        for each in arguments
    ]
    if len(arguments) == 1:
        name = arguments[0].name if arguments[0].name.isidentifier() else ""
        return _bounded(_stored(added[0] | notes, _FOR_ARGUMENTS) | {"name": name})
    # pydantic may have put the object among its definitions.
    notes |= (notes.get("$defs") or {}).get(notes.pop("$ref", "").rpartition("/")[2], {})
    notes.pop("title", None)
    # By position, since an argument may have an alias.
    fields = zip(notes.get("properties", {}).items(), added)
    notes["properties"] = {key: {**more, **own} for (key, own), more in fields}
    return _bounded(_stored(notes, _FOR_ARGUMENTS))


def output_notes(signature: Signature) -> dict[str, Any]:
    """With no bounds: MCP clients would check them, and a serializer need not keep to them."""
    return _bounded(_stored(signature.result.notes, _FOR_RESULTS))


def _documented(name: str, docstring: str) -> dict[str, str]:
    """An argument's entry in a docstring, in Google's or Sphinx's style."""
    heading = rf"(?P<indent> +|(?=:param))(:param (\S+ )?)?{re.escape(name)}( \(.*?\))?:"
    found = re.search(rf"(?m)^{heading} +(?P<text>.+(\n(?P=indent) +\S.*)*)", docstring)
    return {"description": " ".join(found["text"].split())} if found else {}


def _stored(
    notes: Any, keys: tuple[str, ...], defined: Any = None, inside: tuple[str, ...] = ()
) -> dict[str, Any]:
    if not isinstance(notes, Mapping):
        return {}
    notes = dict(notes)
    defined = notes.get("$defs", defined)
    if (name := notes.pop("$ref", "").rpartition("/")[2]) and name not in inside:
        # pydantic gives each class its name as a title.
        shared = {key: each for key, each in (defined or {}).get(name, {}).items() if key != "title"}
        return _stored(shared | notes, keys, defined, (*inside, name))
    members = [each for key in ("anyOf", "oneOf", "allOf") for each in notes.pop(key, ())]
    members = [each for each in members if each.get("type") != "null"]
    if len(members) == 1:
        return _stored({**members[0], **notes}, keys, defined, inside)
    if "const" in notes:
        notes["enum"] = [notes["const"]]
    items = notes.get("prefixItems") or [
        notes[key] for key in ("items", "additionalProperties") if key in notes
    ]
    parts = notes.get("properties", {}).items() or [("", each) for each in items]
    spelt = {key: _spelt(notes[key]) for key in keys if key in notes}
    return {
        "keywords": {key: each for key, each in spelt.items() if each is not NOTHING},
        "parts": [_stored(each, keys, defined, inside) | {"name": key} for key, each in parts],
        "members": [_stored(each, keys, defined, inside) for each in members],
    }


def _spelt(value: Any) -> Any:
    """In JSON form. NOTHING if it has none that is fit to show, as a default that a factory makes."""
    # Converting it may run the project's own serializers.
    with suppress(Exception):
        plain = to_json(_ANY)(from_python(_ANY)(Reader(incoming=False).anything().convert(value)))
        text = json.dumps(plain, allow_nan=False, ensure_ascii=False).encode()
        is_lost = plain is None and value is not None
        if not is_lost and len(text) <= _LONGEST_KEYWORD and not _UNFIT.search(text):
            return plain
    return NOTHING


def _bounded(notes: dict[str, Any]) -> dict[str, Any]:
    return notes if len(json.dumps(notes)) <= _LONGEST_NOTES else {}
