"""The patterns of a .gitignore file, matched as git matches them. A test compares the two."""

import re
import string
from collections.abc import Iterable
from dataclasses import dataclass

# One piece of a pattern: stars, a set in brackets, an escaped byte, or a plain one.
_PIECE = re.compile(rb"\*+|\[[!^]?+(?:\]|(?!\]))(?:\[:[^\]]*:\]|\\.|[^\]\\])*+\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:(?P<name>[^\]]*):\]|(?P<low>\\?.)(?:-(?P<high>\\?.))?", re.DOTALL)
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": _GRAPHIC,
    "lower": string.ascii_lowercase,
    "print": _GRAPHIC + " ",
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
# Git takes a faulty pattern for one that matches nothing.
_NOTHING = b"(?!)"


@dataclass(frozen=True)
class _Pattern:
    expression: re.Pattern[bytes]
    excludes: bool
    only_folders: bool


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._patterns = [_pattern(line.encode()) for line in lines if line and not line.startswith("#")]

    def excludes(self, path: str, *, is_folder: bool) -> bool | None:
        """What the last pattern that matches `path` itself says, if one does. Its parents are not tried."""
        name = path.encode(errors="surrogateescape")
        for each in reversed(self._patterns):
            if (is_folder or not each.only_folders) and each.expression.fullmatch(name):
                return each.excludes
        return None


def _pattern(line: bytes) -> _Pattern:
    # Spaces at the end count only if they are escaped.
    text = re.sub(rb"(\\.)| +$", lambda found: found[1] or b"", line)
    glob = text.removeprefix(b"!").removesuffix(b"/")
    if b"/" in glob:
        expression = _expression(glob.removeprefix(b"/"))
    else:
        expression = b"(?:.*/)?" + _expression(re.sub(rb"(\\.)|(\*)\*+", rb"\1\2", glob))
    return _Pattern(re.compile(expression, re.DOTALL), not text.startswith(b"!"), text.endswith(b"/"))


def _expression(glob: bytes) -> bytes:
    pieces = _PIECE.findall(glob)
    parts: list[bytes] = []
    while pieces:
        piece = pieces.pop(0)
        starts_a_name = not parts or parts[-1] in (b"/", b"(?:.*/)?")
        if piece.startswith(b"**") and starts_a_name and pieces[:1] == [b"/"]:
            parts.append(b"(?:.*/)?")
            pieces.pop(0)
        elif piece.startswith(b"**") and starts_a_name and pieces[:1] in ([], [b"\\/"]):
            parts.append(b".*")
        elif piece.startswith(b"*"):
            parts.append(b"[^/]*")
        elif piece == b"?":
            parts.append(b"[^/]")
        elif piece in (b"[", b"\\"):
            return _NOTHING
        else:
            parts.append(_set(piece[1:-1]) if piece.startswith(b"[") else re.escape(piece[-1:]))
    return b"".join(parts)


def _set(inside: bytes) -> bytes:
    is_negated = inside.startswith((b"!", b"^"))
    members: set[int] = set()
    for member in _MEMBER.finditer(inside[1:] if is_negated else inside):
        if member["low"]:
            low, high = member["low"][-1], (member["high"] or member["low"])[-1]
            members |= {low, *range(low, high + 1)}
        elif (name := member["name"].decode(errors="replace")) in _CLASSES:
            members |= set(_CLASSES[name].encode())
        else:
            return _NOTHING
    matched = (set(range(256)) - members if is_negated else members) - {ord("/")}
    return b"[" + re.escape(bytes(sorted(matched))) + b"]" if matched else _NOTHING
