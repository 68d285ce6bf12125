"""Learns a component's interface from the hints of PATH.py:NAME. That runs its code, so it is confined."""

import ast
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

import pipelogic
import ppl
from ppl import limits, sandbox
from ppl.build import environment as environments
from ppl.build.declaration import find_declaration
from ppl.build.folders import files_in, hash_files
from ppl.build.node import NodeState
from ppl.build.process import run_logged
from ppl.build.project_view import with_stand_ins
from ppl.errors import PplError
from ppl.formats.model import FILE_TYPES, FileSlot, Parameter
from ppl.formats.text import encoding_fault
from ppl.progress import Progress, silent
from ppl.typelang.notes import NO_NOTES, Notes
from ppl.typelang.parse import parse_type
from ppl.typelang.values import ValueMismatch, from_json
from ppl.worker.hints.outline import outline
from ppl.worker.missing_modules import package_advice
from ppl.worker.web.values import REPLY_TYPE, REQUEST_TYPE

_PACKAGES = [Path(package.__path__[0]) for package in (ppl, pipelogic)]
_DESCRIBE = "import sys; del sys.path[0]; from ppl.worker.hints.describe import main; main()"
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")
_APP_MAKERS = "FastAPI|Starlette|Flask|Quart|Litestar|get_[aw]sgi_application|create_app"
_BROKEN_CODE = re.compile(r"raised (ModuleNotFound|Import|Syntax|Indentation|Name)Error")
# How many requests a web app's worker takes at once. Under WSGI each has a thread.
_CONCURRENCY = {"asgi": 1000, "wsgi": 32}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Interface(Struct, kw_only=True):
    """The part of a manifest that hints give, under the manifest's own names."""

    input_types: list[str]
    output_types: list[str]
    parameters: dict[str, Parameter]
    files: dict[str, FileSlot]
    streaming: bool
    validates: bool
    hints_digest: str
    description: str
    input_notes: Notes
    output_notes: Notes
    warnings: list[str]
    is_web_app: bool = False
    routes: list[str] | None = None
    concurrency: int = 1


class _Answer(Struct, kw_only=True):
    """What `ppl.worker.hints.describe` writes. The project's code ran beside it, so it is checked."""

    # For a web app: asgi or wsgi.
    protocol: str = ""
    routes: list[str] | None = None
    input_type: str = ""
    output_type: str = ""
    parameters: dict[str, Parameter] = {}
    # Whether each slot is optional.
    files: dict[str, bool] = {}
    streaming: bool = False
    validates: bool = False
    digest: str = ""
    description: str = ""
    input_notes: Notes = NO_NOTES
    output_notes: Notes = NO_NOTES
    # Each has a place, FILE:LINE, and a text.
    warnings: list[tuple[str, str]] = []
    problems: list[tuple[str, str]] = []
    detail: str = ""


# Earlier answers, by `hints_key`. Starting Python to ask again would be much of the time of a redeploy.
_READ_BEFORE: dict[tuple[str | None, Path, str, bool], _Answer] = {}
_MOST_REMEMBERED = 64


