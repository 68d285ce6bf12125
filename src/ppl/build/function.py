"""Turns a packed project into everything that a version of one of its functions needs."""

import collections
import json
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import asdict

from ppl import limits
from ppl.archive import members, unpack
from ppl.build.build import Build, read_cases, read_readme
from ppl.build.dependencies import prepare_dependencies
from ppl.build.hints import read_hints
from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.formats.entry import MANUAL_PAGE, SETTINGS_FILE, Entry
from ppl.formats.function_settings import FunctionSettings, parse_function_settings
from ppl.progress import Progress

# Past this, a project probably holds data that its code does not need.
_LARGE = 50 * limits.MB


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
    progress: Progress,
    *,
    previous_lock: str,
    find_lock: Callable[[str], str],
    upgrade: bool,
    fixed_lock: str,
) -> Build:
    """Makes the source and environment ready on `node`, and imports the function's file in the sandbox."""
    with node.temporary() as staging:
        unpacked = staging / "source"
        unpack(archive, unpacked, limits.PACKAGE)
        dependencies = prepare_dependencies(
            unpacked,
            digest,
            node,
            entry=settings.entry.path,
            system_packages=settings.fields.get("system_packages", ()),
            previous_lock=previous_lock,
            find_lock=find_lock,
            upgrade=upgrade,
            fixed_lock=fixed_lock,
            progress=progress,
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
    )
    if settings.fields.keys() & {"input_types", "output_types"}:
        # The author has stated a type, so the hints need not agree with it.
        interface.hints_digest = ""
    if "input_types" in settings.fields:
        interface.validates = False
    manifest = settings.manifest(asdict(interface))
    return Build(
        manifest=manifest,
        readme=read_readme(source),
        lock=dependencies.lock,
        cases=read_cases(source, manifest),
        warnings=manifest.warnings + dependencies.warnings + _size_warnings(archive),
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
