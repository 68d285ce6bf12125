"""The inputs that `--each` names: JSON Lines, CSV or a folder. Each is read only when its turn comes."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ppl import limits
from ppl.cli.readers import as_text, read_file
from ppl.errors import PplError
from ppl.formats.data_file import DataFile, decoded
from ppl.formats.table import Row, Table, folded
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import BYTES, STRING, Record, Type
from ppl.typelang.values import data_url

_CLUTTER = ("Thumbs.db", "desktop.ini", "__MACOSX")


class Input(NamedTuple):
    # Gives its JSON, or raises what is wrong with it.
    read: Callable[[], str]
    # What its result says of it: `line` or `file`, and `kept`.
    about: dict[str, Any]


@dataclass
class Inputs:
    # Each call starts from the first.
    all: Callable[[], Iterator[Input]]
    # It changes whenever they do.
    digest: str
    warnings: list[str] = field(default_factory=list)


def inputs_at(
    path: Path, type_: Type, encoding: str | None = None, validates: bool = False, keep: Sequence[str] = ()
) -> Inputs:
    """`keep` names the columns or keys to copy to the results."""
    if path.is_dir():
        return Inputs(partial(_files, path, type_), _digest_of_folder(path))
    with path.open("rb") as stream:
        digest = " ".join(
            [hashlib.file_digest(stream, "sha256").hexdigest(), str(encoding), *map(repr, keep)]
        )
    file = DataFile(path, path.name, encoding)
    beside = [name for name in keep if not _is_taken(name, type_)]
    if not file.is_table:
        return Inputs(partial(_lines, file, keep, beside if isinstance(type_, Record) else []), digest)
    with file.opened() as text:
        table = Table(text, path.name, type_, beside=beside)
        places, unused = {name: table.place_of(name) for name in keep}, ", ".join(table.unused)[:300]
    warnings = [f"The graph has no input for these columns: {unused}."] if unused else []
    return Inputs(partial(_rows, file, type_, validates, places, beside), digest, warnings)


def _is_taken(column: str, type_: Type) -> bool:
    """A column that is kept still goes to a record that has such a field."""
    return isinstance(type_, Record) and folded(column) in map(folded, type_.names)


def _lines(file: DataFile, keep: Sequence[str], beside: list[str]) -> Iterator[Input]:
    """The gateway judges whether each is JSON. The keys in `beside` are not sent."""
    for number, line in file.lines():
        about: dict[str, Any] = {"line": number}
        read = partial(decoded, line, number)
        if keep:
            try:
                entries = msgspec.json.decode(read(), type=dict[str, msgspec.Raw])
            except (PplError, msgspec.DecodeError, RecursionError):
                entries = {}
            about["kept"] = {name: entries.get(name) for name in keep}
            if entries.keys() & beside:
                sent = msgspec.json.encode({key: each for key, each in entries.items() if key not in beside})
                read = partial(bytes.decode, sent)
        yield Input(read, about)


def _rows(
    file: DataFile, type_: Type, validates: bool, kept: dict[str, int], beside: list[str]
) -> Iterator[Input]:
    """`kept` has the place of each column to keep."""

    def read(row: Row) -> str:
        return msgspec.json.encode(table.value(row)).decode()

    with file.opened() as text:
        table = Table(text, file.name, type_, validates, beside)
        for row in table.rows():
            cells = {name: row.cells[at] if at < len(row.cells) else "" for name, at in kept.items()}
            yield Input(partial(read, row), {"line": row.line} | ({"kept": cells} if cells else {}))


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
        yield Input(
            partial(read, path), {"file": os.fsencode(path.relative_to(folder)).decode(errors="replace")}
        )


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
