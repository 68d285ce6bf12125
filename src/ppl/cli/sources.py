"""Finds on disk what a command names: a folder with its manifest, or the project around a function."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ppl.cli.context import Cli
from ppl.errors import PplError
from ppl.formats.entry import split_entry

if TYPE_CHECKING:
    from ppl.archive.rules import Rules


def folder_with(path: Path, manifest: str, suggestion: str) -> Path:
    """Checked before packing, so that a wrong working directory is not sent whole."""
    folder = path.parent if path.name == manifest and path.is_file() else path
    if not folder.is_dir():
        raise PplError("not_found", f"There is no folder {path}.", suggestion=suggestion)
    if not (folder / manifest).exists():
        refuse_misnamed(folder / manifest)
        raise PplError(
            "invalid",
            f"{folder.absolute()} has no {manifest}.",
            suggestion=suggestion,
            fields={manifest: "missing"},
        )
    return folder


def refuse_misnamed(wanted: Path) -> None:
    spellings = (wanted.name, wanted.name.replace(".yml", ".yaml"), f"{wanted.name}.txt")
    for found in sorted(wanted.parent.iterdir()):
        if found.name.lower() in spellings and found != wanted:
            raise PplError(
                "invalid",
                f"{found} must be named {wanted.name}.",
                suggestion=shlex.join(["mv", str(found), str(wanted)]),
                fields={wanted.name: "missing"},
            )


def as_utf8(name: str) -> str:
    """A name on disk need not be UTF-8, as one in a request must."""
    return os.fsencode(name).decode(errors="replace")


class Source(NamedTuple):
    """What is sent for a component: its own folder, or the project around a function."""

    folder: Path
    entry: str = ""
    rules: "Rules | None" = None

    @property
    def project(self) -> str:
        """With the folder above it, since many projects are called `api` or `app`."""
        return as_utf8("/".join(self.folder.parts[1:][-2:]))[-255:] if self.entry else ""

    @property
    def marks(self) -> list[str]:
        from ppl.cli.projects import marks_of

        entry = split_entry(self.entry)
        return marks_of(self.folder, self.folder / entry.path) if entry else []

    @property
    def git(self) -> Any:
        from ppl.cli.projects import git_state

        return msgspec.to_builtins(git_state(self.folder))


def find_source(text: str, cli: Cli, base: Path = Path()) -> Source:
    """`text` is a folder or PATH.py:NAME, from `base`."""
    path, entry = base / text, split_entry(text)
    if os.path.isfile(path / "component.yml"):
        return Source(path)
    from ppl.cli import projects

    if entry:
        project = projects.find_project(entry._replace(path=str(base / entry.path)), cli.client.home.root)
        cli.explainers.append(project.explain)
        return Source(project.folder, str(project.entry), project.rules)
    if meant := projects.meant_entry(text, base):
        raise PplError("usage", f"A function is named as PATH.py:NAME, such as {meant}.")
    try:
        return Source(folder_with(path, "component.yml", "ppl docs get concepts/publishing"))
    except PplError as error:
        error.detail = "Name a folder that has a component.yml, or a function as PATH.py:NAME."
        raise
