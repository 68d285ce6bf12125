"""What is left out when a component or application folder is packed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ppl.archive.patterns import Patterns
from ppl.errors import PplError
from ppl.formats.text import decode

# In this order, so that .pplignore can take back what .gitignore leaves out.
_IGNORE_FILES = (".gitignore", ".pplignore")


def never_packed(path: Path) -> bool:
    return (
        path.name in (".git", "__pycache__")
        or path.name.startswith(".env")
        or os.path.exists(os.path.join(path, "pyvenv.cfg"))
    )


@dataclass(frozen=True)
class Rules:
    """The ignore files of a folder and those above it, innermost first, each with its folder's prefix."""

    specs: tuple[tuple[str, Patterns], ...] = ()
    # Given a name and whether it is a folder's, decides where no ignore file does.
    otherwise: Callable[[str, bool], bool] | None = None

    def entering(self, folder: Path, prefix: str) -> "Rules":
        lines = [line for name in _IGNORE_FILES for line in _lines(folder / name, prefix + name)]
        if not lines:
            return self
        return Rules(((prefix, Patterns(lines)), *self.specs), self.otherwise)

    def exclude(self, name: str, *, is_folder: bool) -> bool:
        for prefix, spec in self.specs:
            verdict = spec.excludes(name.removeprefix(prefix), is_folder=is_folder)
            if verdict is not None:
                return verdict
        return self.otherwise is not None and self.otherwise(name, is_folder)

    def leaves_out(self, root: Path, name: str) -> str:
        """`name`, or the folder above it, that packing `root` would skip. Empty if it would be packed."""
        rules, prefix = self, ""
        for part in name.split("/"):
            rules, path = rules.entering(root / prefix, prefix), root / prefix / part
            if never_packed(path) or rules.exclude(prefix + part, is_folder=path.is_dir()):
                return prefix + part
            prefix += f"{part}/"
        return ""


def _lines(path: Path, name: str) -> list[str]:
    if not path.is_file():
        return []
    try:
        return decode(path.read_bytes(), "strict").replace("\r\n", "\n").split("\n")
    except UnicodeError as error:
        raise PplError(
            "invalid", f"{name} is not UTF-8 text.", detail=str(error), suggestion=f"Save {name} as UTF-8."
        ) from None
