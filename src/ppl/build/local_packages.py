"""Locks the packages that are folders of the project."""

import filecmp
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from ppl.build.environment import install_apart
from ppl.build.folders import files_in, hash_folder
from ppl.build.lock import Package, SourcePackage
from ppl.build.uv import Uv
from ppl.errors import PplError


def lock_folder(path: str, source: Path, copy: Path, uv: Uv) -> Package | SourcePackage:
    """Build the package once, in the `copy` of `source`, to learn what its build backend makes of it.

    If the build only copies files, they can be imported where they lie. If it compiles or generates any, the
    package has to be built again whenever its folder changes.
    """
    installed = install_apart([(copy / path).as_uri()], copy, uv, may_build=True)
    try:
        [info] = installed.glob("lib/python*/site-packages/*.dist-info")
        distribution = PathDistribution(info)
        name = canonicalize_name(distribution.name or "", validate=True)
        version = str(Version(distribution.version or ""))
        entry_points = distribution.read_text("entry_points.txt") or ""
    except ValueError as error:
        raise PplError("build_failed", f"{path} does not build into a package.", detail=str(error)) from None
    files = [each.relative_to(info.parent) for each in files_in(info.parent) if not each.is_relative_to(info)]
    if root := _copied_from(files, info.parent, source / path):
        return SourcePackage(
            name=name, version=version, root=str(root.relative_to(source)), entry_points=entry_points
        )
    return Package(requirement=path, content=hash_folder(source / path))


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
