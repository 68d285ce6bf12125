"""Which Python a project asks for, and where this machine has one."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ppl.build.lock import Lock, dependency_error

# The oldest Python that the worker runs on.
OLDEST = "3.9"

_VERSION = re.compile(r"(?:c?python[-@]?)?(?P<minor>\d+(\.\d+)?)(?P<patch>\.\d+)?(-\w+-\w+-\w+)?")
_OTHER_KINDS = re.compile(r"(pypy|graalpy|pyodide).*|(c?python[-@]?)?\d[\d.]*(t|(a|b|rc)\d+|\+\w+.*)")


@dataclass(frozen=True)
class Python:
    path: Path
    version: str

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def folders(self) -> list[Path]:
        """What it needs to read. Not its whole prefix, which may be ~/.local."""
        return [self.path.parent.parent / name for name in ("bin", "include", "lib", "lib64")]


OWN_PYTHON = Python(Path(os.path.realpath(sys.executable)), platform.python_version().rstrip("+"))


def wanted_python(version_file: str, requires_python: str, warnings: list[str]) -> str:
    """One version specifier for the text of .python-version and the value of requires-python."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    lines = [line.partition("#")[0].strip() for line in version_file.splitlines()]
    asked = next(filter(None, lines), "")
    if version := _VERSION.fullmatch(asked.lower()):
        # A patch release fixes faults and changes no interface, so the one that is at hand will do.
        pinned = f"=={version['minor']}.*"
    elif asked.startswith(("<", ">", "=", "~", "!")):
        pinned = asked
    elif _OTHER_KINDS.fullmatch(asked.lower()):
        raise dependency_error(
            f".python-version asks for {asked}, but components run on ordinary releases of CPython."
        )
    else:
        pinned = ""
        if asked:
            warnings.append(
                f".python-version is passed over, since {asked[:40]!r} is not a version such as 3.12."
            )
    try:
        wanted = SpecifierSet(pinned) & SpecifierSet(requires_python)
    except InvalidSpecifier as error:
        raise dependency_error(
            f"requires-python or .python-version is not valid. {error}.", code="invalid"
        ) from None
    if (wanted & SpecifierSet(f">={OLDEST}")).is_unsatisfiable():
        asks = {".python-version": asked if pinned else "", "requires-python": requires_python}
        given = " and ".join(f"{name} ({value})" for name, value in asks.items() if value)
        raise dependency_error(f"No Python of {OLDEST} or newer, which components need, fits {given}.")
    return str(wanted)


def find_python(specifier: str) -> Python | None:
    """The server's own interpreter if it fits, or else another that is installed on this machine."""
    from packaging.specifiers import SpecifierSet
    from uv import find_uv_bin

    if SpecifierSet(specifier).contains(OWN_PYTHON.version, prereleases=True):
        return OWN_PYTHON
    options = ["--no-config", "--no-cache", "--no-python-downloads", "--no-project", "--system"]
    command = [find_uv_bin(), "python", "find", *options, f"cpython{specifier},>={OLDEST}"]
    found = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=60)
    if found.returncode:
        return None
    path = Path(found.stdout.strip()).resolve()
    version = [str(path), "-I", "-S", "-c", "import sys; print(*sys.version_info[:3], sep='.')"]
    return Python(path, subprocess.check_output(version, text=True, timeout=60).strip())


def nearest_minor(specifier: str) -> str:
    """Narrowed to the minor version nearest the server's, since the newest often lacks wheels."""
    from packaging.specifiers import SpecifierSet

    minors = sorted(range(100), key=lambda minor: abs(minor - sys.version_info.minor))
    narrowed = (SpecifierSet(specifier) & f"==3.{minor}.*" for minor in minors)
    return next((str(each) for each in narrowed if not (each & f">={OLDEST}").is_unsatisfiable()), specifier)


def locked_python(lock: Lock, system: Path | None) -> Python:
    """`system` is the folder of the lock's conda packages."""
    if system and lock.conda_python:
        return Python((system / "bin/python").resolve(), lock.conda_python)
    if python := find_python(lock.python):
        return python
    raise dependency_error(f"This machine has no Python {lock.python}. Install one, and put it on the PATH.")
