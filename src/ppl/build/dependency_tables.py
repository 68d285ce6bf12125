"""Translates what uv does not read: the dependencies of Poetry and Pipenv, and their and PDM's sources."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

_CLAUSE = re.compile(r"\s*(\^|~=?|[<>!=]=?=?)?\s*([^\s,]+)[\s,]*")


class Dependency(Struct, kw_only=True):
    """An entry of Poetry's table, a Pipfile or a Pipfile.lock."""

    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    markers: str = ""
    python: str = ""
    platform: str = ""
    git: str = ""
    ref: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    file: str = ""
    path: str = ""
    hashes: list[str] = []

    @property
    def location(self) -> str:
        """Empty for a package from an index."""
        if self.git:
            return git_url(self.git, self.ref or self.rev or self.tag or self.branch, self.subdirectory)
        local = self.path or self.file
        return self.url or (local if not local or "://" in local else f"./{local}")


class Sources(Struct, kw_only=True):
    """The URLs of a project's own indexes. The server's indexes stand in for the one that is named pypi."""

    # Searched for every package, before or after the server's.
    before: list[str] = []
    after: list[str] = []
    # For each package that names its source, that one alone. An empty URL is the server's default index.
    named: dict[str, str] = {}


def read_sources(poetry: dict[str, Any], pdm: dict[str, Any], pipfile: dict[str, Any]) -> Sources:
    """Raises ValueError if a source is faulty, or a package names one that is not there."""
    poetrys, pdms, pipenvs = (
        msgspec.convert(each.get("source", []), list[_Source]) for each in (poetry, pdm, pipfile)
    )
    # Pipenv searches only its first source, unless a package names another.
    searched = [each for each in [*poetrys, *pdms, *pipenvs[:1]] if each.priority != "explicit"]
    if all(each.own_url for each in searched):
        searched.append(_Source())
    order = [each.own_url for each in sorted(searched, key=lambda each: each.rank)]
    urls = {"pypi": ""} | {each.name.lower(): each.own_url for each in [*poetrys, *pipenvs]}
    sources = Sources(before=order[: order.index("")], after=[*filter(None, order[order.index("") :])])
    for table, key in (poetry.get("dependencies"), "source"), (pipfile.get("packages"), "index"):
        for name, fields in _entries(table if isinstance(table, dict) else {}):
            if source := str(fields.get(key, "")).lower():
                if source not in urls:
                    raise ValueError(f"{name}: there is no source named {source}")
                if urls[source] or sources.before:
                    sources.named[canonicalize_name(name)] = urls[source]
    return sources


class _Source(Struct):
    name: str = "pypi"
    url: str = ""
    priority: str = "primary"
    # How Poetry wrote a priority before 1.5.
    default: bool = False
    secondary: bool = False

    @property
    def own_url(self) -> str:
        return "" if self.name.lower() == "pypi" else self.url

    @property
    def rank(self) -> int:
        priority = "default" if self.default else "secondary" if self.secondary else self.priority
        return {"default": 0, "primary": 1, "secondary": 2}.get(priority, 3)


def git_url(repository: str, reference: str, subdirectory: str) -> str:
    url = "git+" + re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    return url + f"@{reference}" * bool(reference) + f"#subdirectory={subdirectory}" * bool(subdirectory)


def requirements_in(table: dict[str, Any], locked: dict[str, str]) -> Iterator[str]:
    """Raises ValueError for a faulty entry. `locked` has the versions that choose between alternatives."""
    for name, fields in _entries(table):
        try:
            if name != "python" and not fields.get("optional"):
                yield _requirement(name, fields, locked.get(canonicalize_name(name), ""))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None


def _entries(table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, written in table.items():
        for each in written if isinstance(written, list) else [written]:
            yield name, each if isinstance(each, dict) else {"version": each}


def specifier(constraint: str, preferred: str = "") -> str:
    """A standard specifier has no `||`, so this takes the side that allows `preferred`, or else the last."""
    sides = [",".join(_clauses(side)) for side in re.split(r"\|\|?", constraint)]
    fitting = (side for side in sides if preferred and SpecifierSet(side).contains(preferred, True))
    return next(fitting, sides[-1])


def python_specifier(constraint: str, preferred: str) -> str:
    """As in .python-version, a bare version stands for its minor version."""
    return specifier(re.sub(r"(^|\|)\s*=*(\d+(\.\d+)?)(\.\d+)?\s*(?=$|\|)", r"\1\2.*", constraint), preferred)


def _requirement(name: str, fields: dict[str, Any], locked: str) -> str:
    entry = msgspec.convert(fields, Dependency)
    markers = [entry.markers, _python_marker(entry.python)]
    markers.append(" or ".join(f"sys_platform == '{each}'" for each in re.findall(r"\w+", entry.platform)))
    # Pipenv also takes a marker's variable as a key: sys_platform = "== 'linux'".
    markers += [f"{key} {fields[key]}" for key in default_environment() if key in fields]
    marker = " and ".join(f"({each})" for each in markers if each)
    extras, condition = f"[{','.join(entry.extras)}]" * bool(entry.extras), f" ; {marker}" * bool(marker)
    # Pipenv makes up the name of a local package.
    if entry.location.startswith("./"):
        return entry.location + extras + condition
    wanted = f" @ {entry.location}" if entry.location else specifier(entry.version, locked)
    return str(Requirement(name + extras + wanted + condition))


def _clauses(constraint: str) -> Iterator[str]:
    for operator, version in _CLAUSE.findall(constraint.strip()):
        if operator in ("^", "~"):
            release = Version(version).release
            # ^ keeps the first number that is not zero, and ~ keeps the first two.
            nonzero = next((place for place, number in enumerate(release) if number), len(release) - 1)
            *kept, raised = release[: nonzero + 1 if operator == "^" else 2]
            yield from (f">={version}", "<" + ".".join(map(str, [*kept, raised + 1])))
        elif version != "*":
            yield ("==" if operator in ("", "=") else operator) + re.sub(r"(\.[x*])+$", ".*", version)


def _python_marker(constraint: str) -> str:
    def comparison(clause: str) -> str:
        operator, version = _CLAUSE.findall(clause)[0]
        return (
            f"{'python_full_version' if version.count('.') > 1 else 'python_version'} {operator} '{version}'"
        )

    sides = (" and ".join(map(comparison, _clauses(side))) for side in re.split(r"\|\|?", constraint))
    return " or ".join(filter(None, sides))
