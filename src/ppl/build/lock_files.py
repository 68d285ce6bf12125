"""Reads what a project's own lock files pin: those of uv, Poetry, PDM, Pipenv and Rye, and pylock.toml."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ppl import limits
from ppl.build.dependency_tables import Dependency, git_url
from ppl.build.lock import read_pins
from ppl.errors import PplError
from ppl.formats.text import decode

_SHA256 = re.compile(r"sha256(?::|': ')([0-9a-f]{64})")


@dataclass(frozen=True)
class Pin:
    name: str
    version: str = ""
    # A git URL with its commit, another URL or a ./path. Empty for a package from an index.
    location: str = ""
    marker: str = ""
    hashes: frozenset[str] = frozenset()
    # The branch, tag or commit that was asked for, if the lock keeps that.
    reference: str | None = None

    @property
    def commit(self) -> str:
        return self.location.rpartition("@")[2].partition("#")[0] if self.location.startswith("git+") else ""

    @property
    def requirement(self) -> str:
        if self.location.startswith("./"):
            return self.location
        return f"{self.name} @ {self.location}" if self.location else f"{self.name}=={self.version}"


@dataclass
class LockFile:
    name: str
    pins: list[Pin] = field(default_factory=list)
    # The extras that its packages ask of one another.
    extras: dict[str, set[str]] = field(default_factory=dict)
    # The rest is only in a pylock.toml.
    requires_python: str = ""
    default_groups: list[str] = field(default_factory=list)
    indexes: set[str] = field(default_factory=set)
    # The project's folders that hold some of its wheels.
    folders: set[str] = field(default_factory=set)

    def applies(self, pin: Pin, environment: Mapping[str, str]) -> bool:
        """Whether its marker holds with none of the project's extras, and only the default groups."""
        chosen: dict[str, str | frozenset[str]] = {"extra": "", "extras": frozenset()}
        chosen["dependency_groups"] = frozenset(self.default_groups)
        return not pin.marker or Marker(pin.marker).evaluate({**environment, **chosen}, "lock_file")


