"""Finds the cases of a backend file, and the files that they name."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppl.formats import cases
from ppl.formats.entry import split_entry
from ppl.formats.model import BackendFile

NOT_THE_BACKENDS = (
    "A component reads the cases in tests.yml as its own. Those of the whole backend go under the key {name}"
    " if no function has that name, or else in a file that `tests:` in the backend file names."
)


def belong_to_a_component(
    path: Path, is_keyed: bool, file: BackendFile, readers: list[tuple[Path, str]]
) -> bool:
    """Whether a component reads these cases as its own. `readers` are the folder and entry of each vertex."""

    def reads(folder: Path, text: str) -> bool:
        entry = split_entry(text)
        if entry is None or (is_keyed and entry.name != file.name):
            return False
        nearest = entry.nearest(cases.FILE, lambda name: (folder / name).is_file())
        return nearest is not None and path.samefile(folder / nearest)

    return (path.parent / "component.yml").is_file() or any(reads(*each) for each in readers)


def files_named(tree: Any, folder: Path) -> Iterator[str]:
    """Each text that is the path of a file. The server reads those that stand where bytes are wanted."""
    if isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from files_named(each, folder)
    elif isinstance(tree, str):
        path = posixpath.normpath(tree.replace("\\", "/"))
        if path.partition("/")[0] not in ("", "..") and os.path.isfile(folder / path):
            yield path
