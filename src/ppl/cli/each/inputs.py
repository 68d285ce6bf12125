"""The inputs that `--each` names: JSON Lines, CSV or a folder. Each is read only when its turn comes."""

import codecs
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec

from ppl import limits
from ppl.cli.readers import as_text, read_file
from ppl.errors import PplError
from ppl.formats.table import Row, Table
from ppl.suggestions import WithFlag
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import BYTES, STRING, Type
from ppl.typelang.values import data_url

_MANUAL = "ppl docs get concepts/many-inputs"
_CLUTTER = ("Thumbs.db", "desktop.ini", "__MACOSX")
_TABLES = (".csv", ".tsv", ".tab")


class Input(NamedTuple):
    # Gives its JSON, or raises what is wrong with it.
    read: Callable[[], str]
    # Its path inside a folder.
    file: str = ""


@dataclass
class Inputs:
    # Each call starts from the first.
    all: Callable[[], Iterator[Input]]
    # It changes whenever they do.
    digest: str
    warnings: list[str] = field(default_factory=list)


def inputs_at(path: Path, type_: Type, encoding: str | None = None, validates: bool = False) -> Inputs:
    if path.is_dir():
        return Inputs(partial(_files, path, type_), _digest_of_folder(path))
    with path.open("rb") as stream:
        is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        digest = f"{hashlib.file_digest(stream, 'sha256').hexdigest()} {encoding}"
    encoding = encoding or ("utf-16" if is_utf16 else "utf-8-sig")
    with _opened(path, encoding, errors="replace") as text:
        if "\0" in text.read(limits.KB):
            raise _unreadable(path, "is not text", "Unpack it, or save it as CSV or JSON Lines in UTF-8.")
    if path.suffix.lower() not in _TABLES:
        return Inputs(partial(_lines, path, encoding), digest)
    with _opened(path, encoding) as text:
        unused = ", ".join(Table(text, path.name, type_).unused)[:300]
    warnings = [f"The graph has no input for these columns: {unused}."] if unused else []
    return Inputs(partial(_rows, path, encoding, type_, validates), digest, warnings)


@contextlib.contextmanager
def _opened(path: Path, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    try:
        text = path.open(encoding=encoding, errors=errors, newline="")
    except LookupError:
        message = f"There is no text encoding named {encoding[:100]}."
        raise PplError("usage", message, fields={"--encoding": "unknown"}) from None
    try:
        with text:
            yield text
    except UnicodeError as error:
        raise _undecodable(path, encoding, error) from None


def _undecodable(path: Path, encoding: str, error: UnicodeError) -> PplError:
    message = f"{path.name} is not {encoding.removesuffix('-sig').upper()} text."
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f"See near {error.object[max(error.start - 20, 0) : error.end + 20]!r}. "
    detail = (
        f"{near}Save it as UTF-8, or name its encoding. Excel's plain CSV is cp1252 in Western languages."
    )
    suggestion = WithFlag("--encoding", "cp1252") if encoding == "utf-8-sig" else _MANUAL
    return PplError("invalid", message, detail=detail, suggestion=suggestion)


def _lines(path: Path, encoding: str) -> Iterator[Input]:
    """The gateway judges whether each is JSON. A byte that does not decode spoils only its own line."""
    limit, is_first = limits.CALL_BODY.value, True
    with _opened(path, encoding, errors="surrogateescape") as text:
        for number, line in enumerate(iter(partial(text.readline, limit + 1), ""), 1):
            if len(line) > limit:
                limits.CALL_BODY.check(len(line), f"Line {number:,} of {path.name}")
            # Files that were joined end to end each bring their own byte order mark.
            if value := line.removeprefix("\ufeff").strip():
                if is_first:
                    _require_json_lines(path, value)
                is_first = False
                yield Input(partial(_decoded, value, number))


def _require_json_lines(path: Path, first_line: str) -> None:
    """Another kind of file would give nothing but errors."""
    if first_line in ("[", "{"):
        advice = "Put one value on each line, as jq -c '.[]' does."
        raise _unreadable(path, "is one JSON document, not JSON Lines", advice)
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        try:
            msgspec.json.decode(first_line)
        except (ValueError, RecursionError):
            advice = "JSON Lines has one JSON value on each line. A table's name must end in .csv or .tsv."
            raise _unreadable(path, "does not start with a line of JSON", advice) from None


def _decoded(line: str, number: int) -> str:
    try:
        line.encode()
    except UnicodeEncodeError:
        advice = "Save the file as UTF-8, or name its --encoding."
        raise PplError(
            "invalid", f"Line {number:,} has bytes that are not text.", suggestion=advice
        ) from None
    return line


def _rows(path: Path, encoding: str, type_: Type, validates: bool) -> Iterator[Input]:
    def read(row: Row) -> str:
        return msgspec.json.encode(table.value(row)).decode()

    with _opened(path, encoding) as text:
        table = Table(text, path.name, type_, validates)
        yield from (Input(partial(read, row)) for row in table.rows())


def _files(folder: Path, type_: Type) -> Iterator[Input]:
    def read(path: Path) -> str:
        content = read_file(path, limits.CALL_BODY)
        if type_ == BYTES:
            return msgspec.json.encode(data_url(content, path.name)).decode()
        if is_binary(type_):
            return msgspec.json.encode(content).decode()
        text = as_text(content, "The file")
        return msgspec.json.encode(text).decode() if type_ == STRING else text

    for path in _walk(folder):
        yield Input(partial(read, path), os.fsencode(path.relative_to(folder)).decode(errors="replace"))


def _walk(folder: Path) -> Iterator[Path]:
    for name in sorted(os.listdir(folder)):
        if not name.startswith(".") and name not in _CLUTTER:
            if (path := folder / name).is_file():
                yield path
            elif path.is_dir() and not path.is_symlink():
                yield from _walk(path)


def _digest_of_folder(folder: Path) -> str:
    """Reading every file twice would be slow, so its size and time stand for its content."""
    digest = hashlib.sha256()
    for path in _walk(folder):
        status = path.stat()
        name = os.fsencode(path.relative_to(folder))
        digest.update(b"%b\0%d %d\0" % (name, status.st_size, status.st_mtime_ns))
    return digest.hexdigest()


def _unreadable(path: Path, problem: str, advice: str) -> PplError:
    return PplError("invalid", f"{path.name} {problem}.", detail=advice, suggestion=_MANUAL)
