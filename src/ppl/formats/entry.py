"""PATH.py:NAME, which names a function or a class wherever a component's folder can stand."""

import posixpath
from collections.abc import Callable
from typing import NamedTuple

from ppl.errors import PplError

MANUAL_PAGE = "concepts/functions"
SETTINGS_FILE = "pyproject.toml"
# A folder with one of these is a project.
PROJECT_FILES = (SETTINGS_FILE, "requirements.txt", "Pipfile", "Pipfile.lock", "pylock.toml")


class Entry(NamedTuple):
    path: str
    name: str
    # Written NAME(): it is called, and returns a web app.
    is_factory: bool = False

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" + "()" * self.is_factory

    def nearest(self, file: str, exists: Callable[[str], bool]) -> str | None:
        """The path of `file` in the entry's folder, or else in the closest folder above it."""
        folder = self.path
        while folder:
            folder = posixpath.dirname(folder)
            if exists(path := posixpath.join(folder, file)):
                return path
        return None


def split_entry(text: str) -> Entry | None:
    """None for text of another form, such as a folder or a published name."""
    path, _, name = text.removesuffix("()").rpartition(":")
    return Entry(path, name, text.endswith("()")) if path.endswith(".py") and name.isidentifier() else None


def packed_entry(text: str) -> Entry:
    """The entry that a request names, whose path must stay inside the uploaded project."""
    entry = split_entry(text)
    if entry is None or not {"", ".", ".."}.isdisjoint(entry.path.split("/")):
        fault = "expected PATH.py:NAME, with a path from the root of the project"
        raise PplError("invalid", f"{text[:200]!r} names no function.", fields={"entry": fault})
    return entry