def read_lock_file(path: Path) -> LockFile:
    limits.SOURCE_FILE.check(path.stat().st_size, path.name)
    lock = LockFile(path.name)
    try:
        lock.pins = [*map(_checked, READERS.get(path.name, _uv)(decode(path.read_bytes()), lock))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise PplError(
            "invalid",
            f"{path.name} cannot be read.",
            detail=problem,
            suggestion=f"Write {path.name} again with the tool that made it, or name it in .pplignore.",
            fields={path.name: problem},
        ) from None
    return lock


def _checked(pin: Pin) -> Pin:
    """Its parts are written into files that uv reads, so each must be no more than what it claims."""
    if re.search(r"[\r\n]", pin.location):
        raise ValueError(f"the source of {pin.name} is not valid")
    name = canonicalize_name(pin.name, validate=True)
    version = "" if pin.location else str(Version(pin.version))
    return replace(pin, name=name, version=version, marker=pin.marker and str(Marker(pin.marker)))


def _hashes(files: Any) -> frozenset[str]:
    """Each format nests them in its own way."""
    return frozenset(f"sha256:{each}" for each in _SHA256.findall(str(files)))


def _uv(text: str, lock: LockFile) -> Iterator[Pin]:
    for each in tomllib.loads(text).get("package", []):
        if repository := each["source"].get("git"):
            url, _, commit = repository.partition("#")
            subdirectory = parse_qs(urlsplit(url).query).get("subdirectory", [""])[0]
            yield Pin(each["name"], location=git_url(url.partition("?")[0], commit, subdirectory))
        elif "registry" in each["source"]:
            yield Pin(each["name"], each["version"], hashes=_hashes([each.get("sdist"), each.get("wheels")]))


def _pylock(text: str, lock: LockFile) -> Iterator[Pin]:
    document = tomllib.loads(text)
    if Version(document["lock-version"]).major != 1:
        raise ValueError(f"lock-version {document['lock-version']} is newer than the 1.x that ppl reads")
    lock.requires_python = str(document.get("requires-python", ""))
    lock.default_groups = document.get("default-groups", [])
    for each in document.get("packages", []):
        files, location = [*each.get("wheels", []), each.get("sdist", {})], ""
        if vcs := each.get("vcs"):
            location = git_url(vcs["url"], vcs["commit-id"], vcs.get("subdirectory", ""))
        elif place := each.get("archive") or each.get("directory"):
            files, location = [place], place.get("url") or f"./{place['path']}"
        else:
            lock.folders |= {f"./{posixpath.dirname(file['path'])}" for file in files if "path" in file}
            lock.indexes |= {each["index"]} if "index" in each else set()
        pin = Pin(each["name"], each.get("version", ""), location, each.get("marker", ""), _hashes(files))
        yield replace(pin, reference=vcs.get("requested-revision")) if vcs else pin


def _poetry(text: str, lock: LockFile) -> Iterator[Pin]:
    document = tomllib.loads(text)
    # Poetry 1.2 and earlier kept the hashes apart.
    files = document.get("metadata", {}).get("files", {})
    for each in document.get("package", []):
        name, source, marker = each["name"], each.get("source", {}), each.get("markers", "")
        marker = marker.get("main", "") if isinstance(marker, dict) else marker
        for needed, written in each.get("dependencies", {}).items():
            for table in written if isinstance(written, list) else [written]:
                _note_extras(lock, needed, table.get("extras", []) if isinstance(table, dict) else [])
        if source.get("type") == "git":
            commit = source.get("resolved_reference") or source["reference"]
            url = git_url(source["url"], commit, source.get("subdirectory", ""))
            yield Pin(name, "", url, marker, reference=source.get("reference"))
        elif source.get("type", "legacy") == "legacy":
            yield Pin(name, each["version"], "", marker, _hashes(each.get("files") or files.get(name)))


def _pdm(text: str, lock: LockFile) -> Iterator[Pin]:
    for each in tomllib.loads(text).get("package", []):
        name, marker = each["name"], each.get("marker", "")
        _note_extras(lock, name, each.get("extras", []))
        if "git" in each:
            url = git_url(each["git"], each["revision"], each.get("subdirectory", ""))
            yield Pin(name, "", url, marker, reference=each.get("ref", ""))
        elif not ("path" in each or "url" in each):
            yield Pin(name, each["version"], "", marker, _hashes(each.get("files")))


def _pipenv(text: str, lock: LockFile) -> Iterator[Pin]:
    for name, written in json.loads(text)["default"].items():
        entry = msgspec.convert(written, Dependency)
        _note_extras(lock, name, entry.extras)
        if entry.location or entry.version != "*":
            yield Pin(name, entry.version.lstrip("="), entry.location, entry.markers, _hashes(entry.hashes))


def _rye(text: str, lock: LockFile) -> Iterator[Pin]:
    for each in read_pins(text):
        if re.match(r"[\w.\[\],-]+(==| @ git\+)", each.requirement):
            found = Requirement(each.requirement)
            version, marker = str(found.specifier).lstrip("="), str(found.marker or "")
            yield Pin(found.name, version, found.url or "", marker, _hashes(each.hashes))


def _note_extras(lock: LockFile, name: str, extras: list[str]) -> None:
    lock.extras.setdefault(canonicalize_name(name), set()).update(map(canonicalize_name, extras))


# In the order of their precedence. The lock beside a script is uv's.
READERS: dict[str, Callable[[str, LockFile], Iterator[Pin]]] = {
    "uv.lock": _uv,
    "poetry.lock": _poetry,
    "pdm.lock": _pdm,
    "Pipfile.lock": _pipenv,
    "pylock.toml": _pylock,
    "requirements.lock": _rye,
}
