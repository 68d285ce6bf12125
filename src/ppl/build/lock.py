"""The lock: everything that a version installs, exactly. It is stored as JSON text."""

import re
from typing import Literal

import msgspec
from msgspec import Struct

from ppl.errors import Code, PplError

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_NAME_END = re.compile(r"[<>=!~@ ;\[]")


class Package(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # NAME==VERSION, NAME @ URL (a git URL ends in its commit), or a ./path inside the project.
    requirement: str
    hashes: list[str] = []
    # The index, or the page or ./folder of links, that it comes from. With neither, it is the server's own,
    # so that a lock outlives a change of mirror.
    index: str = ""
    links: str = ""
    # The hash of the project's folder that it is built or taken from.
    content: str = ""

    @property
    def name(self) -> str:
        return self.requirement if self.requirement.startswith("./") else _NAME_END.split(self.requirement)[0]

    @property
    def path(self) -> str:
        """The file or folder of the project that it needs, if any."""
        return next((each for each in (self.requirement, self.links) if each.startswith("./")), "")

    @property
    def url(self) -> str:
        """Where it is downloaded from, unless that is one of the server's own indexes."""
        return "" if self.path else self.index or self.links or self.requirement.partition(" @ ")[2]

    @property
    def source(self) -> str:
        """Where it comes from, with no login or commit. Empty for the server's own indexes."""
        url = without_login(self.url)
        if self.path:
            return "the project's own files"
        return url.rpartition("@")[0] if url.startswith("git+") else url


class SourcePackage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A package of the project that is imported where it lies, so that a change to it builds nothing."""

    name: str
    version: str
    # The folder that goes on sys.path, relative to the project.
    root: str
    entry_points: str = ""


class CondaPackage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    version: str
    build: str
    subdir: str
    file: str
    sha256: str
    # Set for a package that suits every platform.
    noarch: Literal["python", "generic"] | None = None
    site_packages: str | None = None


class Lock(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # Of the requirements that were resolved. It comes first, so that stored locks can be searched by it.
    fingerprint: str = ""
    # A version specifier. Empty allows any Python.
    python: str = ""
    python_from_conda: bool = False
    packages: list[Package] = []
    source_packages: list[SourcePackage] = []
    # What conda was asked for, and all that this takes.
    conda_specs: list[str] = []
    conda: list[CondaPackage] = []

    @property
    def conda_python(self) -> str:
        """The version of the interpreter, if it is among the conda packages."""
        versions = [each.version for each in self.conda if each.name == "python"]
        return versions[0] if versions and self.python_from_conda else ""

    def text(self) -> str:
        return "" if self == Lock() else msgspec.json.encode(self).decode()

    def pins(self) -> list[str]:
        """A line for each thing that is installed, for people to read."""
        return [
            *(without_login(package.requirement) for package in self.packages),
            *(f"{each.name}=={each.version} (in {each.root})" for each in self.source_packages),
            *(f"conda:{each.name}=={each.version}" for each in self.conda),
        ]

    def sources(self) -> dict[str, str]:
        """Where each package that was asked for comes from, by its name."""
        conda = {f"conda:{_NAME_END.split(spec)[0]}": "conda-forge" for spec in self.conda_specs}
        return {package.name: package.source for package in self.packages} | conda


def read_lock(text: str) -> Lock:
    return msgspec.json.decode(text, type=Lock) if text else Lock()


def read_pins(text: str) -> list[Package]:
    """The packages in the output of `uv pip compile` or `uv export`."""
    packages: list[Package] = []
    for line in re.sub(r"\s*\\\n\s*", " ", text).splitlines():
        line = line.strip()
        if line.startswith("# from ") and packages:
            packages[-1] = msgspec.structs.replace(packages[-1], index=line.removeprefix("# from "))
        elif line and not line.startswith(("#", "--")):
            requirement, *hashes = line.removeprefix("-e ").split(" --hash=")
            packages.append(Package(requirement=requirement, hashes=hashes))
    return packages


def opening(fingerprint: str) -> str:
    """How the text of every lock for these requirements starts."""
    return Lock(fingerprint=fingerprint).text().removesuffix("}")


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def dependency_error(message: str, detail: str = "", code: Code = "build_failed") -> PplError:
    """Its detail may quote a URL, so logins are taken out."""
    return PplError(
        code, message, detail=without_login(detail), suggestion="ppl docs get concepts/dependencies"
    )
