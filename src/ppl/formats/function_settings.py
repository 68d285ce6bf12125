"""Reads [tool.ppl.NAME] in pyproject.toml: what a function's hints cannot say."""

import difflib
import json
import posixpath
import re
import tomllib
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ppl.formats import schemas
from ppl.formats.document import LinedList, Node, Problems
from ppl.formats.entry import MANUAL_PAGE, SETTINGS_FILE, Entry
from ppl.formats.manifest import port_types, read_name, read_tags, worker_settings, worker_slots
from ppl.formats.model import FileSlot, Manifest, Parameter, slug
from ppl.formats.text import decode, pasting_fault
from ppl.typelang.literals import Quoted


@dataclass(frozen=True)
class FunctionSettings:
    entry: Entry
    display_name: str
    # The manifest's fields that the table sets.
    fields: dict[str, Any]
    parameters: dict[str, Parameter]
    files: dict[str, FileSlot]
    warnings: list[str]

    @property
    def name(self) -> str:
        return slug(self.display_name)

    def manifest(self, hinted: dict[str, Any]) -> Manifest:
        """`hinted` has the fields that the code gives. Where both speak, the table wins."""
        base = Manifest(
            name=self.name, display_name=self.display_name, entry=str(self.entry), **hinted | self.fields
        )
        taken = {*self.parameters, *(slot.config_key for slot in self.files.values())}
        return replace(
            base,
            parameters={key: each for key, each in base.parameters.items() if key not in taken}
            | self.parameters,
            files={key: each for key, each in base.files.items() if each.config_key not in taken}
            | self.files,
            warnings=self.warnings + base.warnings,
        )


def parse_function_settings(content: bytes, entry: Entry, file: str = SETTINGS_FILE) -> FunctionSettings:
    """`content` is empty for a project that has no such file."""
    problems = Problems(file, MANUAL_PAGE)
    tables = _tables(content, problems).entries()
    for other in tables.values():
        if not isinstance(other.value, dict):
            other.fail(f"settings go under a function's name, as in [tool.ppl.{entry.name}]")
    # The longer key tells apart functions of one name in different files.
    with_path = posixpath.relpath(f"/{entry}", f"/{posixpath.dirname(file)}")
    unset = Node(None, f"tool.ppl.{entry.name}", 0, problems)
    table = tables.get(with_path) or tables.get(entry.name) or unset
    table.check_keys(schemas.FUNCTION)
    display_name = read_name(table["name"]) or entry.name
    if not slug(display_name):
        table["name"].fail(f"{entry.name} has no letter or digit, so the component needs a name")
    fields = worker_settings(table) | {
        "description": table["description"].text().strip(),
        "tags": read_tags(table["tags"]),
    }
    fields = {key: value for key, value in fields.items() if table[key].is_written}
    for side in ("input", "output"):
        if table[f"{side}_type"].is_written:
            fields[f"{side}_types"] = port_types(table, side)
    # Any other table may well be another function's, so only a near miss is worth a warning.
    near = [] if table.is_written else difflib.get_close_matches(entry.name, tables, n=1, cutoff=0.85)
    warnings = [f"{file} has [tool.ppl.{name}], which does not apply to {entry.name}." for name in near]
    settings = FunctionSettings(entry, display_name, fields, **worker_slots(table), warnings=warnings)
    problems.check()
    return settings


def _tables(content: bytes, problems: Problems) -> Node:
    try:
        tool = tomllib.loads(decode(content)).get("tool")
        tables = _as_text(tool.get("ppl", {}) if isinstance(tool, dict) else {})
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        line, said = (int(place[1]), str(error)[: place.start()]) if place else (0, str(error))
        problems.add("", line, pasting_fault(content, line) or f"this is not valid TOML: {said}")
        raise problems.error() from None
    return Node(tables, "tool.ppl", 0, problems)


def _as_text(value: Any) -> Any:
    """A TOML value in the form that the YAML reader gives, so that the same code reads both."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        items = LinedList()
        items += map(_as_text, value)
        items.lines = [0] * len(items)
        return items
    if isinstance(value, str):
        return Quoted(value)
    return json.dumps(value) if isinstance(value, int | float) else value.isoformat()
