"""Reads tests.yml, and compares what a case expects with what came out."""

import base64
import json
import math
import posixpath
from importlib.resources.abc import Traversable
from typing import Any

import msgspec
from msgspec.structs import replace

from ppl import limits
from ppl.formats import quantities, schemas
from ppl.formats.document import Node, nearest
from ppl.formats.model import Case, Manifest
from ppl.formats.yaml_reader import read_yaml
from ppl.typelang.catalogue import structure_of
from ppl.typelang.literals import Quoted, from_scalars, from_scalars_loosely
from ppl.typelang.parse import parse_type
from ppl.typelang.types import BYTES, List, Map, Named, Record, Tuple, Type, Union
from ppl.typelang.values import data_url

FILE = "tests.yml"
_NO_ERROR = "below 400"


class _Part(dict[str, Any]):
    """Expected of a web app's reply, which may have other keys too."""


def expected_reply(stated: dict[str, Any]) -> dict[str, Any]:
    """A web app's case states only the parts that matter. Even with none, an error's status fails it."""
    reply = _Part({"status": _NO_ERROR} | stated)
    if headers := reply.pop("headers", None):
        is_map = isinstance(headers, dict)
        reply["headers"] = _Part({name.lower(): headers[name] for name in headers}) if is_map else headers
    return reply


def parse_cases(content: bytes, manifest: Manifest, folder: Traversable) -> list[Case]:
    """`folder` is the component's, for the files that cases name."""
    listed = listed_in(content, FILE, manifest.entry.removesuffix("()").rpartition(":")[2])
    return _CaseReader(manifest, folder, bool(manifest.entry)).cases(listed)


def parse_backend_cases(content: bytes, file: str, graph: Manifest, folder: Traversable) -> list[Case]:
    """`graph` has the backend's name and types."""
    listed = listed_in(content, file, graph.name)
    if not listed.is_written and listed.key == graph.name:
        listed.fail(f"expected a list of cases, bare or under {graph.name}")
    for node in listed.items():
        for key in ("parameters", "files"):
            if node[key].is_written:
                node[key].fail(f"a backend's cases run with the {key} of its backend file")
    return _CaseReader(graph, folder, has_arguments=True).cases(listed)


def listed_in(content: bytes, file: str, name: str) -> Node:
    """A project's functions and backends share the file, each with its cases under its name."""
    root = read_yaml(content, file, "reference/tests-yml")
    if not isinstance(root.value, dict):
        return Node(root.value, "tests", root.line, root.problems)
    if name and root.value.keys().isdisjoint(("tests", "cases")):
        return root[name]
    root.check_keys(schemas.CASE_FILE)
    return root.one_of("tests", "cases")


