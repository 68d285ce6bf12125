"""Reads application.json."""

import json
import re
from typing import Any

from ppl import limits
from ppl.formats import schemas
from ppl.formats.document import Node, Problems, printable
from ppl.formats.model import ApplicationFile, Need
from ppl.formats.text import pasting_fault
from ppl.typelang.literals import Quoted

FILE = "application.json"

# A role is one segment of a URL.
_ROLE = re.compile(r"[A-Za-z0-9_-]{1,64}")


def parse_application(content: bytes) -> ApplicationFile:
    limits.MANIFEST.check(len(content), FILE)
    problems = Problems(FILE, "reference/application-json")
    root = Node(_load(content, problems), "", 0, problems)
    root.check_keys(schemas.APPLICATION)
    needs = {role: _need(role, node) for role, node in root["needs"].entries().items()}
    found = ApplicationFile(name=_name(root["name"]), description=root["description"].text(), needs=needs)
    problems.check()
    return found


def _load(content: bytes, problems: Problems) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if key in entries:
                problems.add(key, 0, "repeated key")
            if isinstance(value, str) and printable(value, len(value)) != value:
                problems.add(key, 0, "an escape gives half of a character")
            entries[key] = Quoted(value) if isinstance(value, str) else value
        return entries

    try:
        return json.loads(content, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        problems.add("", error.lineno, pasting_fault(content, error.lineno) or _explain(error))
    except UnicodeError as error:
        problems.add("", 0, f"save the file as UTF-8: {error}")
    except (ValueError, RecursionError) as error:
        problems.add("", 0, f"cannot be read: {error}")
    raise problems.error()


def _explain(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not (before or rest):
        return "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "JSON allows no comma after the last entry"
    return f"not JSON: {error.msg} at column {error.colno}"


def _need(role: str, node: Node) -> Need:
    if not _ROLE.fullmatch(role):
        node.fail("a role is up to 64 ASCII letters, digits, _ and -")
    if isinstance(node.value, str):
        return Need(backend=_name(node))
    node.check_keys(schemas.NEED)
    return Need(backend=_name(node["backend"]), runtime=node["runtime"].name() or "local")


def _name(node: Node) -> str:
    name = node.name().strip()
    if node.is_written and not name:
        node.fail("expected a name")
    return name
