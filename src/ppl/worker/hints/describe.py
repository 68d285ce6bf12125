"""What a build runs in the sandbox to learn a component's interface. It answers in a JSON file.

Arguments: SOURCE ENTRY ANSWER outline|whole batches|calls.
The working directory holds variables.json, for the environment.
"""

from __future__ import annotations

import ast
import inspect
import json
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from typing import Any

from ppl.worker.faults import Misuse, describe_error
from ppl.worker.hints.annotations import line_of
from ppl.worker.hints.notes import input_notes, output_notes
from ppl.worker.hints.outline import outline
from ppl.worker.hints.reader import Remark
from ppl.worker.hints.settings import describe_parameter, is_file
from ppl.worker.hints.signature import NOTHING, Signature, hints_digest
from ppl.worker.project import doomed_databases, enter, load
from ppl.worker.web.apps import protocol_of, routes_of, summary_of


def main() -> None:
    source, entry, answer, extent, takes = sys.argv[1:]
    with open("variables.json", "rb") as variables:
        os.environ.update(json.load(variables))
    try:
        enter(source)
        target = load(source, entry) if extent == "whole" else _load_outline(source, entry)
        described = _describe(target, source, entry, takes == "batches")
    except BaseException as error:
        described = _failure(error, source, entry)
    with open(answer, "w", encoding="ascii") as file:
        json.dump(described, file)
    # The project may have started threads, or left exit handlers that are slow.
    sys.stdout.flush()
    os._exit(0)


def _load_outline(source: str, entry: str) -> Any:
    path, _, name = entry.removesuffix("()").rpartition(":")
    file = os.path.join(source, path)
    with open(file, "rb") as text:
        module, skipped = outline(ast.parse(text.read(), file), name)
    code, get_code = compile(module, file, "exec", dont_inherit=True), SourceFileLoader.get_code
    # The file is still imported by its name, since its package and its neighbours may import it too.
    loader: Any = SourceFileLoader
    loader.get_code = lambda self, name: code if self.path == file else get_code(self, name)
    target = load(source, entry)
    if missing := [package for package in skipped if not find_spec(package)]:
        raise ModuleNotFoundError(missing[0])
    return target


def _describe(target: Any, source: str, entry: str, takes_batches: bool) -> dict[str, Any]:
    if protocol := protocol_of(target):
        return {
            "protocol": protocol,
            "routes": routes_of(target),
            "description": summary_of(target),
            "warnings": [(entry.rpartition(":")[0], text) for text in doomed_databases()],
        }
    if entry.endswith("()"):
        raise Misuse(
            "has a factory that returns no ASGI or WSGI app", "To serve a function, leave out the ()."
        )
    signature = Signature(target, takes_batches)
    if entry.endswith(":create_app") and not signature.arguments:
        raise Misuse("names a factory, and not the app that it makes", f"Write it as '{entry}()'.")
    files = {each.name: each.default is not NOTHING for each in signature.settings if is_file(each)}
    parameters = {each.name: describe_parameter(each) for each in signature.settings if not is_file(each)}

    def placed(remarks: list[Remark]) -> list[tuple[str, str]]:
        return list(dict.fromkeys((_place(each, source, entry), each.text) for each in remarks))

    return {
        "input_type": str(signature.input_type),
        "output_type": str(signature.result.type),
        "parameters": {name: each for name, each in parameters.items() if each},
        "files": files,
        "streaming": signature.streams,
        "validates": signature.validates,
        "digest": hints_digest(signature),
        "description": _description(target, signature),
        "input_notes": input_notes(signature, inspect.getdoc(signature.function) or ""),
        "output_notes": output_notes(signature),
        "warnings": placed(signature.findings.warnings),
        "problems": placed(signature.findings.problems),
    }


def _description(target: Any, signature: Signature) -> str:
    own = target.__doc__ if isinstance(target, type) else ""
    # A dataclass with no docstring is given its signature as one.
    if not own or own.startswith(f"{target.__name__}("):
        own = signature.function.__doc__ or ""
    return inspect.cleandoc(own)


def _place(remark: Remark, source: str, entry: str) -> str:
    """The innermost of the remark's lines that lies in the project."""
    for owner, name in reversed(remark.places):
        if (found := line_of(owner, name)) and found[0].startswith(source + os.sep):
            return f"{os.path.relpath(found[0], source)}:{found[1]}"
    return entry.rpartition(":")[0]


def _failure(error: BaseException, source: str, entry: str) -> dict[str, Any]:
    place = entry.rpartition(":")[0]
    if isinstance(error, Misuse):
        return {"problems": [(place, error.summary)], "detail": error.detail}
    import traceback

    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        lines.append((error.filename or "", error.lineno))
    for file, line in lines:
        if file.startswith(source + os.sep):
            place = f"{os.path.relpath(file, source)}:{line}"
    summary, detail = describe_error(error, source)
    return {"problems": [(place, f"importing it {summary}")], "detail": detail}
