"""Writes the dependencies of Poetry and Pipenv, which uv does not read, as standard requirements."""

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


def git_url(repository: str, reference: str, subdirectory: str) -> str:
    url = "git+" + re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    return url + f"@{reference}" * bool(reference) + f"#subdirectory={subdirectory}" * bool(subdirectory)


def requirements_in(table: dict[str, Any], locked: dict[str, str]) -> Iterator[str]:
    """Raises ValueError for a faulty entry. `locked` has the versions that choose between alternatives."""
    for name, written in table.items():
        for each in written if isinstance(written, list) else [written]:
            try:
                fields = each if isinstance(each, dict) else {"version": each}
                if name != "python" and not fields.get("optional"):
                    yield _requirement(name, fields, locked.get(canonicalize_name(name), ""))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None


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