def read_hints(
    source: Path,
    environment: Path,
    entry: str,
    node: NodeState,
    progress: Progress = silent,
    variables: Mapping[str, str] | None = None,
    takes_batches: bool = False,
    volumes: Mapping[str, str] | None = None,
) -> Interface:
    """`source` is the unpacked project, and `entry` is PATH.py:NAME inside it.

    `variables` are added to the environment variables of the import.
    """
    ask = partial(_ask, source, environment, entry, node, variables or {}, takes_batches, volumes or {})
    key = hints_key(source, entry), environment, str(variables), takes_batches
    if (answer := _READ_BEFORE.get(key)) is None:
        progress("step", "Reading the type hints")
        # Running only the module's definitions is quick. If that fails, the whole module is imported.
        # A web app is always imported whole, since any statement may add a route.
        protocol = _written_protocol(source, entry)
        answer = _Answer(protocol=protocol) if protocol else ask("outline", silent)
        if answer.problems or answer.protocol:
            answer = _without_import_error(ask("whole", progress), answer.protocol)
        elif key[0]:
            if len(_READ_BEFORE) >= _MOST_REMEMBERED:
                _READ_BEFORE.clear()
            _READ_BEFORE[key] = answer
    if answer.problems:
        raise _unservable(answer, source, entry)
    if answer.protocol:
        answer = replace(answer, input_type=REQUEST_TYPE, output_type=REPLY_TYPE)
    return Interface(
        is_web_app=bool(answer.protocol),
        routes=answer.routes and [route.replace("\0", "\ufffd") for route in answer.routes],
        concurrency=_CONCURRENCY.get(answer.protocol, 1),
        input_types=[str(parse_type(answer.input_type))],
        output_types=[str(parse_type(answer.output_type))],
        parameters={name: _checked(name, parameter) for name, parameter in answer.parameters.items()},
        files={
            name: FileSlot(file_types=list(FILE_TYPES), config_key=name, is_optional=is_optional)
            for name, is_optional in answer.files.items()
        },
        streaming=answer.streaming,
        validates=answer.validates,
        hints_digest=answer.digest,
        input_notes=answer.input_notes,
        output_notes=answer.output_notes,
        # A database cannot hold the NUL character in text.
        description=answer.description.replace("\0", "\ufffd"),
        warnings=[f"{place}: {text}." for place, text in answer.warnings],
    )


def _written_protocol(source: Path, entry: str) -> str:
    """The protocol of an entry whose text shows it to be a web app."""
    path, _, name = entry.rpartition(":")
    file = source / path
    if not file.is_file() or file.stat().st_size > limits.SOURCE_FILE.value:
        return ""
    text = file.read_text(errors="replace")
    if name.endswith("()") or re.search(rf"(?m)^{name} *(:.*)?= *[\w.]*\b({_APP_MAKERS})\(", text):
        return "wsgi" if re.search(r"\b(Flask|get_wsgi_application)\(", text) else "asgi"
    return ""


def _without_import_error(answer: _Answer, protocol: str) -> _Answer:
    """A web app may need its database or a volume to be imported. Only its routes are lost without them."""
    if not (protocol and len(answer.problems) == 1):
        return answer
    place, problem = answer.problems[0]
    if not problem.startswith("importing it raised") or _BROKEN_CODE.search(problem):
        return answer
    return _Answer(
        protocol=protocol, warnings=[(place, f"its routes are unknown, since in the build {problem}")]
    )


def _unservable(answer: _Answer, source: Path, entry: str) -> PplError:
    fields: dict[str, str] = {}
    for place, text in answer.problems:
        fields[place] = f"{fields[place]}; {text}" if place in fields else text
    detail = "\n".join([*(f"{place}: {text}" for place, text in fields.items()), answer.detail]).strip()
    page = "reference/hints"
    if missing := _MISSING_MODULE.search(detail):
        declared = find_declaration(source, entry.rpartition(":")[0])
        detail += "\n" + package_advice(missing[1], declared.name if declared.file else "requirements.txt")
        page = "troubleshooting/builds"
    message = f"{entry} cannot be served."
    return PplError("build_failed", message, detail=detail, suggestion=f"ppl docs get {page}", fields=fields)


