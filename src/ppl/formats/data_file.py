"""A file of many values, as JSON Lines or a table, for `--each` and for evals."""

import codecs
import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import TextIO

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.suggestions import WithFlag

_MANUAL = "ppl docs get concepts/many-inputs"


class DataFile:
    def __init__(self, path: Path, name: str, encoding: str | None) -> None:
        """`name` is what its owner calls it, and its ending tells the format."""
        self._path, self.name = path, name
        self._ending = PurePath(name).suffix.lower()
        self.is_table = self._ending in (".csv", ".tsv", ".tab")
        with path.open("rb") as stream:
            is_utf16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        self._encoding = encoding or ("utf-16" if is_utf16 else "utf-8-sig")
        with self.opened(errors="replace") as text:
            if "\0" in text.read(limits.KB):
                raise self._unreadable("is not text", "Unpack it, or save it as CSV or JSON Lines in UTF-8.")

    @contextlib.contextmanager
    def opened(self, errors: str = "strict") -> Iterator[TextIO]:
        try:
            text = self._path.open(encoding=self._encoding, errors=errors, newline="")
        except LookupError:
            message = f"There is no text encoding named {self._encoding[:100]}."
            raise PplError("usage", message, fields={"--encoding": "unknown"}) from None
        try:
            with text:
                yield text
        except UnicodeError as error:
            raise self._undecodable(error) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers. Pass each to `decoded`."""
        limit, is_first = limits.CALL_BODY.value, True
        with self.opened(errors="surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, limit + 1), ""), 1):
                if len(line) > limit:
                    limits.CALL_BODY.check(len(line), f"Line {number:,} of {self.name}")
                # Files that were joined end to end each bring their own byte order mark.
                if value := line.removeprefix("\ufeff").strip():
                    if is_first:
                        self._require_json_lines(value)
                    is_first = False
                    yield number, value

    def _require_json_lines(self, first_line: str) -> None:
        """Another kind of file would give nothing but errors."""
        if first_line in ("[", "{"):
            advice = "Put one value on each line, as jq -c '.[]' does."
            raise self._unreadable("is one JSON document, not JSON Lines", advice)
        if self._ending not in (".jsonl", ".ndjson"):
            try:
                msgspec.json.decode(first_line)
            except (ValueError, RecursionError):
                advice = (
                    "JSON Lines has one JSON value on each line. A table's name must end in .csv or .tsv."
                )
                raise self._unreadable("does not start with a line of JSON", advice) from None

    def _undecodable(self, error: UnicodeError) -> PplError:
        message = f"{self.name} is not {self._encoding.removesuffix('-sig').upper()} text."
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f"See near {error.object[max(error.start - 20, 0) : error.end + 20]!r}. "
        detail = (
            f"{near}Save it as UTF-8, or name its encoding. Excel's plain CSV is cp1252 in Western languages."
        )
        suggestion = WithFlag("--encoding", "cp1252") if self._encoding == "utf-8-sig" else _MANUAL
        return PplError("invalid", message, detail=detail, suggestion=suggestion)

    def _unreadable(self, problem: str, advice: str) -> PplError:
        return PplError("invalid", f"{self.name} {problem}.", detail=advice, suggestion=_MANUAL)


def decoded(line: str, number: int) -> str:
    """Checked line by line, so that a byte that does not decode spoils only its own."""
    try:
        line.encode()
    except UnicodeEncodeError:
        advice = "Save the file as UTF-8, or name its --encoding."
        raise PplError(
            "invalid", f"Line {number:,} has bytes that are not text.", suggestion=advice
        ) from None
    return line
