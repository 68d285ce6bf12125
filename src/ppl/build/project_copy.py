"""The copy of a project in which uv resolves its requirements and builds its local packages."""

import contextlib
import filecmp
import json
import os
import re
import shutil
import tomllib
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from ppl.build.declaration import Declaration
from ppl.build.environment import install_apart
from ppl.build.folders import files_in, hash_folder
from ppl.build.lock import Package, SourcePackage, dependency_error
from ppl.build.uv import Uv
from ppl.errors import PplError

# What pip takes and uv does not, with uv's spelling of it.
_PIP_SPELLINGS = {
    # A backslash may continue a line anywhere.
    r"^([^#\n]*)\\\r?\n": r"\1",
    # wheels\a.whl
    r"\\(?=\S)": "/",
    # my wheels/a.whl
    r"^(?=\w[^@:;#=/\n]*/)": "./",
    # -e git+https://..., which `pip freeze` writes.
    r"^[ \t]*(-e|--editable)[ \t=]*(?=([\w.\[\],-]+ *@ *)?git\+)": "",
}
# The keys of [tool.uv.pip] that say where packages come from, which to choose and how to build them. The rest
# shape the output of the user's own `uv pip compile`, or aim it at another machine.
_PIP_SETTINGS = re.compile(
    r"(no-|extra-)?index(-url|-strategy)?|find-links|allow-insecure-host|torch-backend|no-sources.*"
    r"|resolution|prerelease.*|fork-strategy|exclude-newer.*|dependency-metadata"
    r"|config-settings.*|extra-build-.*|no-build|no-binary|only-binary"
)
# uv looks for settings and workspaces in the folders above a project. This file ends its search.
_BOUNDARY = '[project]\nname = "boundary"\nversion = "0"\n[tool.uv]\n'
_SCRIPT_PROJECT = '[tool.uv.workspace]\n[project]\nname = "inline-script"\nversion = "0"\n'
_RELATIVE_SOURCE = re.compile(r"""\b(path\s*=\s*["'](?!/)|url\s*=\s*["'](?=\.))""")


class ProjectCopy:
    """Builds write beside their sources, so uv is never given the project itself."""

    def __init__(self, declared: Declaration, root: Path) -> None:
        """`root` is an empty folder, whose parent holds nothing else."""
        self.root, self._source = root, declared.source
        # Where uv runs, and what it resolves there.
        self.folder = self.of(declared.folder)
        self.file = declared.file and self.of(declared.file)
        shutil.copytree(declared.source, root, dirs_exist_ok=True)
        (root.parent / "pyproject.toml").write_text(_BOUNDARY, encoding="utf-8")
        for path, text in declared.texts.items():
            if text and path.suffix in (".txt", ".in", ".toml"):
                self.of(path).write_text(_for_uv(path.name, text), encoding="utf-8")
        if self.file and declared.script_block:
            self.file.write_text(declared.script_block + "\n", encoding="utf-8")
            self._add_script_project(declared.script_toml)
        if declared.is_component:
            # A path in src/requirements.txt may start at src, or at the component's folder.
            for each in root.iterdir():
                if not (self.folder / each.name).exists():
                    (self.folder / each.name).symlink_to(each)

    def of(self, path: Path) -> Path:
        """The copy of one of the project's files."""
        return self.root / path.relative_to(self._source)

    def path_meant_by(self, location: str) -> str:
        """The ./path in the project that a path or a file URL in uv's answer means."""
        written = location.replace("/${PROJECT_ROOT}", str(self.folder))
        if written.startswith("file:"):
            written = unquote(urlsplit(written).path if written.startswith("file:/") else written[5:])
        path = Path(os.path.realpath(self.folder / written))
        if not path.is_relative_to(self.root.resolve()):
            raise unlockable(location, "is outside the project")
        relative = path.relative_to(self.root.resolve())
        if not (self._source / relative).exists():
            raise unlockable(location, "is neither in the project nor at an https:// URL")
        return f"./{relative}"

    def lock_folder(self, path: str, uv: Uv) -> Package | SourcePackage:
        """Build a package that is a folder of the project, to learn what its build backend makes of it.

        If the build only copies files, they can be imported where they lie. If it compiles or generates any,
        the package has to be built again whenever its folder changes.
        """
        source = self._source
        installed = install_apart([(self.root / path).as_uri()], self.root, uv, may_build=True)
        try:
            [info] = installed.glob("lib/python*/site-packages/*.dist-info")
            distribution = PathDistribution(info)
            name = canonicalize_name(distribution.name or "", validate=True)
            version = str(Version(distribution.version or ""))
            entry_points = distribution.read_text("entry_points.txt") or ""
        except ValueError as error:
            raise PplError(
                "build_failed", f"{path} does not build into a package.", detail=str(error)
            ) from None
        files = [
            each.relative_to(info.parent) for each in files_in(info.parent) if not each.is_relative_to(info)
        ]
        if root := _copied_from(files, info.parent, source / path):
            return SourcePackage(
                name=name, version=version, root=str(root.relative_to(source)), entry_points=entry_points
            )
        return Package(requirement=path, content=hash_folder(source / path))

    def _add_script_project(self, metadata: str) -> None:
        """`uv pip compile` heeds the sources of a project but not of a script, so the script becomes one.

        It goes one folder down, since the script's own folder may have a pyproject.toml that it depends on.
        """
        self.folder /= ".inline-script"
        self.folder.mkdir(exist_ok=True)
        self.file = self.folder / "pyproject.toml"
        text = _SCRIPT_PROJECT + _RELATIVE_SOURCE.sub(r"\1../", metadata)
        self.file.write_text(_for_uv(self.file.name, text), encoding="utf-8")


def unlockable(requirement: str, problem: str) -> PplError:
    return dependency_error(f"A dependency {problem}, so it cannot be locked.", requirement)


def _for_uv(name: str, text: str) -> str:
    if name.endswith(".toml"):
        return _without_output_settings(name, text)
    for pattern, spelling in _PIP_SPELLINGS.items():
        text = re.sub(pattern, spelling, text, flags=re.MULTILINE)
    return text


def _without_output_settings(name: str, text: str) -> str:
    # Most files have no such table, and uv reports a faulty one.
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = tomllib.loads(text)
        uv = document if name == "uv.toml" else document["tool"]["uv"]
        uv["pip"] = {key: value for key, value in uv["pip"].items() if _PIP_SETTINGS.fullmatch(key)}
        return as_toml(document)
    return text


def as_toml(document: dict[str, Any]) -> str:
    return "\n".join(f"{_as_toml(key)} = {_as_toml(value)}" for key, value in document.items())


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


def _copied_from(files: list[Path], installed: Path, folder: Path) -> Path | None:
    """The folder in which all of `files` lie just as they were installed."""
    if not files:
        return folder
    tail = files[0].parts
    roots = [each.parents[len(tail) - 1] for each in files_in(folder) if each.parts[-len(tail) :] == tail]
    # A leftover build/lib holds the same files, so shallow folders are tried first, and src before others.
    for root in sorted(roots, key=lambda each: (len(each.parts), each.name != "src", each)):
        same, _, _ = filecmp.cmpfiles(root, installed, files, shallow=False)
        if root.is_relative_to(folder) and len(same) == len(files):
            return root
    return None
