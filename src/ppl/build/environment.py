"""Makes a virtual environment from a lock, and says what a process needs in order to use one."""

import os
import re
import shutil
from pathlib import Path

from ppl import sandbox
from ppl.build.folders import files_in
from ppl.build.interpreters import Python
from ppl.build.lock import Lock, Package, SourcePackage
from ppl.build.process import run_logged
from ppl.build.uv import Uv
from ppl.errors import PplError

_SOURCE_VARIABLE = "PPL_SOURCE_DIR"
_FAILURE = "The dependencies could not be installed."
_NOT_LISTED = re.compile("there is no version of")
_LACKS_A_WHEEL = re.compile(r"Wheels are required for `(.+?)`")


def readable(environment: Path) -> list[Path]:
    """What a confined process must be able to read in order to run in the environment."""
    python = Python((environment / "bin/python").resolve(), "")
    return [environment, *python.folders, *_system(environment)]


def variables(environment: Path, source: Path) -> dict[str, str]:
    """What to add to the variables of a process that runs `source` in the environment."""
    programs = [str(folder / "bin") for folder in (environment, *_system(environment))]
    return {
        "PATH": os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)]),
        _SOURCE_VARIABLE: str(source),
    }


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages"))


def create_environment(folder: Path, lock: Lock, source: Path, uv: Uv) -> None:
    """The environment holds no path to itself or to `source`, so it can be renamed, and shared."""
    _create_empty(folder, uv.python)
    if uv.system:
        (folder / "system").symlink_to(uv.system)
    for each in lock.source_packages:
        _link_source(site_packages(folder), each)
    if not lock.packages:
        return
    uv.progress("step", "Installing dependencies")
    by_origin: dict[tuple[str, str], list[Package]] = {}
    for package in lock.packages:
        by_origin.setdefault((package.index, package.links), []).append(package)
    for packages in by_origin.values():
        _install(packages, folder, source, uv)
    uv.progress("step", "Compiling bytecode")
    # The base interpreter with -I -S loads nothing from the packages, unlike uv's own compiler, which would
    # run their .pth files. Files that do not compile are ones that packages ship but never import.
    compile_all = [str(uv.python.path), "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-j", "0"]
    home = uv.folder()
    command = sandbox.confined(
        [*compile_all, site_packages(folder)], read=readable(folder), write=[folder, home]
    )
    run_logged(command, home, sandbox.environment(scratch=home, cache=home), uv.progress)


def install_apart(arguments: list[str | Path], project: Path, uv: Uv, *, may_build: bool) -> Path:
    """Run `uv pip install` into an environment of its own, and give that.

    Nothing is ever installed on top of other packages. uv would run their .pth files, and a build script
    could write to their files, which are hard links into the shared cache.
    """
    target = uv.folder()
    _create_empty(target, uv.python)
    command = ["pip", "install", "--no-config", "--no-deps", "--python", target, *arguments]
    uv.run(
        command if may_build else [*command, "--no-build"],
        failure=_FAILURE,
        cwd=project,
        cache=None if may_build else uv.shared_cache,
        write=[target.parent, project],
        # A pin comes from the first index that has that version, and its hash says whether it is right.
        variables={"UV_INDEX_STRATEGY": "unsafe-first-match", "UV_TORCH_BACKEND": ""},
    )
    return uv.take(target)


def _install(packages: list[Package], folder: Path, source: Path, uv: Uv) -> None:
    """Install packages of one origin. Wheels come through the shared cache, and the rest are built."""
    wheels = [each for each in packages if _may_be_wheel(each)]
    while wheels:
        try:
            _move_files(_install_pins(wheels, source, uv, may_build=False), folder)
            break
        except PplError as error:
            lacking = _LACKS_A_WHEEL.findall(error.detail)
            rest = [each for each in wheels if each.requirement.partition("=")[0] not in lacking]
            if rest == wheels:
                raise
            wheels = rest
    if others := [each for each in packages if each not in wheels]:
        uv.progress("build", "Packages that have no wheel are built from source in the sandbox.")
        _move_files(_install_pins(others, source, uv, may_build=True), folder)


def _may_be_wheel(package: Package) -> bool:
    is_pin = not package.requirement.startswith("./") and " @ " not in package.requirement
    return is_pin or bool(package.hashes and re.search(r"\.whl($|[?#])", package.requirement))


def _install_pins(packages: list[Package], source: Path, uv: Uv, *, may_build: bool) -> Path:
    # Other projects may share the environment, so a build sees only the files whose hash is in the lock.
    project, pins = uv.folder(), uv.folder() / "lock.txt"
    for path in {each.path for each in packages if each.path}:
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        if (source / path).is_dir():
            shutil.copytree(source / path, project / path, dirs_exist_ok=True)
        elif (source / path).is_file():
            shutil.copy(source / path, project / path)
    lines = []
    for each in packages:
        requirement = (project / each.path).as_uri() if each.requirement == each.path else each.requirement
        lines.append(" --hash=".join([requirement, *each.hashes]))
    pins.write_text("\n".join(lines), encoding="utf-8")
    index, links = packages[0].index, packages[0].links
    origin = [f"--index={index}"] if index else [f"--find-links={links}"] if links else []
    if links and not may_build:
        origin.append("--no-index")
    try:
        return install_apart(["-r", pins, *origin], project, uv, may_build=may_build)
    except PplError as error:
        if may_build or not _NOT_LISTED.search(error.detail):
            raise
        # The shared cache may remember an index's page from before the version was released.
        return install_apart(["-r", pins, *origin, "--refresh"], project, uv, may_build=False)


def _move_files(installed: Path, folder: Path) -> None:
    for file in files_in(installed):
        target = folder / file.relative_to(installed)
        # The environment's own links, such as bin/python and system, are neither replaced nor followed.
        top = folder / file.relative_to(installed).parts[0]
        if not os.path.lexists(target) and top.name not in ("system", "lib64"):
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)


def _create_empty(folder: Path, python: Python) -> None:
    (folder / f"lib/python{python.minor}/site-packages").mkdir(parents=True)
    (folder / "lib64").symlink_to("lib")
    (folder / "bin").mkdir()
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(python.path)
    settings = {
        "home": python.path.parent,
        "version": python.version,
        "include-system-site-packages": "false",
        "relocatable": "true",
    }
    text = "".join(f"{key} = {value}\n" for key, value in settings.items())
    (folder / "pyvenv.cfg").write_text(text, encoding="utf-8")


def _link_source(installed: Path, package: SourcePackage) -> None:
    """Like an editable install, but of whichever copy of the project the process was started for."""
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    root = f"os.path.normpath(os.path.join(os.environ.get({_SOURCE_VARIABLE!r}, ''), {package.root!a}))"
    (installed / f"{stem}.pth").write_text(f"import os, sys; sys.path.append({root})\n", encoding="ascii")
    info = installed / f"{stem}.dist-info"
    info.mkdir(exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
    (info / "METADATA").write_text(metadata, encoding="utf-8")
    (info / "entry_points.txt").write_text(package.entry_points, encoding="utf-8")


def _system(environment: Path) -> list[Path]:
    link = environment / "system"
    return [link.resolve()] if link.is_symlink() else []
