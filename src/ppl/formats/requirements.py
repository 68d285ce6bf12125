"""Reads requirements.txt: exact pins, and packages that lie in the component's folder."""

import posixpath
import re
from collections.abc import Callable, Iterator

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement

from ppl import limits
from ppl.formats.document import Problems
from ppl.formats.text import decode

FILE = "src/requirements.txt"

_COMMENT = re.compile(r"(^|\s)#.*")
_LOCAL = re.compile(r"(?P<path>[^;@]+?\.(whl|tar\.gz|zip))(?P<rest>(\[[\w ,.-]*\])?\s*(;.*)?)")


class Requirements(Struct, frozen=True, kw_only=True):
    # Sorted, and in one spelling, so that equal needs are equal text. Paths start at the component's folder.
    lines: list[str] = []
    # The paths among them.
    packages: list[str] = []


def parse_requirements(content: bytes, exists: Callable[[str], bool]) -> Requirements:
    """`exists` says whether the component's folder has a file at a relative path."""
    limits.MANIFEST.check(len(content), FILE)
    problems = Problems(FILE, "reference/component-yml")
    lines, packages = set(), set()
    for number, line in _lines(content, problems):
        try:
            if line.startswith("-") or re.search(r"\s--", line):
                raise ValueError("options are not allowed; list pins only, and the lock adds their hashes")
            if "://" in line or re.match(r"file:|[\w.\[\],-]+\s*@", line):
                raise ValueError("URLs are not allowed; pin a version, or put the wheel in the folder")
            if local := _LOCAL.fullmatch(line):
                path = _package_path(local["path"], exists)
                packages.add(path)
                lines.add(f"./{path}" + str(_requirement(f"x{local['rest']}"))[1:].replace(";", " ;", 1))
            else:
                lines.add(_pin(line))
        except ValueError as error:
            problems.add(line, number, str(error))
    problems.check()
    return Requirements(lines=sorted(lines), packages=sorted(packages))


def _lines(content: bytes, problems: Problems) -> Iterator[tuple[int, str]]:
    # What cannot be decoded does no harm in a comment, and is refused anywhere else.
    text = decode(content)
    pieces = []
    for number, written in enumerate([*text.splitlines(), ""], 1):
        line = _COMMENT.sub("", written).strip()
        if "\0" in line or "\ufffd" in line:
            problems.add("", number, "save the file as UTF-8 text")
            return
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pieces).strip():
                yield number, joined
            pieces = []


def _pin(line: str) -> str:
    if line.startswith((".", "/", "~")):
        raise ValueError("a path must name a wheel or a source archive (.whl, .tar.gz or .zip)")
    requirement = _requirement(line)
    exact = [
        each for each in requirement.specifier if each.operator in ("==", "===") and "*" not in each.version
    ]
    if not exact or requirement.url:
        raise ValueError(f"pin one exact version, as in {requirement.name}==VERSION")
    return str(requirement)


def _requirement(line: str) -> Requirement:
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError) as error:
        raise ValueError(f"expected NAME==VERSION: {str(error).splitlines()[0]}") from None


def _package_path(written: str, exists: Callable[[str], bool]) -> str:
    written = written.replace("\\", "/")
    # A path may be relative to this file, or to the component's folder, where people run pip.
    paths = [posixpath.normpath(posixpath.join(base, written)) for base in ("src", "")]
    inside = [path for path in paths if not path.startswith(("/", "../"))]
    if not inside or re.match(r"~|[A-Za-z]:", written):
        raise ValueError("the path leads outside the component's folder")
    for path in inside:
        if exists(path):
            if re.search(r"[#$%?\[\]]", path):
                raise ValueError("the path of a package cannot hold any of # $ % ? [ ]")
            return path
    raise ValueError(f"the package has no file {inside[0]}; if it is there, an ignore file leaves it out")
