"""Finds the files in which a project declares what it needs. uv reads most of them."""

import contextlib
import hashlib
import re
import sys
import sysconfig
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ppl import limits
from ppl.build.dependency_tables import Sources, python_specifier, read_sources, requirements_in
from ppl.build.folders import files_in, hash_files, read_text
from ppl.build.interpreters import OWN_PYTHON
from ppl.build.lock import without_login
from ppl.build.lock_files import READERS, read_lock_file
from ppl.errors import PplError
from ppl.formats.entry import PROJECT_FILES
from ppl.formats.text import decode

# The block of inline script metadata, as its specification defines it.
_SCRIPT_BLOCK = re.compile(r"^# /// script$\s(^#(| .*)$\s)+^# ///$", re.MULTILINE)
_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "uv.toml")
_CODE_AND_PROSE = (".py", ".md", ".rst")
_NEVER_READ = ("environment.y*ml", "conda-lock.yml", "pixi.lock", "pylock.*.toml")
_WORD = re.compile(r"[\w.+-]+")


@dataclass(frozen=True)
class Declaration:
    source: Path
    # Where uv runs.
    folder: Path
    # What lists the dependencies, which may be a script or a lock. None if nothing is required.
    file: Path | None = None
    # The script's inline metadata. Only this is fingerprinted, so editing the code moves no lock.
    script_block: str = ""
    requires_python: str = ""
    # The folder is itself a package, which uv would install.
    is_package: bool = False
    # The folder is a uv workspace with no project of its own.
    is_bare_workspace: bool = False
    # The folder has a component.yml. Only its src/requirements.txt is read, and no uv settings.
    is_component: bool = False
    # Those under [project].
    dependencies: list[str] = field(default_factory=list)
    # Poetry's or Pipenv's dependencies, if `file` has them in that form.
    table: dict[str, Any] = field(default_factory=dict)
    # The indexes that Poetry, PDM or Pipenv is given.
    sources: Sources = field(default_factory=Sources)

    @property
    def name(self) -> str:
        return str((self.file or self.folder / "pyproject.toml").relative_to(self.source))

    @property
    def is_requirements_file(self) -> bool:
        return bool(self.file and self.file.suffix == ".txt")

    @property
    def script_toml(self) -> str:
        return _uncommented(self.script_block)

    @property
    def is_only_a_lock(self) -> bool:
        return bool(self.file and self.file.name in READERS)

    @property
    def is_uv_project(self) -> bool:
        """Whether uv can bring a uv.lock of it up to date."""
        return bool(self.script_block) or (self.file == self.folder / "pyproject.toml" and not self.table)

    @cached_property
    def lock_files(self) -> list[Path]:
        """A script has its lock beside it, and a member of a uv workspace at the workspace's root."""
        paths = [Path(f"{self.file}.lock")] if self.script_block else [self.folder / name for name in READERS]
        if own := [path for path in paths if path.is_file() and not self.is_component]:
            return own
        above = nearest(self.folder, self.source, ["uv.lock"])
        return [above] if above and self.is_uv_project and not self.script_block else []

    @property
    def passed_over(self) -> list[str]:
        """The names of files that list dependencies, and that have no say."""
        if self.script_block:
            return []
        patterns = (*_NEVER_READ, *READERS) if self.is_component else _NEVER_READ
        unread = [path for pattern in patterns for path in self.folder.glob(pattern)]
        requirements = self.folder / "requirements.txt"
        if requirements not in self.texts and _unless_blank(requirements):
            unread.append(requirements)
        return sorted(path.name for path in unread)

    def table_as_requirements(self, locked: dict[str, str]) -> list[str]:
        try:
            return [*requirements_in(self.table, locked)]
        except ValueError as error:
            raise _fault(f"A dependency in {self.name} is not valid.", self.name, error) from None

    def has_option(self, *spellings: str) -> bool:
        """Whether a line of a requirements file starts with one of pip's options."""
        option = re.compile(rf"^\s*({'|'.join(spellings)})\b(?!-)", re.MULTILINE)
        return self.is_requirements_file and bool(option.search(self.text))

    @cached_property
    def python_version_file(self) -> Path | None:
        return nearest(self.folder, self.source, [".python-version"])

    @cached_property
    def texts(self) -> dict[Path, str]:
        """The text files that a resolution may read: packaging files, and any file that one of those names.

        Going by names finds `-r base.txt` without parsing anything. A file too many does no harm.
        """
        if not (self.file or self.is_package):
            return {}
        pending = [path for path in self._files if path.name in _PACKAGING_FILES]
        pending += [self.file] if self.file and not (self.script_block or self.is_only_a_lock) else []
        nameable: dict[str, list[Path]] = {}
        for path in self._files:
            if not _is_binary_input(path) and path.suffix not in _CODE_AND_PROSE:
                nameable.setdefault("".join(_WORD.findall(path.name)[-1:]), []).append(path)
        texts = {}
        while pending:
            # A large file still counts towards the fingerprint, but is not searched.
            is_small = (path := pending.pop()).stat().st_size <= limits.MANIFEST.value
            texts[path] = decode(path.read_bytes()) if is_small else ""
            pending += [each for word in _WORD.findall(texts[path]) for each in nameable.pop(word, [])]
        return texts

    @cached_property
    def text(self) -> str:
        """All of those together, to search in."""
        return "\n".join([self.script_block, *self.texts.values()])

    @cached_property
    def flat_indexes(self) -> set[str]:
        """The URLs of those indexes in a pyproject.toml that are a single page of links."""
        urls = set()
        for path, text in self.texts.items():
            with contextlib.suppress(tomllib.TOMLDecodeError):
                document = tomllib.loads(text) if path.name == "pyproject.toml" else {}
                indexes = _table(document, "tool", "uv").get("index")
                tables = map(_table, indexes) if isinstance(indexes, list) else ()
                urls |= {str(each.get("url")) for each in tables if each.get("format") == "flat"}
        return {without_login(url).rstrip("/") for url in urls}

    def fingerprint(self, python: str) -> str:
        """Covers all that a resolution depends on, apart from what the indexes hold."""
        if not (self.file or self.is_package or python):
            return ""
        read = [*self.texts, *filter(_is_binary_input, self._files)] if self.texts or self.file else []
        parts = [
            f"{sys.implementation.cache_tag} {sysconfig.get_platform()} {python}",
            str(self.folder.relative_to(self.source)),
            self.script_block or self.name,
            hash_files(self.source, read),
        ]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]

    @cached_property
    def _files(self) -> list[Path]:
        return files_in(self.source)


