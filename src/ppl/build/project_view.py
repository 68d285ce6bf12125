"""A project as code with volumes sees it: with a link at each one's path, and no mount namespace."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ppl.errors import PplError
from ppl.graph.volumes import MANUAL, variable
from ppl.worker.project import SQLITE_ENDINGS


def link_project(source: Path, view: Path, folders: Mapping[str, Path]) -> Path:
    """Makes and gives `view`, a copy of `source`.

    `folders` maps a path in the project to its volume's folder. A volume whose path is "" gets no link.
    The files are hard links, because code finds its data by resolving `__file__`, and a symbolic link would
    lead it back to the shared source.
    """
    places = {source / path for path in folders if path}
    needed = (place.parent if place.suffix in SQLITE_ENDINGS else place for place in places)
    for path in (each for folder in needed for each in (folder, *folder.parents) if each.is_file()):
        message = f"A volume is a folder, and {path.relative_to(source)} is a file of the project."
        raise PplError("invalid", message, suggestion=MANUAL)

    def hidden(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in places]

    shutil.copytree(source, view, ignore=hidden, copy_function=os.link)
    link_folders(view, folders)
    return view


def link_folders(parent: Path, folders: Mapping[str, Path]) -> None:
    for path, folder in folders.items():
        if path:
            (parent / path).parent.mkdir(parents=True, exist_ok=True)
            (parent / path).symlink_to(_place_in(folder, path))


def seed(folder: Path, source: Path, path: str) -> Path:
    """Makes and gives `folder`, with a copy of whatever the project has at `path`."""
    folder.mkdir(exist_ok=True)
    if path and (source / path).is_dir():
        shutil.copytree(source / path, _place_in(folder, path), dirs_exist_ok=True)
    elif Path(path).suffix in SQLITE_ENDINGS and (source / path).is_file():
        shutil.copyfile(source / path, _place_in(folder, path))
    return folder


def _place_in(folder: Path, path: str) -> Path:
    """A SQLite file is one entry in its volume. SQLite resolves the link, so its journal lands there too.

    Other files are not offered, since saving by a rename would replace the link, and be lost.
    """
    return folder / Path(path).name if Path(path).suffix in SQLITE_ENDINGS else folder


def with_stand_ins(
    source: Path, volumes: Mapping[str, str], view: Path, work: Path
) -> tuple[Path, dict[str, str]]:
    """For an import at a build, whose volumes are new folders in `work`. Gives the project and variables."""
    folders = {name: seed(work / variable(name), source, path) for name, path in volumes.items()}
    if any(volumes.values()):
        source = link_project(source, view, {volumes[name]: folder for name, folder in folders.items()})
    return source, {variable(name): str(folder) for name, folder in folders.items()}
