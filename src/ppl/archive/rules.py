"""What is left out when a folder is packed."""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ppl.archive.credentials import holds_credentials
from ppl.archive.patterns import Patterns
from ppl.errors import PplError
from ppl.formats.text import decode

# The patterns of a folder and of those above it, innermost first, each with its folder's prefix.
_Layers = tuple[tuple[str, Patterns], ...]
# A line such as !data/** is written for other files than credentials.
_WHOLE_FOLDER = re.compile(r"!(.*/)?\*+ *")
# To git, a lone CR is part of a name, as in the pattern for macOS's file "Icon\r".
_LINE_ENDS = {".gitignore": r"\r?\n", ".pplignore": r"\r\n?|\n"}
# Hidden files are tools' caches, editors' settings and credentials. A notebook's outputs hold data. An edit
# of backend.yml should not make a new version of every function that it names.
_UNWANTED = (".*", "*.ipynb", "*.pyc", "*.egg-info", "node_modules", "backend.yml")
_WANTED = (".gitignore", ".pplignore", ".python-version")


def never_packed(path: Path) -> bool:
    return (
        path.name in (".git", "__pycache__")
        or path.name.startswith(".env")
        or os.path.exists(os.path.join(path, "pyvenv.cfg"))
    )


def line_that_sends(name: str) -> str:
    """The line of .pplignore for a file or folder that is left out."""
    return "!" + re.sub(r"[\\*?\[]", r"\\\g<0>", name)


@dataclass(frozen=True)
class Rules:
    """The ignore files of a folder and those above it."""

    # Given a name and whether it is a folder's, decides where no ignore file does.
    otherwise: Callable[[str, bool], bool] | None = None
    # Told which files were left out as credentials.
    warn: Callable[[str], None] = warnings.warn
    ignore_files: _Layers = ()
    # Only .pplignore can send credentials, since a line in .gitignore was not written with ppl in mind.
    own_files: _Layers = ()

    def entering(self, folder: Path, prefix: str, *, heeds_git: bool = True) -> "Rules":
        gits = _lines(folder, prefix, ".gitignore") if heeds_git else []
        own = _lines(folder, prefix, ".pplignore")
        if not (gits or own):
            return self
        specific = (line for line in own if not _WHOLE_FOLDER.fullmatch(line))
        return replace(
            self,
            # In this order, so that .pplignore can take back what .gitignore leaves out.
            ignore_files=((prefix, Patterns(gits + own)), *self.ignore_files),
            own_files=((prefix, Patterns(specific)), *self.own_files),
        )

    def ignores(self, name: str, *, is_folder: bool) -> bool | None:
        """What the ignore files say, if anything."""
        return _verdict(self.ignore_files, name, is_folder)

    def exclude(self, name: str, *, is_folder: bool) -> bool:
        if (verdict := self.ignores(name, is_folder=is_folder)) is not None:
            return verdict
        return self.otherwise is not None and self.otherwise(name, is_folder)

    def withholds(self, root: Path, name: str) -> bool:
        """Whether it is a file that holds credentials, and that .pplignore does not send."""
        is_sent = _verdict(self.own_files, name, is_folder=False) is False
        return not is_sent and (root / name).is_file() and holds_credentials(root, name)

    def leaves_out(self, root: Path, name: str) -> str:
        """`name`, or the folder above it, that packing `root` would skip. Empty if it would be packed."""
        rules, prefix = self, ""
        for part in name.split("/"):
            rules, path = rules.entering(root / prefix, prefix), root / prefix / part
            if never_packed(path) or rules.exclude(prefix + part, is_folder=path.is_dir()):
                return prefix + part
            prefix += f"{part}/"
        return name if rules.withholds(root, name) else ""


def _verdict(layers: _Layers, name: str, is_folder: bool) -> bool | None:
    verdicts = (each.excludes(name.removeprefix(prefix), is_folder=is_folder) for prefix, each in layers)
    return next((verdict for verdict in verdicts if verdict is not None), None)


def _lines(folder: Path, prefix: str, file: str) -> list[str]:
    path, name = folder / file, prefix + file
    if not path.is_file():
        return []
    try:
        return re.split(_LINE_ENDS[file], decode(path.read_bytes(), "strict"))
    except UnicodeError as error:
        raise PplError(
            "invalid", f"{name} is not UTF-8 text.", detail=str(error), suggestion=f"Save {name} as UTF-8."
        ) from None


def project_rules(folder: Path, repository: Path | None, entry_file: str, state: Path) -> Rules:
    """For an ordinary project, which holds much that its functions do not need. `state` is PPL_HOME.

    They decide wherever the project's own ignore files say nothing.
    """
    outer, lead = Rules(), ""
    for part in folder.relative_to(repository).parts if repository else ():
        outer = outer.entering(Path(repository or "", lead), lead)
        lead += f"{part}/"
    if repository and Rules().leaves_out(repository, lead + entry_file):
        # The repository ignores the project itself, so its rules were not written for these files.
        outer = Rules()

    def is_unwanted(name: str, is_folder: bool) -> bool:
        path = folder / name
        if path.name in _WANTED:
            return False
        if is_folder and (path == state or (path / "conda-meta").is_dir()):
            return True
        is_listed = any(fnmatchcase(path.name, pattern) for pattern in _UNWANTED)
        return is_listed or outer.exclude(lead + name, is_folder=is_folder)

    return Rules(otherwise=is_unwanted)
