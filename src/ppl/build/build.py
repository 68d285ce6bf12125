"""Turns an upload into all that a version needs, and makes its source and environment ready on a node."""

import collections
import json
import posixpath
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from ppl import limits
from ppl.archive import members, unpack
from ppl.build.declaration import find_declaration
from ppl.build.dependencies import LockOptions, prepare_dependencies
from ppl.build.folders import read_small
from ppl.build.hints import read_hints
from ppl.build.interpreters import OWN_PYTHON
from ppl.build.node import NodeState
from ppl.build.syntax import check_syntax
from ppl.errors import PplError
from ppl.formats.cases import parse_cases
from ppl.formats.entry import MANUAL_PAGE, SETTINGS_FILE, Entry, split_entry
from ppl.formats.function_settings import FunctionSettings, parse_function_settings
from ppl.formats.manifest import parse_manifest
from ppl.formats.model import Case, Manifest
from ppl.formats.text import decode
from ppl.progress import Progress

# Files that look as if they count, with the name under which they would.
_MISPLACED = {
    "requirements.txt": "src/requirements.txt",
    "tests.yaml": "tests.yml",
    "src/tests.yml": "tests.yml",
}
_NOT_FOR_WEB_APPS = {"batch", "streaming", "input_types", "output_types"}
# Past this, a project probably holds data that its code does not need.
_LARGE = 50 * limits.MB


class Build(Struct, kw_only=True):
    manifest: Manifest
    readme: str
    lock: str
    cases: list[Case]
    warnings: list[str]


def build_folder(
    archive: Path, digest: str, node: NodeState, locks: LockOptions, progress: Progress
) -> Build:
    """For a folder with a component.yml. Its code is compiled, and none of it runs."""
    with node.temporary() as staging:
        source = staging / "source"
        progress("step", "Checking the component")
        unpack(archive, source, limits.PACKAGE)
        manifest = parse_manifest(read_small(source / "component.yml"))
        cases, readme = read_cases(source, manifest), _read_readme(source)
        _require_main(source)
        has_own_python = find_declaration(source).python_version_file
        if not has_own_python:
            # Before the dependencies, since it is quick.
            check_syntax(source, OWN_PYTHON.path)
        dependencies = prepare_dependencies(
            source, digest, node, locks, progress, system_packages=manifest.system_packages
        )
        if has_own_python:
            check_syntax(source, dependencies.environment / "bin/python")
        misplaced = [
            f"{found} is not read; move it to {meant}."
            for found, meant in _MISPLACED.items()
            if (source / found).exists() and not (source / meant).exists()
        ]
        node.source(digest, unpacked=source)
    warnings = manifest.warnings + misplaced + dependencies.warnings
    return Build(manifest=manifest, readme=readme, lock=dependencies.lock, cases=cases, warnings=warnings)


def read_settings(archive: Path, entry: Entry) -> FunctionSettings:
    """Read without unpacking anything."""
    files = {member.name: member for member in members(archive)}
    if entry.path not in files:
        raise PplError(
            "invalid",
            f"The project has no {entry.path}.",
            suggestion=f"ppl docs get {MANUAL_PAGE}",
            fields={"entry": "missing, or left out by an ignore file"},
        )
    file = entry.nearest(SETTINGS_FILE, files.__contains__)
    if file is None:
        return parse_function_settings(b"", entry)
    limits.MANIFEST.check(files[file].size, file)
    return parse_function_settings(files[file].read(archive), entry, file)


def build_function(
    settings: FunctionSettings,
    archive: Path,
    digest: str,
    node: NodeState,
    locks: LockOptions,
    progress: Progress,
    volumes: dict[str, str] | None = None,
) -> Build:
    """For a function in a project. Its file is imported in the sandbox, to read its hints."""
    with node.temporary() as staging:
        unpacked = staging / "source"
        unpack(archive, unpacked, limits.PACKAGE)
        programs = settings.fields.get("system_packages", ())
        dependencies = prepare_dependencies(
            unpacked, digest, node, locks, progress, entry=settings.entry.path, system_packages=programs
        )
        source = node.source(digest, unpacked=unpacked)
    interface = read_hints(
        source,
        dependencies.environment,
        str(settings.entry),
        node,
        progress,
        _variables(settings),
        takes_batches="batch" in settings.fields,
        volumes=volumes,
    )
    if interface.is_web_app and (unfit := settings.fields.keys() & _NOT_FOR_WEB_APPS):
        key = min(unfit).removesuffix("s")
        message = f"{settings.entry} is a web app, so {SETTINGS_FILE} cannot set its {key}."
        raise PplError("invalid", message, suggestion="ppl docs get concepts/web-apps")
    if settings.fields.keys() & {"input_types", "output_types"}:
        # The author has stated a type, so the hints need not agree with it.
        interface.hints_digest = ""
    if "input_types" in settings.fields:
        interface.validates = False
    manifest = settings.manifest(asdict(interface))
    return Build(
        manifest=manifest,
        readme=_read_readme(source),
        lock=dependencies.lock,
        cases=read_cases(source, manifest),
        warnings=manifest.warnings + dependencies.warnings + _size_warnings(archive),
    )


def read_cases(source: Path, manifest: Manifest) -> list[Case]:
    """A function's tests.yml is the nearest at or above its file. Paths in the result are from `source`."""
    entry = split_entry(manifest.entry)
    file = (
        entry.nearest("tests.yml", lambda name: (source / name).is_file()) if entry else ""
    ) or "tests.yml"
    folder = posixpath.dirname(file)
    return [
        replace(case, files={slot: posixpath.join(folder, path) for slot, path in case.files.items()})
        for case in parse_cases(read_small(source / file), manifest, source / folder)
    ]


def _read_readme(source: Path) -> str:
    readme = decode(read_small(source / "README.md") or read_small(source / "readme.md"))
    # A database cannot hold the NUL character in text.
    return readme.replace("\r\n", "\n").replace("\0", "\ufffd")


def _require_main(source: Path) -> None:
    if not (source / "src/main.py").is_file():
        raise PplError(
            "build_failed",
            "The component has no src/main.py.",
            detail="Its main.py must be inside src/." if (source / "main.py").exists() else "",
            suggestion="ppl docs get reference/component-yml",
            fields={"src/main.py": "missing, or left out by an ignore file"},
        )


def _variables(settings: FunctionSettings) -> dict[str, str]:
    """A worker sets the parameters that are named in capitals. Those with no value yet get a stand-in."""
    values = {key: "0" if each.required else each.default for key, each in settings.parameters.items()}
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
        if key.isupper() and value is not None
    }


def _size_warnings(archive: Path) -> list[str]:
    if (size := archive.stat().st_size) < _LARGE:
        return []
    sizes = collections.Counter[str]()
    for member in members(archive):
        sizes[member.name.partition("/")[0]] += member.size
    name, largest = sizes.most_common(1)[0]
    return [
        f"Every version stores the whole project: {size // limits.MB} MB, of which {name} is"
        f" {largest // limits.MB} MB. Name what the code does not need in .pplignore."
    ]
