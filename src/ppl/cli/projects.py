"""Finds the project around a PATH.py:NAME on this machine, and says what is left out when it is packed."""

import ast
import contextlib
import os
import re
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ppl import limits
from ppl.archive.ignoring import Rules, line_that_sends, never_packed
from ppl.archive.project_rules import project_rules
from ppl.cli.marks import inherit
from ppl.errors import PplError
from ppl.formats.entry import MANUAL_PAGE, PROJECT_FILES, SETTINGS_FILE, Entry, split_entry
from ppl.formats.text import decode

_MANUAL = f"ppl docs get {MANUAL_PAGE}"
_MISSING_FILE = re.compile(r"No such file or directory: '([^'\n]{1,255})'")


@dataclass(frozen=True)
class Project:
    folder: Path
    # Its path is from `folder`.
    entry: Entry
    # PPL_HOME, which holds logins and secrets, and may lie inside the project.
    state: Path

    @cached_property
    def rules(self) -> Rules:
        return project_rules(self.folder, _repository(self.folder), self.entry.path, self.state)

    def explain(self, error: PplError) -> None:
        """Add to a failure what only this machine knows: the files that the server was not sent."""
        notes = [
            f"{name} is in the project, but is left out of it. {self._how_to_send(part)}"
            for name in self._local_files(error)
            if (part := self.rules.leaves_out(self.folder, name))
        ]
        unbounded = project_folder(self.folder / self.entry.path, may_go_above=True)
        if unbounded != self.folder and (error.code == "build_failed" or "workspace" in error.detail):
            notes.append(f"The project in {unbounded} was not used. To use it, run the command there.")
        error.detail = "\n".join(filter(None, [error.detail, *notes]))

    def _how_to_send(self, name: str) -> str:
        if never_packed(self.folder / name):
            return f"{name} is never sent."
        return f"To send it, add {line_that_sends(name)} to .pplignore."

    def _local_files(self, error: PplError) -> list[str]:
        """The project's files that the code failed to open, by a relative path or one in its own copy."""
        paths = _MISSING_FILE.findall("\n".join([error.message, error.detail]))
        names = (re.sub(r"^/.*?/(sources/[0-9a-f]{64}|source)/", "", path) for path in paths)
        inside = (os.path.normpath(name) for name in names if not name.startswith(("/", "..")))
        return [name for name in dict.fromkeys(inside) if os.path.exists(self.folder / name)]


def find_project(entry: Entry, state: Path) -> Project:
    """`entry` is as it was typed. Checked before packing, so that a wrong folder is not sent whole."""
    typed = Path(entry.path)
    if not os.path.isfile(typed):
        raise _no_file(typed)
    file = typed.parent.resolve() / typed.name
    folder = project_folder(file)
    if folder in (Path.home().resolve(), Path(folder.anchor)):
        raise PplError(
            "invalid",
            f"The project of {typed} would be all of {folder}, which is too much to send.",
            detail="A project is sent whole, with every file that its ignore files do not name.",
            suggestion=f"Move {typed.name} and what it needs to a folder of their own.",
        )
    project = Project(folder, Entry(file.relative_to(folder).as_posix(), entry.name), state.resolve())
    if part := project.rules.leaves_out(folder, project.entry.path):
        raise PplError(
            "invalid",
            f"{typed} would be left out of its project, {folder}.",
            detail="It holds a private key." * project.rules.withholds(folder, part),
            suggestion=f"Add the line {line_that_sends(part)} to {folder / '.pplignore'}.",
            fields={project.entry.path: "ignored"},
        )
    return project


def project_folder(file: Path, *, may_go_above: bool = False) -> Path:
    """The nearest folder that declares dependencies, and else the file's own.

    `may_go_above` lets the search pass the working directory.
    """
    too_high = () if may_go_above else Path.cwd().resolve().parents
    allowed = [folder for folder in _within_repository(file.parent) if folder not in too_high]
    folder = next(filter(_is_project, allowed), file.parent)
    # A member of a uv workspace needs its siblings and their shared lock.
    roots = (root for root in allowed if root in folder.parents and _has_member(root, folder))
    return next(roots, folder)


def set_up_copy(folder: Path, entry: str, marks: list[str]) -> None:
    """Have a pulled project taken for the one that it came from, and not for a part of one around it."""
    folder = folder.resolve()
    inherit(folder, marks)
    if project_folder(folder / entry.rpartition(":")[0]) in folder.parents:
        (folder / "requirements.txt").touch()


def meant_entry(text: str, base: Path = Path()) -> str | None:
    """The PATH.py:NAME that app.py, app:predict or app.py::predict was probably meant to be."""
    module, colon, name = text.partition(":")
    path = module.replace(".", "/") + ".py" if colon and not module.endswith(".py") else module
    if split_entry(text) or not (path.endswith(".py") and os.path.isfile(base / path)):
        return None
    name = name.strip(":() ")
    return f"{path}:{name if name.isidentifier() else _last_definition(base / path)}"


def _last_definition(file: Path) -> str:
    """Helpers usually come first in a file, and what uses them last."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        if file.stat().st_size <= limits.SOURCE_FILE.value:
            for node in reversed(ast.parse(file.read_bytes()).body):
                if isinstance(node, kinds) and not node.name.startswith("_") and node.name != "main":
                    return node.name
    return "NAME"


def _no_file(path: Path) -> PplError:
    from ppl.formats.document import nearest

    beside = sorted(each.name for each in path.parent.glob("*.py")) if os.path.isdir(path.parent) else []
    detail = f"Of the Python files in its folder, {nearest(path.name, beside[:30])}" if beside else ""
    return PplError("not_found", f"There is no file {path}.", detail=detail, suggestion=_MANUAL)


def _is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PROJECT_FILES)


def _repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def _within_repository(folder: Path) -> list[Path]:
    """`folder` and those above it, up to its repository's root if it is in one."""
    top = _repository(folder) or Path(folder.anchor)
    return [each for each in (folder, *folder.parents) if each.is_relative_to(top)]


def _has_member(root: Path, folder: Path) -> bool:
    # A faulty file is no workspace. It is reported if it turns out to be the project's own.
    with contextlib.suppress(
        OSError, ValueError, LookupError, TypeError, AttributeError, NotImplementedError
    ):
        workspace = tomllib.loads(decode((root / SETTINGS_FILE).read_bytes()))["tool"]["uv"]["workspace"]
        members, excluded = (
            {path for pattern in workspace.get(key, []) for path in root.glob(pattern)}
            for key in ("members", "exclude")
        )
        return folder in members - excluded
    return False