def find_declaration(source: Path, entry: str = "") -> Declaration:
    """`entry` is the path of the file that is served, or empty for a folder with a component.yml."""
    if not entry and (source / "component.yml").is_file():
        file = _unless_blank(source / "src/requirements.txt")
        return Declaration(source, source / "src", file, is_component=True)
    start = (source / entry).parent if entry else source
    if entry and (block := _SCRIPT_BLOCK.search(_script_text(source / entry))):
        table = _toml(_uncommented(block[0]), entry)
        return Declaration(source, start, source / entry, block[0], str(table.get("requires-python", "")))
    found = nearest(start, source, PROJECT_FILES)
    return _project(source, found.parent) if found else Declaration(source, start)


def _project(source: Path, folder: Path) -> Declaration:
    pyproject, pipfile = folder / "pyproject.toml", folder / "Pipfile"
    document, pipenv = (
        _toml(read_text(each), str(each.relative_to(source))) for each in (pyproject, pipfile)
    )
    project, uv = _table(document, "project"), _table(document, "tool", "uv")
    poetry = _table(document, "tool", "poetry")
    _check_dependencies(project.get("dependencies"), str(pyproject.relative_to(source)))
    is_bare_workspace = "workspace" in uv and not project
    has_setup = any((folder / name).is_file() for name in ("setup.py", "setup.cfg"))
    file: Path | None = pyproject
    table: dict[str, Any] = {}
    if project.get("dependencies") or is_bare_workspace:
        pass
    elif "dependencies" in str(project.get("dynamic")):
        table = _table(poetry, "dependencies")
    elif _unless_blank(folder / "requirements.txt"):
        file = folder / "requirements.txt"
    elif _table(poetry, "dependencies"):
        table = poetry["dependencies"]
    # For setuptools, uv asks the build backend.
    elif not (has_setup and "build-system" in document and not project):
        table = _table(pipenv, "packages")
        file = pipfile if table else nearest(folder, folder, ["pylock.toml", "Pipfile.lock"])
    try:
        sources = read_sources(poetry, _table(document, "tool", "pdm"), pipenv)
    except ValueError as error:
        name = str((pipfile if pipenv and not poetry else pyproject).relative_to(source))
        raise _fault(f"A source in {name} is not valid.", name, error) from None
    return Declaration(
        source,
        folder,
        file,
        requires_python=_requires_python(document, pipenv, folder),
        is_package=bool(uv.get("package", "build-system" in document and poetry.get("package-mode", True))),
        is_bare_workspace=is_bare_workspace,
        dependencies=project.get("dependencies", []),
        table=table,
        sources=sources,
    )