class _CaseReader:
    def __init__(self, manifest: Manifest, folder: Traversable, has_arguments: bool) -> None:
        self._manifest, self._has_arguments = manifest, has_arguments
        self._folder = folder
        self._inputs = [parse_type(text) for text in manifest.input_types]
        outputs = [parse_type(text) for text in manifest.output_types]
        output = outputs[0] if len(outputs) == 1 else Tuple(tuple(outputs))
        self._output = List(output) if manifest.streaming else output
        if manifest.is_web_app:
            self._output = parse_type("{status?: Int64, headers?: Map<String>, body?: t}")
        self._embedded = 0

    def cases(self, listed: Node) -> list[Case]:
        nodes = enumerate(listed.items(), 1)
        cases = [self._case(node, number) for number, node in nodes if node.check_keys(schemas.CASE)]
        listed.problems.check()
        return cases

    def _case(self, node: Node, number: int) -> Case:
        expect = node.one_of("expect", "expected", "output")
        error = node["error"]
        if expect.is_written and error.is_written:
            error.fail("a case expects a value or an error, not both")
        case = Case(
            name=node["name"].text(f"case {number}"),
            inputs=self._case_inputs(node.one_of("input", "inputs")),
            parameters=self._parameters(node["parameters"]),
            files=self._files(node["files"]),
            has_expect=expect.is_written,
            expect=self._value(expect, self._output) if expect.is_written else None,
            tolerance=quantities.number(node["tolerance"]),
            error=error.text() if error.is_written else None,
        )
        if error.is_written or not self._manifest.is_web_app:
            return case
        stated = {key: value for key, value in (case.expect or {}).items() if key in expect.value}
        return replace(case, has_expect=True, expect=expected_reply(stated))

    def _case_inputs(self, node: Node) -> list[Any]:
        if not node.is_written:
            node.fail("input is required")
        elif len(self._inputs) == 1 and not (node.key.endswith("s") and isinstance(node.value, list)):
            return [self._value(node, self._inputs[0], is_argument=self._has_arguments)]
        elif len(items := node.value_items()) == len(self._inputs):
            return [self._value(item, type_) for item, type_ in zip(items, self._inputs, strict=True)]
        else:
            hint = "; for one list, write input" if len(self._inputs) == 1 else ""
            node.fail(f"expected a list with one value for each of the {len(self._inputs)} input(s){hint}")
        return []

    def _parameters(self, node: Node) -> dict[str, Any]:
        declared = self._manifest.parameters
        values = {}
        for name, entry in node.entries().items():
            if name in declared:
                values[name] = self._value(entry, parse_type(declared[name].type))
            else:
                entry.fail(f"unknown parameter; {nearest(name, list(declared))}")
        for name, parameter in declared.items():
            # A secret can come from the command line instead.
            if parameter.required and not parameter.secret and name not in values:
                node[name].fail("this parameter has no default, so the case must set it")
        return values

    def _files(self, node: Node) -> dict[str, str]:
        slots = self._manifest.files
        paths = {}
        for name, entry in node.entries().items():
            if name in slots:
                paths[name] = self._slot_path(entry)
            else:
                entry.fail(f"unknown file slot; {nearest(name, list(slots))}")
        for name, slot in slots.items():
            if not slot.is_optional and name not in paths:
                node[name].fail("this slot is not optional, so the case must name a file for it")
        return paths

    def _slot_path(self, node: Node) -> str:
        return node.attempt(lambda: self._path(node.text())) or ""

    def _value(self, node: Node, type_: Type, is_argument: bool = False) -> Any:
        """A function's argument may be checked by the function itself, and its files keep their names."""
        read = from_scalars_loosely if is_argument and self._manifest.validates else from_scalars
        return node.attempt(lambda: read(self._with_files(node.tree(), type_, is_argument), type_))

    def _with_files(self, tree: Any, type_: Type, names: bool) -> Any:
        """The tree with each {file: PATH} that stands for bytes replaced by the file's content."""
        match type_, tree:
            case Named(), _:
                return self._with_files(tree, structure_of(type_), names)
            case List(item), list():
                return [self._with_files(each, item, names) for each in tree]
            case Map(item), dict():
                return {key: self._with_files(each, item, names) for key, each in tree.items()}
            case Tuple(items), list() if len(items) == len(tree):
                return [self._with_files(each, item, names) for each, item in zip(tree, items, strict=True)]
            case Record(fields), dict():
                return tree | {
                    name: self._with_files(tree[name], part, names) for name, part in fields if name in tree
                }
            case Union(members), _:
                for member in members:
                    tree = self._with_files(tree, member, names)
            case _, {"file": str(path)} if type_ == BYTES and len(tree) == 1:
                return self._content(path, names)
            case _, str() if type_ == BYTES and "." in tree and not tree.startswith("data:"):
                # Base64 has no dot.
                return self._content(tree, names)
        return tree

    def _content(self, written: str, is_named: bool) -> Quoted:
        file = self._folder.joinpath(self._path(written))
        if not file.is_file():
            raise ValueError(f"{written} is a folder")
        with file.open("rb") as stream:
            content = stream.read(limits.CALL_BODY.value - self._embedded + 1)
        self._embedded += len(content)
        limits.CALL_BODY.check(self._embedded, f"The total of the files that {FILE} uses as values")
        return Quoted(data_url(content, file.name) if is_named else base64.b64encode(content).decode())

    def _path(self, written: str) -> str:
        path = posixpath.normpath(written.replace("\\", "/"))
        if path.partition("/")[0] in ("", ".", ".."):
            raise ValueError(f"{written!r} is not a path inside the component's folder")
        found = self._folder.joinpath(path)
        if len(path.encode()) > 255 or not (found.is_file() or found.is_dir()):
            raise ValueError(f"the package has no file {path}; if it is there, an ignore file leaves it out")
        return path


# Enough to pass over the rounding of a few operations, so that 0.1 + 0.2 is 0.3.
_ROUNDING = 1e-12
_SHOWN = 80


def fault_in(case: Case, output: bytes, error: str) -> str | None:
    """What is wrong with a call's outcome, which is its output as JSON or else its error."""
    if error:
        return None if case.error is not None and case.error in error else error
    if case.error is not None:
        return f"expected an error that says {case.error!r}, but the call succeeded"
    return compare(case.expect, msgspec.json.decode(output), case.tolerance) if case.has_expect else None


def compare(expected: Any, found: Any, tolerance: float = 0, place: str = "output") -> str | None:
    """The first difference between two values in their JSON form, or None if there is none."""
    if isinstance(expected, _Part) and isinstance(found, dict):
        if expected.get("status") == _NO_ERROR and found.get("status") in range(400):
            expected = _Part(expected, status=found["status"])
        parts = (compare(expected[key], found.get(key), tolerance, f"{place}.{key}") for key in expected)
    elif isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        parts = (compare(expected[key], found[key], tolerance, f"{place}.{key}") for key in expected)
    elif isinstance(expected, list) and isinstance(found, list):
        if len(expected) != len(found):
            return f"{place}: expected {len(expected)} item(s), found {len(found)}: {_show(found)}"
        pairs = enumerate(zip(expected, found, strict=True))
        parts = (compare(left, right, tolerance, f"{place}[{index}]") for index, (left, right) in pairs)
    elif _are_equal(expected, found, tolerance):
        return None
    else:
        if isinstance(expected, str) and isinstance(found, str) and max(len(expected), len(found)) > _SHOWN:
            differing = (
                at for at, pair in enumerate(zip(expected, found, strict=False)) if pair[0] != pair[1]
            )
            start = next(differing, min(len(expected), len(found)))
            place, expected, found = f"{place}, from character {start + 1}", expected[start:], found[start:]
        return f"{place}: expected {_show(expected)}, found {_show(found)}"
    return next(filter(None, parts), None)


def _are_equal(expected: Any, found: Any, tolerance: float) -> bool:
    kinds = {type(expected), type(found)}
    if kinds == {int}:
        return bool(abs(expected - found) <= tolerance)
    if kinds <= {int, float}:
        return math.isclose(abs(expected - found), tolerance, rel_tol=1e-9) or math.isclose(
            expected, found, rel_tol=_ROUNDING, abs_tol=tolerance
        )
    return len(kinds) == 1 and bool(expected == found)


def _show(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
