"""Reads YAML for every file format. Scalars stay text until a declared type says what they mean."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.cyaml import CParser
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from ppl import limits
from ppl.errors import PplError
from ppl.formats.document import LinedDict, LinedList, Node, Problems
from ppl.formats.text import decode, pasting_fault
from ppl.typelang.literals import Quoted

# Room for the deepest type, below the keys that lead to it.
_KEY_LEVELS = 16
_QUOTE = "put the value in quotes"
# Both parsers may accept these and disagree: YAML 1.1's line breaks, a second BOM, and odd anchors.
_READ_DIFFERENTLY = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]|[\s\S]\xef\xbb\xbf|[&*][\w-]++[:?%@`]")
# The compiled parser's complaints about what YAML 1.2 allows.
_FALSE_ALARMS = re.compile("unexpected ':'|Unicode|block scalar|anchor|alias|directive|tag")
# The Python parser reads this much in under a second.
_SMALL_BYTES = 64 * 1024


def read_yaml(content: bytes, file: str, manual_page: str) -> Node:
    """Neither of ruamel's parsers will do alone.

    The compiled one refuses valid files, such as `{component: builtin:pick}` or JSON with an escaped
    emoji. The Python one reads those and explains faults better, but takes ten times as long.
    """
    limits.MANIFEST.check(len(content), file)
    if not _READ_DIFFERENTLY.search(content):
        problems = Problems(file, manual_page)
        try:
            value = _Composer(iter(CParser(content).get_event, None), problems).document()
            return Node(value, "", 1, problems)
        except (YAMLError, UnicodeError) as error:
            if len(content) > _SMALL_BYTES and _is_surely_a_fault(error, content):
                raise _refusal(error, content, problems) from None
    return read_in_python(content, file, manual_page)


def read_in_python(content: bytes, file: str, manual_page: str) -> Node:
    problems = Problems(file, manual_page)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = _Composer(YAML(typ="base", pure=True).parse(content), problems).document()
    # ruamel asserts on a %YAML version that it does not know, and calls chr() on any escape.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise _refusal(error, content, problems) from None
    return Node(value, "", 1, problems)


def _is_surely_a_fault(error: Exception, content: bytes) -> bool:
    """Whether the Python parser would also refuse what the compiled one has."""
    if not isinstance(error, MarkedYAMLError):
        return isinstance(error, ReaderError)
    complaint = f"{error.context} {error.problem}"
    # YAML 1.2 also allows an empty key, and a question mark in text between brackets.
    near = _line_to_fault(error, content)[-4:]
    is_at_odd_key = "parsing" in complaint and ("?" in near or near.endswith(":"))
    return not (is_at_odd_key or _FALSE_ALARMS.search(complaint))


def _refusal(error: Exception, content: bytes, problems: Problems) -> PplError:
    if isinstance(error, MarkedYAMLError):
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 0
        problems.add("", line, pasting_fault(content, line) or _explain(error, content))
    elif isinstance(error, ReaderError):
        line = content.count(b"\n", 0, error.position) + 1
        problems.add("", line, f"{error.reason}; save the file as UTF-8 text")
    else:
        problems.add("", 0, f"not YAML: {error}")
    return problems.error()


def _line_to_fault(error: MarkedYAMLError, content: bytes) -> str:
    """The faulty line, up to and including the character that the parser stopped at."""
    mark, lines = error.problem_mark, re.split("\r\n?|\n", decode(content))
    return lines[mark.line][: mark.column + 1] if mark and mark.line < len(lines) else ""


def _explain(error: MarkedYAMLError, content: bytes) -> str:
    if _line_to_fault(error, content).endswith("\t"):
        return "a tab is not allowed here; use spaces"
    start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    context = f" {error.context}{start}" if error.context else ""
    return f"{error.problem}{context}; check the indentation, or {_QUOTE}"


class _Composer:
    """Builds the tree from events, counting its size and depth as they would be with aliases expanded."""

    def __init__(self, stream: Iterator[events.Event], problems: Problems) -> None:
        self._events = stream
        self._problems = problems
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._deepest = 0
        self._most_bytes = limits.MANIFEST.value
        self._most_levels = limits.TYPE_NESTING.value + _KEY_LEVELS

    def document(self) -> Any:
        value = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                found = self._value(next(self._events), "", 0)
                if value is None:
                    value = found
                elif found != "":
                    self._problems.add("", _line(event), "a second document starts here; keep to one")
        return value

    def _value(self, event: Any, key: str, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                self._problems.add(key, _line(event), f"*{event.anchor} names no finished anchor; {_QUOTE}")
                return ""
            value, size, height = self._anchors[event.anchor]
            self._grow(size, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._problems.add(key, _line(event), f"YAML reads a leading ! as a tag; {_QUOTE}")
        size, outer_deepest, self._deepest = self._size, self._deepest, depth
        self._grow(1, depth)
        if isinstance(event, events.MappingStartEvent):
            value = self._mapping(key, depth + 1)
        elif isinstance(event, events.SequenceStartEvent):
            value = self._sequence(key, depth + 1)
        else:
            value = self._scalar(event, key)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size, self._deepest - depth)
        self._deepest = max(self._deepest, outer_deepest)
        return value

    def _scalar(self, event: Any, key: str) -> str:
        text: str = event.value
        self._grow(len(text), 0)
        if event.style == '"':
            try:  # JSON writes a character beyond the first plane as two escapes.
                text = text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeError:
                self._problems.add(key, _line(event), "an escape gives half of a character")
                text = ""
        return Quoted(text) if event.style or event.tag else text

    def _sequence(self, key: str, depth: int) -> LinedList:
        items = LinedList()
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            items.lines.append(_line(event))
            items.append(self._value(event, f"{key[:200]}[{len(items)}]", depth))
        return items

    def _mapping(self, key: str, depth: int) -> LinedDict:
        entries = LinedDict()
        merged: list[Any] = []
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            name = self._value(event, key, depth)
            inner = f"{key[:200]}.{name}" if key else f"{name}"
            value = self._value(next(self._events), inner, depth)
            if not isinstance(name, str):
                self._problems.add(key, _line(event), f"a key must be text; {_QUOTE}")
            elif name in entries:
                self._problems.add(inner, _line(event), f"repeated key, first on line {entries.lines[name]}")
            elif name == "<<" and not isinstance(name, Quoted):
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(each, LinedDict) for each in merged):
                    self._problems.add(inner, _line(event), "<< merges mappings only")
                    merged = []
            else:
                entries[str.__str__(name)] = value
                entries.lines[name] = _line(event)
                if isinstance(name, Quoted):
                    entries.quoted.add(name)
        for other in merged:
            entries.quoted |= other.quoted
            for name in other:
                entries.setdefault(name, other[name])
                entries.lines.setdefault(name, other.lines[name])
        return entries

    def _grow(self, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if self._size > self._most_bytes:
            limits.MANIFEST.check(self._size, f"{self._problems.file}, with its aliases expanded,")
        if depth > self._most_levels:
            raise PplError(
                "too_large",
                f"{self._problems.file} nests deeper than {self._most_levels} levels.",
                detail=f"The limit is {_KEY_LEVELS} more than {limits.TYPE_NESTING.variable}.",
                suggestion="ppl docs get reference/limits",
            )


def _line(event: events.Event) -> int:
    return int(event.start_mark.line) + 1
