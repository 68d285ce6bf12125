"""A parsed file, read key by key, that gathers every problem with its line before it fails."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ppl.errors import PplError
from ppl.typelang.literals import BOOLS, NULLS, Quoted

T = TypeVar("T")

_MOST_PROBLEMS = 100
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class LinedDict(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        # The keys that were written in quotes.
        self.quoted: set[str] = set()


class LinedList(list[Any]):
    def __init__(self) -> None:
        self.lines: list[int] = []


@dataclass
class Problems:
    file: str
    manual_page: str
    found: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)

    def add(self, key: str, line: int, problem: str) -> None:
        place = f"{self.file}:{line}" if line else self.file
        key = printable(key or self.file, 200)
        self.found.setdefault(key, printable(f"{place}: {problem}", 1000))
        self.lines.setdefault(key, line)
        if len(self.found) >= _MOST_PROBLEMS:
            raise self.error()

    def check(self) -> None:
        if self.found:
            raise self.error()

    def error(self) -> PplError:
        count = len(self.found)
        found = dict(sorted(self.found.items(), key=lambda item: self.lines.get(item[0], 0)))
        return PplError(
            "invalid",
            f"{self.file} has {'a problem' if count == 1 else f'{count} problems'}.",
            detail="\n".join(text if key == self.file else f"{text} ({key})" for key, text in found.items()),
            suggestion=f"ppl docs get {self.manual_page}",
            fields=found,
        )


@dataclass(frozen=True)
class Node:
    """One place in a file. A reader that finds a fault records it and returns a stand-in."""

    value: Any
    key: str
    line: int
    problems: Problems

    @property
    def is_written(self) -> bool:
        return self.value is not None

    @property
    def is_set(self) -> bool:
        """Written, and neither left empty nor null."""
        is_plain = isinstance(self.value, str) and not isinstance(self.value, Quoted)
        return self.is_written and not (is_plain and self.value in NULLS)

    def __getitem__(self, name: str) -> "Node":
        value = self.value.get(name) if isinstance(self.value, dict) else None
        line = self.value.lines.get(name, self.line) if isinstance(self.value, LinedDict) else self.line
        return Node(value, f"{self.key}.{name}" if self.key else name, line, self.problems)

    def fail(self, problem: str) -> None:
        self.problems.add(self.key, self.line, problem)

    def check_keys(self, schema: Mapping[str, Any]) -> bool:
        """Hold a mapping to the keys of a JSON Schema. False if this is no mapping."""
        known = schema["properties"]
        for name, entry in self.entries().items():
            if name not in known:
                entry.fail(f"unknown key; {nearest(name, list(known))}")
        if self.is_set and not isinstance(self.value, dict):
            return False
        for name in schema["required"]:
            if not self[name].is_set:
                self[name].fail(f"{name} is required")
        return True

    def one_of(self, *names: str) -> "Node":
        """The value of a key that has several spellings."""
        first, *others = [self[name] for name in names if self[name].is_written] or [self[names[0]]]
        for other in others:
            other.fail(f"give only one of {', '.join(names)}")
        return first

    def entries(self) -> dict[str, "Node"]:
        if isinstance(self.value, dict):
            return {str(name): self[name] for name in self.value}
        if self.is_set:
            self.fail("expected a mapping of keys to values")
        return {}

    def items(self) -> list["Node"]:
        """The items of a list. Anything else counts as a list of one."""
        if not isinstance(self.value, LinedList):
            return [self] if self.is_set else []
        placed = enumerate(zip(self.value, self.value.lines, strict=True))
        return [Node(item, f"{self.key}[{index}]", line, self.problems) for index, (item, line) in placed]

    def value_items(self) -> list["Node"]:
        """The items of a list of types or values. YAML splits an unquoted (A, B) in brackets at its comma."""
        joined: list[Node] = []
        pieces: list[Node] = []
        depth = 0
        for item in self.items():
            is_plain = isinstance(item.value, str) and not isinstance(item.value, Quoted)
            if is_plain and (pieces or item.value.startswith("(") or "<(" in item.value):
                pieces.append(item)
                depth += item.value.count("(") - item.value.count(")")
                if depth <= 0:
                    joined.append(replace(pieces[0], value=", ".join(piece.value for piece in pieces)))
                    pieces, depth = [], 0
            else:
                joined += [*pieces, item]
                pieces, depth = [], 0
        return joined + pieces

    def text(self, default: str = "") -> str:
        if isinstance(self.value, str):
            if "\0" in self.value:
                self.fail("the text holds a NUL character")
            return str.__str__(self.value) or default
        if self.is_written:
            self.fail("expected text; put it in quotes")
        return default

    def name(self) -> str:
        name = self.text()
        if _CONTROL.search(name):
            self.fail("a name cannot hold a line break, a tab or another control character")
        return name

    def flag(self) -> bool:
        word = self.text().lower()
        if self.is_set and word not in BOOLS:
            self.fail(f"expected true or false, not {word!r}")
        return BOOLS.get(word, False)

    def count(self, default: T) -> int | T:
        if not self.is_set:
            return default
        text = self.text()
        if text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0:
            return int(text)
        self.fail(f"expected a whole number from 1 to 999999999, not {text!r}")
        return default

    def attempt(self, read: Callable[[], T]) -> T | None:
        """What `read` gives, or None with its error recorded here."""
        try:
            return read()
        except PplError as error:
            if error.code == "too_large":
                raise
            self.fail(" ".join(filter(None, (error.message, error.detail))))
        except ValueError as error:
            self.fail(str(error))
        return None

    def tree(self, scalar: Callable[[Any], Any] = lambda text: text) -> Any:
        """The value in plain lists and dicts, with its scalars still as text."""
        return _plain(self.value, scalar)


def nearest(name: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(name[:100].lower(), known, n=1):
        return f"did you mean {close[0]}?"
    return f"known here: {', '.join(known) or 'none'}"


def printable(text: str, most: int) -> str:
    return (text if len(text) <= most else text[:most] + "…").encode(errors="replace").decode()


def _plain(value: Any, scalar: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item, scalar) for name, item in value.items()}
    return [_plain(item, scalar) for item in value] if isinstance(value, list) else scalar(value)
