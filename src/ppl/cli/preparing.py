"""The local steps that turn a command's arguments into its request: reading, packing and uploading."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ppl import limits
from ppl.access.seals import Seal
from ppl.api import proposal
from ppl.cli.handling import Cli
from ppl.cli.reading import as_text, ask_hidden, read_at, read_file, read_line, read_named, read_stdin
from ppl.command.arguments import AnyOperation, steps_of
from ppl.command.data import inline_data, is_inline, read_data
from ppl.command.line import command_line
from ppl.command.parser import Invocation, parse_proposed
from ppl.command.plain import promoted_folder
from ppl.errors import PplError

Fields = dict[str, Any]


class _Step(NamedTuple):
    invocation: Invocation
    cli: Cli
    # Whose upload route takes the content: the command's own, or that of the proposal that holds it.
    carrier: AnyOperation

    @property
    def arguments(self) -> Any:
        return self.invocation.arguments

    def upload(self, path: Path) -> str:
        with self.cli.surface.transfer(f"Uploading {path.absolute().name}") as meter:
            return self.cli.client.upload(self.carrier.name, path, meter=meter)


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


def _folder(path: Path, manifest: str, suggestion: str) -> Path:
    """Checked before packing, so that a wrong working directory is not sent whole."""
    folder = path.parent if path.name == manifest and path.is_file() else path
    if not folder.is_dir():
        raise PplError("not_found", f"There is no folder {path}.", suggestion=suggestion)
    if not (folder / manifest).exists():
        _refuse_misnamed(folder / manifest)
        raise PplError(
            "invalid",
            f"{folder.absolute()} has no {manifest}.",
            suggestion=suggestion,
            fields={manifest: "missing"},
        )
    return folder


def _refuse_misnamed(wanted: Path) -> None:
    spellings = (wanted.name, wanted.name.replace(".yml", ".yaml"), f"{wanted.name}.txt")
    for found in sorted(wanted.parent.iterdir()):
        if found.name.lower() in spellings and found != wanted:
            raise PplError(
                "invalid",
                f"{found} must be named {wanted.name}.",
                suggestion=shlex.join(["mv", str(found), str(wanted)]),
                fields={wanted.name: "missing"},
            )


def _component_folder(path: Path) -> Path:
    return _folder(path, "component.yml", "ppl docs get reference/component-yml")


@_step("component folder")
def _component_package(step: _Step) -> Fields:
    path = Path(step.arguments.dir)
    try:
        folder = _component_folder(path)
    except PplError as error:
        inside = sorted(path.glob("*/component.yml")) if "dir" not in step.invocation.values else []
        if inside:
            error.suggestion = command_line([*step.invocation.words, str(inside[0].parent)])
        raise
    return {"package": step.upload(folder)}


@_step("application folder")
def _application_package(step: _Step) -> Fields:
    folder = _folder(Path(step.arguments.dir), "application.json", "ppl schema application.json")
    return {"package": step.upload(folder)}


@_step("input")
def _input(step: _Step) -> Fields:
    data, path = step.arguments.data, step.arguments.file
    if data is not None and path is not None:
        raise PplError("usage", "Give --data or --file, not both.", fields={"--file": "not with --data"})
    if path is not None:
        if Path(path).is_dir():
            raise PplError("invalid", f"{path} is a folder, and --file takes a file.")
        return {"upload": step.upload(Path(path))}
    if data is None:
        return {}
    if is_inline(data):
        return {"data": inline_data(data, step.invocation.words)}
    if data == "-":
        return {"data": read_data(read_stdin(limits.CALL_BODY, step.cli), "Standard input")}
    return {"data": read_data(read_at(data, "--data", limits.CALL_BODY, step.cli), data[1:])}


@_step("component name")
def _current_component(step: _Step) -> Fields:
    given = promoted_folder(step.invocation.values)
    if given is None:
        return {}
    from ppl.formats.manifest import FILE, parse_manifest

    if not (step.arguments.component or Path(FILE).exists()):
        raise PplError(
            "usage",
            f"Name a component, or run this in a folder with a {FILE}.",
            suggestion="ppl component list",
            fields={"component": "missing"},
        )
    manifest = _component_folder(Path(given)) / FILE
    return {"component": parse_manifest(read_file(manifest, limits.MANIFEST)).name}


@_step("backend file")
def _backend_file(step: _Step) -> Fields:
    from ppl.formats.backend_file import parse_backend_file

    path = Path(step.arguments.file)
    if path.is_dir():
        path /= "backend.yml"
        if not path.exists():
            _refuse_misnamed(path)
            raise PplError(
                "not_found",
                f"{path.parent.absolute()} has no {path.name}.",
                detail="Name the backend file, or a folder that holds one under this name.",
                suggestion="ppl docs get reference/backend-file",
            )
    content = read_named(str(path), limits.MANIFEST, step.cli)
    folders, files, faults = {}, {}, {}
    for name, vertex in parse_backend_file(content, path.name).vertices.items():
        try:
            if vertex.is_folder:
                folders[vertex.component] = _component_folder(path.parent / vertex.component)
        except PplError as error:
            faults[f"vertices.{name}.component"] = error.message
        for text in vertex.local_files:
            files[text] = path.parent / text
            if not files[text].is_file():
                faults[f"vertices.{name}.files"] = f"{text} is not a file. A folder needs `ppl file upload`."
    if faults:
        raise PplError(
            "invalid",
            f"{path.name} names a path that does not hold what it should.",
            detail="Paths are relative to the backend file.",
            suggestion="ppl docs get reference/backend-file",
            fields=faults,
        )
    return {
        "content": content,
        "packages": {text: step.upload(folder) for text, folder in folders.items()},
        "files": {text: step.upload(found) for text, found in files.items()},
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
    return {"operation": inner.operation.name, "request": prepare(inner, step.cli, proposal.CREATE)}
