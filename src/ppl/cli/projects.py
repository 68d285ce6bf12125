"""The project around a PATH.py:NAME on this machine: its folder, its marks, and its state in git."""

import ast
import contextlib
import ctypes
import hashlib
import os
import platform
import re
import struct
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ppl import limits
from ppl.api.component import MARK_PATTERN, MOST_MARKS, Git
from ppl.archive.rules import Rules, line_that_sends, never_packed, project_rules
from ppl.errors import PplError
from ppl.formats.entry import MANUAL_PAGE, PROJECT_FILES, SETTINGS_FILE, Entry, split_entry
from ppl.formats.text import decode

_MANUAL = f"ppl docs get {MANUAL_PAGE}"
_MISSING_FILE = re.compile(r"No such file or directory: '([^'\n]{1,255})'")
# In a pulled copy, with the marks of the project that it came from. It is hidden, and so is not sent.
_PULLED_FILE = ".ppl-project"
# From <linux/stat.h> and <fcntl.h>.
_STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET, _AT_FDCWD = 0x800, 256, 80, -100
_GIT_SECONDS = 10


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
    project = Project(folder, entry._replace(path=file.relative_to(folder).as_posix()), state.resolve())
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
    heading = "# Tells ppl that this folder is a copy of a published project."
    lines = [heading, *dict.fromkeys([*_inherited(folder), *marks]), ""]
    (folder / _PULLED_FILE).write_text("\n".join(lines), encoding="utf-8")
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
    """Helpers usually come first in a file, and what uses them last. A web app goes before its routes."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        if file.stat().st_size <= limits.SOURCE_FILE.value:
            if app := re.search(rb"(?m)^(?:(app|application) *=|def create_app\()", file.read_bytes()):
                return app[1].decode() if app[1] else "create_app()"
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


def marks_of(project: Path, file: Path) -> list[str]:
    """KIND:HASH values by which the server tells this project from another with a function of the same name.

    `services/components/origins.py` compares them.
    """
    # The file's own folder counts too, since the working directory can make that the project.
    facts = (each for folder in dict.fromkeys([project, file.parent]) for each in _facts(folder))
    own = [f"{kind}:{hashlib.sha256(os.fsencode(fact)).hexdigest()[:20]}" for kind, fact in facts]
    return list(dict.fromkeys([*own, *_inherited(project)]))[:MOST_MARKS]


def _inherited(folder: Path) -> list[str]:
    file = folder / _PULLED_FILE
    words = decode(file.read_bytes()).split() if file.is_file() else []
    return [word for word in words if re.match(MARK_PATTERN, word)]


def _facts(folder: Path) -> Iterator[tuple[str, str]]:
    yield "path", f"{platform.node()} {folder}"
    # A folder keeps its inode when it is moved. The time tells it from a later one with the same number.
    if created := _creation_time(folder):
        yield "inode", f"{folder.stat().st_ino} {created}"
    if (inside := _git_line(folder, "rev-parse", "--show-prefix")) is None:
        return
    if first_commit := _git_line(folder, "rev-list", "--first-parent", "--max-parents=0", "HEAD", "--"):
        yield "history", f"{first_commit} {inside}"
    remote = (_git_line(folder, "ls-remote", "--get-url") or "").removeprefix("file://")
    if os.path.isabs(remote):
        yield "path", f"{platform.node()} {Path(remote.removesuffix('/.git'), inside).resolve()}"
    elif remote:
        yield "remote", f"{_repository_name(remote)} {inside}"


def _repository_name(url: str) -> str:
    """HOST/PATH, the same over HTTPS and SSH, and with no login."""
    address = re.sub(r"^(\w[\w+]*://)?([^/]*@)?([^/:]*)(:\d+/|[:/]+)", r"\3/", url.lower())
    return address.rstrip("/").removesuffix(".git")


def _creation_time(path: Path) -> int:
    """Zero where the system keeps none. On Linux, Python does not offer it."""
    if sys.platform != "linux":
        return int(getattr(path.stat(), "st_birthtime", 0) * 1e6)
    status, statx = ctypes.create_string_buffer(_STATX_SIZE), getattr(ctypes.CDLL(None), "statx", None)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds)


def git_state(folder: Path) -> Git | None:
    """None outside a repository, before its first commit, or where git cannot be run."""
    try:
        status = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--", ".")
        # An ignored folder has no changes to report, and yet is in no commit.
        is_tracked = bool(_git(folder, "ls-files", "--", "."))
    except (OSError, subprocess.SubprocessError):
        return None
    commit = re.search(rb"^# branch.oid ([0-9a-f]+)$", status, re.MULTILINE)
    has_changes = any(not line.startswith(b"#") for line in status.splitlines())
    return Git(commit=commit[1].decode(), clean=is_tracked and not has_changes) if commit else None


def _git_line(folder: Path, *words: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return os.fsdecode(_git(folder, *words)).removesuffix("\n")
    return None


def _git(folder: Path, *words: str) -> bytes:
    # It writes nothing to the repository, and starts no file watcher that the repository names.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
    return subprocess.check_output(
        command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_GIT_SECONDS
    )