def _ask(
    source: Path,
    environment: Path,
    entry: str,
    node: NodeState,
    variables: Mapping[str, str],
    takes_batches: bool,
    volumes: Mapping[str, str],
    extent: Literal["outline", "whole"],
    progress: Progress,
) -> _Answer:
    path = entry.rpartition(":")[0]
    if (source / path).is_file() and (fault := encoding_fault((source / path).read_bytes())):
        return _Answer(problems=[(path, fault)])
    with node.temporary() as scratch:
        # Links, because the folder that holds these packages also holds the server's own dependencies.
        (library := scratch / "lib").mkdir()
        for package in _PACKAGES:
            (library / package.name).symlink_to(package)
        (work := scratch / "work").mkdir()
        source, folders = with_stand_ins(source, volumes, scratch / "project", work)
        file = work / "answer.json"
        takes = "batches" if takes_batches else "calls"
        command = sandbox.confined(
            [environment / "bin/python", "-B", "-c", _DESCRIBE, source, entry, file, extent, takes],
            read=[*_PACKAGES, library, source, *environments.readable(environment)],
            write=[work],
            hidden=[node.root],
            network=node.network(),
        )
        own = sandbox.environment(scratch=work, cache=work) | environments.variables(environment, source)
        own |= {"PYTHONPATH": str(library), "PYTHONUTF8": "1", "PPL_CACHE_DIR": str(work), **folders}
        # The process that sets up the sandbox is not confined, so it must not get the project's variables.
        (work / "variables.json").write_bytes(msgspec.json.encode(variables))
        ended = run_logged(command, work, own, progress)
        # A link could lead to a file that only the server may read.
        if file.is_file() and not file.is_symlink():
            limits.MANIFEST.check(file.stat().st_size, f"The description of {entry}")
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(file.read_bytes(), type=_Answer)
    problem = f"importing it ended the process, with status {ended.returncode}"
    return _Answer(problems=[(path, problem)], detail=ended.stdout)


def _checked(name: str, parameter: Parameter) -> Parameter:
    type_ = parse_type(parameter.type)
    try:
        if not parameter.required:
            from_json(type_)(parameter.default)
    except ValueMismatch as mismatch:
        raise PplError("build_failed", f"The default of {name} is wrong: {mismatch}.") from None
    return parameter


def hints_key(source: Path, entry: str) -> str | None:
    """Stays the same while the hints cannot have changed, so that an edit of a body needs no second import.

    It covers the project's other files, and the part of the entry's file that reading its hints runs.
    None if this Python cannot compile the file.
    """
    path, _, name = entry.rpartition(":")
    file = source / path
    try:
        if file.stat().st_size > limits.SOURCE_FILE.value:
            return None
        whole = ast.parse(file.read_bytes())
        compile(whole, path, "exec", dont_inherit=True)
        module, skipped = outline(whole, name)
        for function in _never_called(module, name):
            function.body = [
                ast.Expr(ast.Constant(repr((ast.get_docstring(function, False), _yields(function)))))
            ]
        # Warnings name their lines.
        lines = [getattr(node, "lineno", 0) for node in ast.walk(module)]
        own = repr((entry, ast.dump(module), lines, sorted(skipped)))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    others = hash_files(source, (each for each in files_in(source) if each != file))
    return hashlib.sha256((own + others).encode()).hexdigest()


def _never_called(module: ast.Module, name: str) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """The entry or its methods, unless a decorator, a base class or another statement could call them."""
    if any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(module)):
        return []
    found: list[ast.stmt] = []
    for statement in module.body:
        if isinstance(statement, _FUNCTIONS) and statement.name == name:
            found.append(statement)
        elif isinstance(statement, ast.ClassDef) and statement.name == name:
            is_plain = not (statement.decorator_list or statement.bases or statement.keywords)
            found += [each for each in statement.body if is_plain and _is_entry_method(each)]
    return [each for each in found if isinstance(each, _FUNCTIONS) and not each.decorator_list]


def _is_entry_method(statement: ast.stmt) -> bool:
    return isinstance(statement, _FUNCTIONS) and statement.name in ("__init__", "__call__")


def _yields(node: ast.AST) -> bool:
    """Whether the function is a generator. A yield in a function inside it does not count."""
    own = [each for each in ast.iter_child_nodes(node) if not isinstance(each, (*_FUNCTIONS, ast.Lambda))]
    return any(isinstance(each, (ast.Yield, ast.YieldFrom)) or _yields(each) for each in own)