def _requires_python(pyproject: dict[str, Any], pipfile: dict[str, Any], folder: Path) -> str:
    """All that the project's files ask for, as one specifier."""
    asked = [str(_table(pyproject, "project").get("requires-python", ""))]
    if (folder / "pylock.toml").is_file():
        asked.append(read_lock_file(folder / "pylock.toml").requires_python)
    pipenv = _table(pipfile, "requires")
    for name, constraint in {
        "pyproject.toml": _table(pyproject, "tool", "poetry", "dependencies").get("python", ""),
        "Pipfile": pipenv.get("python_version") or pipenv.get("python_full_version", ""),
    }.items():
        try:
            asked.append(python_specifier(str(constraint), OWN_PYTHON.version))
        except ValueError as error:
            raise _fault(f"The Python version in {name} is not valid.", name, error) from None
    return ",".join(filter(None, asked))


def _check_dependencies(dependencies: Any, name: str) -> None:
    """uv would leave a faulty one to setuptools, whose traceback does not quote it."""
    from packaging.requirements import InvalidRequirement, Requirement

    for each in dependencies if isinstance(dependencies, list) else ():
        try:
            Requirement(str(each))
        except (InvalidRequirement, RecursionError) as error:
            raise _fault(f"A dependency in {name} is not valid.", name, error) from None


def _is_binary_input(path: Path) -> bool:
    """A lock or a package. uv may read it, but it is not searched for the names of other files."""
    return path.name in READERS or path.name.endswith((".py.lock", ".whl", ".tar.gz", ".zip"))


def nearest(start: Path, top: Path, names: Sequence[str]) -> Path | None:
    folders = [folder for folder in (start, *start.parents) if folder.is_relative_to(top)]
    return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)


def _unless_blank(path: Path) -> Path | None:
    return path if any(line.strip()[:1] not in ("", "#") for line in read_text(path).splitlines()) else None


def _script_text(path: Path) -> str:
    if not path.is_file():
        return ""
    limits.SOURCE_FILE.check(path.stat().st_size, path.name)
    return decode(path.read_bytes()).replace("\r\n", "\n")


def _uncommented(script_block: str) -> str:
    return "\n".join(line[2:] for line in script_block.splitlines()[1:-1])


def _toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _fault(f"The TOML in {name} is not valid.", name, error) from None


def _fault(message: str, name: str, error: Exception) -> PplError:
    suggestion = f"Correct {name}, then run the command again."
    return PplError("invalid", message, detail=str(error), suggestion=suggestion, fields={name: str(error)})


def _table(document: Any, *keys: str) -> dict[str, Any]:
    """Empty if it is missing or no table. uv reports the latter."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
