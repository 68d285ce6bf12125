"""Turns a packed folder into everything that a version needs. None of the component's code runs."""

import posixpath
from collections.abc import Callable
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ppl import limits
from ppl.archive import unpack
from ppl.build.declaration import find_declaration
from ppl.build.dependencies import Dependencies, prepare_dependencies
from ppl.build.entry_point import check_entry_point
from ppl.build.folders import read_small
from ppl.build.imports import check_imports
from ppl.build.node import NodeState
from ppl.build.sources import read_modules
from ppl.build.syntax import in_older_syntax
from ppl.errors import PplError
from ppl.formats.cases import parse_cases
from ppl.formats.entry import split_entry
from ppl.formats.manifest import parse_manifest
from ppl.formats.model import Case, Manifest
from ppl.formats.text import decode
from ppl.progress import Progress, silent

# Files that look as if they count, with the name under which they would.
_MISPLACED = {
    "requirements.txt": "src/requirements.txt",
    "tests.yaml": "tests.yml",
    "src/tests.yml": "tests.yml",
}


class Build(Struct, kw_only=True):
    manifest: Manifest
    readme: str
    lock: str
    stateful: bool
    cases: list[Case]
    warnings: list[str]


def build_component(
    archive: Path,
    digest: str,
    node: NodeState,
    progress: Progress = silent,
    previous_lock: str = "",
    *,
    find_lock: Callable[[str], str] = lambda opening: "",
    upgrade: bool = False,
    fixed_lock: str = "",
) -> Build:
    """Check the package and make its source and environment ready on `node`.

    The arguments about locks are those of `prepare_dependencies`.
    """
    with node.temporary() as staging:
        source = staging / "source"
        progress("step", "Checking the component")
        unpack(archive, source, limits.PACKAGE)
        manifest = _manifest(source)
        cases, readme = read_cases(source, manifest), read_readme(source)

        @cache
        def prepared() -> Dependencies:
            return prepare_dependencies(
                source,
                digest,
                node,
                system_packages=manifest.system_packages,
                previous_lock=previous_lock,
                find_lock=find_lock,
                upgrade=upgrade,
                fixed_lock=fixed_lock,
                progress=progress,
            )

        def translate(file: Path) -> bytes | None:
            has_own_python = find_declaration(source).python_version_file
            return in_older_syntax(file, prepared().environment) if has_own_python else None

        # The code is checked first, since that is quick.
        modules = read_modules(source, translate)
        stateful = check_entry_point(modules, manifest)
        warnings = manifest.warnings + [
            f"{found} is not read; move it to {meant}."
            for found, meant in _MISPLACED.items()
            if (source / found).exists() and not (source / meant).exists()
        ]
        if stateful and manifest.batch:
            raise PplError(
                "invalid",
                "A component with state cannot take batches, since each call starts from the last.",
                suggestion="Remove worker.batch from component.yml, or initial_state from run().",
                fields={"worker.batch": "not for a component with state"},
            )
        if stateful and manifest.concurrency > 1:
            warnings.append(
                "worker.concurrency changes nothing: a component with state takes one call at a time."
            )
        dependencies = prepared()
        lock, warnings = dependencies.lock, warnings + dependencies.warnings
        check_imports(modules, source, dependencies.environment, node)
        node.source(digest, unpacked=source)
    return Build(
        manifest=manifest, readme=readme, lock=lock, stateful=stateful, cases=cases, warnings=warnings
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


def read_readme(source: Path) -> str:
    readme = decode(read_small(source / "README.md") or read_small(source / "readme.md"))
    # A database cannot hold the NUL character in text.
    return readme.replace("\r\n", "\n").replace("\0", "\ufffd")


def _manifest(source: Path) -> Manifest:
    if not (source / "component.yml").is_file():
        is_misnamed = (source / "component.yaml").exists()
        raise PplError(
            "invalid",
            "The folder has no component.yml.",
            suggestion="mv component.yaml component.yml"
            if is_misnamed
            else "ppl docs get reference/component-yml",
            fields={"component.yml": "missing, or left out by an ignore file"},
        )
    return parse_manifest(read_small(source / "component.yml"))
