"""Turns a packed folder into everything that a version needs. None of the component's code runs."""

import posixpath
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ppl import limits
from ppl.archive import unpack
from ppl.build.declaration import find_declaration
from ppl.build.dependencies import prepare_dependencies
from ppl.build.folders import read_small
from ppl.build.interpreters import OWN_PYTHON
from ppl.build.node import NodeState
from ppl.build.syntax import check_syntax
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
    stateful: bool = False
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
        manifest = parse_manifest(read_small(source / "component.yml"))
        cases, readme = read_cases(source, manifest), read_readme(source)
        _require_main(source)
        has_own_python = find_declaration(source).python_version_file
        if not has_own_python:
            # Before the dependencies, since it is quick.
            check_syntax(source, OWN_PYTHON.path)
        dependencies = prepare_dependencies(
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


def _require_main(source: Path) -> None:
    if not (source / "src/main.py").is_file():
        raise PplError(
            "build_failed",
            "The component has no src/main.py.",
            detail="Its main.py must be inside src/." if (source / "main.py").exists() else "",
            suggestion="ppl docs get reference/component-yml",
            fields={"src/main.py": "missing, or left out by an ignore file"},
        )
