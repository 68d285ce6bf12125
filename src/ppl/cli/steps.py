"""The local steps that complete a request: each reads, packs or uploads something that the command names."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ppl import limits
from ppl.access.seals import Seal
from ppl.api import proposal
from ppl.cli.context import Cli
from ppl.cli.readers import as_text, ask_hidden, read_at, read_file, read_line, read_named, read_stdin
from ppl.cli.sources import Source, as_utf8, find_source, folder_with, refuse_misnamed
from ppl.command.arguments import AnyOperation, inline_data, is_inline, read_data, steps_of
from ppl.command.line import before_dashes, command_line, without
from ppl.command.parser import Invocation, parse_proposed
from ppl.command.plain import promoted_folder
from ppl.errors import Code, PplError
from ppl.formats.entry import SETTINGS_FILE, split_entry

if TYPE_CHECKING:
    from ppl.archive.rules import Rules
    from ppl.formats.model import BackendFile

Fields = dict[str, Any]


class _Step(NamedTuple):
    invocation: Invocation
    cli: Cli
    # Whose upload route takes the content: the command's own, or that of the proposal that holds it.
    carrier: AnyOperation

    @property
    def arguments(self) -> Any:
        return self.invocation.arguments

    def upload(self, path: Path, rules: "Rules | None" = None) -> str:
        if path.is_dir():
            from ppl.archive.rules import Rules

            rules = dataclasses.replace(rules or Rules(), warn=self.cli.warnings.append)
        with self.cli.surface.transfer(f"Uploading {path.absolute().name}") as meter:
            return self.cli.client.upload(self.carrier.name, path, meter=meter, rules=rules)


_Fill = Callable[[_Step], Fields]
STEPS: dict[str, _Fill] = {}


def _step(name: str) -> Callable[[_Fill], _Fill]:
    """Register the function for every request with a field that is marked `step=name`."""
    return lambda fill: STEPS.setdefault(name, fill)


def prepare(invocation: Invocation, cli: Cli, carrier: AnyOperation | None = None) -> Fields:
    request = invocation.request
    step = _Step(invocation, cli, carrier or invocation.operation)
    for name in steps_of(invocation.operation):
        request |= STEPS[name](step)
    return request


@_step("component source")
def _component_package(step: _Step) -> Fields:
    values = step.invocation.values
    text = values.get("dir", values.get("function", "."))
    try:
        source = find_source(text, step.cli)
    except PplError as error:
        if corrected := _corrected(text, step.invocation):
            error.suggestion = command_line(corrected)
        raise
    request: Fields = {"package": step.upload(source.folder, source.rules), "entry": source.entry}
    # Only a request that publishes keeps a record of where the source came from.
    if "git" in step.invocation.operation.request.__struct_fields__:
        request |= {"project": source.project, "marks": source.marks, "git": source.git}
    return {key: value for key, value in request.items() if value}


def _corrected(text: str, invocation: Invocation) -> list[str] | None:
    """The command that was probably meant, where `text` names no component."""
    from ppl.cli.projects import meant_entry

    words = list(invocation.words)
    if meant := meant_entry(text):
        return [meant if word == text else word for word in words]
    if "function" in invocation.values:
        # A bare name is probably a backend's.
        is_a_name = not (os.path.exists(text) or {".", "/", ":"} & set(text))
        verb = words.index("deploy")
        return [*words[:verb], "backend", *words[verb:]] if is_a_name else None
    inside = sorted(Path().glob("*/component.yml")) if "dir" not in invocation.values else []
    return [*words, str(inside[0].parent)] if inside else None


@_step("bound files")
def _bound_files(step: _Step) -> Fields:
    from ppl.formats.model import is_local_file

    paths = {text for pair in step.arguments.bind if is_local_file(text := pair.partition("=")[2])}
    for text in paths:
        if not Path(text).is_file():
            raise PplError("invalid", _not_a_file(text), fields={"--bind": "not a file"})
    return {"files": {text: step.upload(Path(text)) for text in paths}} if paths else {}


def _not_a_file(text: str) -> str:
    return f"{text} is not a file. A folder needs `ppl file upload`."


@_step("application folder")
def _application_package(step: _Step) -> Fields:
    folder = folder_with(Path(step.arguments.dir), "application.json", "ppl schema application.json")
    return {"package": step.upload(folder)}


@_step("input")
def _input(step: _Step) -> Fields:
    data, path = step.arguments.data, step.arguments.file
    if data is not None and path is not None:
        raise PplError("usage", "Give --data or --file, not both.", fields={"--file": "not with --data"})
    if path is not None:
        if Path(path).is_dir():
            raise PplError("invalid", f"{path} is a folder, and --file takes a file.")
        return {"upload": step.upload(Path(path)), "filename": as_utf8(Path(path).name)}
    return {} if data is None else {"data": read_input(data, step.invocation, step.cli)}


def read_input(data: str, invocation: Invocation, cli: Cli) -> msgspec.Raw:
    """The JSON that `--data` gives or names."""
    if is_inline(data):
        return inline_data(data, invocation.words)
    if data == "-":
        return read_data(read_stdin(limits.CALL_BODY, cli), "Standard input")
    return read_data(read_at(data, "--data", limits.CALL_BODY, cli), data[1:])


@_step("component name")
def _current_component(step: _Step) -> Fields:
    given = promoted_folder(step.invocation.values)
    if given is None:
        return {}
    from ppl.formats.function_settings import parse_function_settings
    from ppl.formats.manifest import FILE, parse_manifest

    if not (step.arguments.component or Path(FILE).exists()):
        raise PplError(
            "usage",
            f"Name a component, or run this in a folder with a {FILE}.",
            suggestion="ppl component list",
            fields={"component": "missing"},
        )
    source = find_source(given, step.cli)
    entry = split_entry(source.entry)
    if entry is None:
        return {"component": parse_manifest(read_file(source.folder / FILE, limits.MANIFEST)).name}
    file = entry.nearest(SETTINGS_FILE, lambda name: (source.folder / name).is_file())
    content = read_file(source.folder / file, limits.MANIFEST) if file else b""
    name = parse_function_settings(content, entry, file or SETTINGS_FILE).name
    return {"component": name, "project": source.project, "marks": source.marks}


@_step("backend file")
def _backend_file(step: _Step) -> Fields:
    from ppl.formats.backend_file import parse_backend_file

    path = Path(step.arguments.file)
    if path.is_dir():
        path /= "backend.yml"
        if not path.exists():
            refuse_misnamed(path)
            raise PplError(
                "not_found",
                f"{path.parent.absolute()} has no {path.name}.",
                detail="Name the backend file, or a folder that holds one under this name.",
                suggestion="ppl docs get reference/backend-file",
            )
    content = read_named(str(path), limits.MANIFEST, step.cli)
    file = parse_backend_file(content, path.name)
    sources, files, faults = {}, {}, {}
    for name, vertex in file.vertices.items():
        try:
            if vertex.is_folder:
                sources[vertex.component] = find_source(vertex.component, step.cli, path.parent)
        except PplError as error:
            faults[f"vertices.{name}.component"] = error.message
        for text in vertex.local_files:
            files[text] = path.parent / text
            if not files[text].is_file():
                faults[f"vertices.{name}.files"] = _not_a_file(text)
    if file.tests and not (path.parent / file.tests).is_file():
        faults["tests"] = f"{file.tests} is not a file."
    if faults:
        raise PplError(
            "invalid",
            f"{path.name} names a path that does not hold what it should.",
            detail="Paths are relative to the backend file.",
            suggestion="ppl docs get reference/backend-file",
            fields=faults,
        )
    # Functions of one project share its upload.
    distinct = {(each.folder, bool(each.entry)): each for each in sources.values()}
    uploads = {key: step.upload(each.folder, each.rules) for key, each in distinct.items()}
    optional: Fields = {"entries": {text: each.entry for text, each in sources.items() if each.entry}}
    if "git" in step.invocation.operation.request.__struct_fields__:
        optional["projects"] = {text: each.project for text, each in sources.items() if each.project}
        optional["marks"] = {text: each.marks for text, each in sources.items() if each.entry}
        optional["git"] = {text: state for text, each in sources.items() if (state := each.git)}
    optional["tests"] = _backend_cases(step, path.parent, file, list(sources.values()))
    return {key: value for key, value in optional.items() if value} | {
        "content": content,
        "packages": {text: uploads[each.folder, bool(each.entry)] for text, each in sources.items()},
        "files": {text: step.upload(found) for text, found in files.items()},
    }


def _backend_cases(step: _Step, folder: Path, file: "BackendFile", sources: list[Source]) -> Fields | None:
    from ppl.cli.backend_cases import NOT_THE_BACKENDS, belong_to_a_component, files_named
    from ppl.formats import cases

    if not (path := folder / (file.tests or cases.FILE)).is_file():
        return None
    content, name = read_file(path, limits.MANIFEST), as_utf8(path.name)
    listed = cases.listed_in(content, name, file.name)
    readers = [(each.folder, each.entry) for each in sources]
    if not (file.tests or listed.is_written):
        return None
    if not file.tests and belong_to_a_component(path, listed.key == file.name, file, readers):
        if step.invocation.operation.name == "backend test":
            step.cli.warnings.append(NOT_THE_BACKENDS.format(name=file.name))
        return None
    named = set(files_named(listed.value, path.parent))
    return {
        "name": name,
        "content": content,
        "files": {each: step.upload(path.parent / each) for each in named},
    }


@_step("readme")
def _readme(step: _Step) -> Fields:
    readme = step.arguments.readme or ""
    if not readme.startswith("@"):
        return {}
    return {"readme": as_text(read_at(readme, "--readme", limits.MANIFEST, step.cli), readme[1:])}


@_step("stored file")
def _stored_file(step: _Step) -> Fields:
    path = Path(step.arguments.path)
    filename = path.resolve().name if path.name in ("", "..") else path.name
    return {
        "upload": step.upload(path),
        "name": step.arguments.name or filename,
        "filename": filename,
        "is_folder": path.is_dir(),
    }


@_step("eval files")
def _eval_files(step: _Step) -> Fields:
    request: Fields = {}
    if step.arguments.scorer is not None:
        source = find_source(step.arguments.scorer, step.cli)
        request |= {"package": step.upload(source.folder, source.rules), "entry": source.entry}
    if step.arguments.data is not None:
        if not (path := Path(step.arguments.data).expanduser()).is_file():
            code: Code = "invalid" if path.exists() else "not_found"
            raise PplError(
                code, f"--data takes a file of cases, and {path} is none.", fields={"--data": "not a file"}
            )
        request |= {"upload": step.upload(path), "filename": as_utf8(path.name)}
    return request


@_step("backup")
def _backup(step: _Step) -> Fields:
    return {"upload": step.upload(Path(step.arguments.file))}


@_step("secret")
def _secret_value(step: _Step) -> Fields:
    if step.cli.may_ask:
        return {"value": ask_hidden("secret value")}
    value = as_text(read_stdin(limits.MANIFEST, step.cli), "The secret").removesuffix("\n")
    if not value:
        raise PplError(
            "usage",
            "Standard input holds no value for the secret.",
            suggestion=f'printf %s "$VALUE" | {command_line(step.invocation.words)}',
        )
    return {"value": value}


@_step("password")
def _password(step: _Step) -> Fields:
    if step.invocation.values.get("service"):
        return {}
    if step.arguments.password_stdin:
        return {"password": read_line("password")}
    if not step.cli.may_ask:
        raise PplError(
            "usage",
            "There is no terminal to ask for the password on.",
            suggestion=command_line([*step.invocation.words, "--password-stdin"]),
        )
    return {"password": ask_hidden("new password", twice=True)}


@_step("proposed command")
def _proposed(step: _Step) -> Fields:
    inner = parse_proposed(step.arguments.command, step.cli.profile)
    if not inner.operation.proposable:
        line = command_line(inner.words)
        suggestions = {Seal.NEVER: line, Seal.BY_EFFECT: f"Where it is sealed, ask a person to run: {line}"}
        raise PplError(
            "usage",
            f"{inner.operation.command} cannot be proposed.",
            suggestion=suggestions.get(inner.operation.seal, "Ask a person to do this."),
            fields={"command": "cannot be proposed"},
        )
    if "data" in inner.values and "eval files" not in steps_of(inner.operation):
        raise PplError(
            "usage",
            "A proposal makes no call, so it takes no --data.",
            suggestion=command_line(
                [*before_dashes(step.invocation.words), "--", *without(inner.words, valued=["--data"])]
            ),
            fields={"--data": "not in a proposal"},
        )
    return {"operation": inner.operation.name, "request": prepare(inner, step.cli, proposal.CREATE)}
