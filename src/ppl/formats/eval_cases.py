"""An eval's cases: read from a user's file, and stored as JSON Lines."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from ppl.errors import PplError
from ppl.formats.data_file import DataFile, decoded
from ppl.formats.table import Table
from ppl.typelang.types import Record, Type, record

_MANUAL = "ppl docs get concepts/evals"


class EvalCase(Struct, omit_defaults=True):
    # Both stay JSON, so that each number keeps its spelling.
    input: Raw
    expect: Raw
    tolerance: Annotated[float, Meta(ge=0)] = 0

    @property
    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


_decode = msgspec.json.Decoder(EvalCase).decode


def stored_cases(path: Path) -> Iterator[EvalCase]:
    with path.open("rb") as lines:
        yield from map(_decode, lines)


def cases_in_lines(file: DataFile) -> Iterator[EvalCase]:
    for number, line in file.lines():
        try:
            yield _decode(decoded(line, number))
        except (msgspec.DecodeError, RecursionError) as error:
            message = f'Line {number:,} of {file.name} is not a case, {{"input": ..., "expect": ...}}.'
            raise PplError("invalid", message, detail=str(error), suggestion=_MANUAL) from None


def cases_in_table(
    file: DataFile, takes: Type, expects: Type, validates: bool, warn: Callable[[str], None]
) -> Iterator[EvalCase]:
    """The column `expect` is read as `expects`, and the others as `--each` reads them."""
    with file.opened() as text:
        column = record({"expect": expects})
        try:
            answers = Table(text, file.name, column)
        except PplError as error:
            error.detail = error.detail.removeprefix(f"The graph takes {column}. ")
            raise
        # A graph that takes one value gets the column `input`, or else the only other one.
        is_named = "input" in map(str.lower, answers.unused) and not isinstance(takes, Record)
        whole = record({"input": takes}) if is_named else takes
        inputs, blank = Table(text, file.name, whole, validates, beside=["expect"]), 0
        if inputs.unused:
            warn(f"The graph has no input for these columns: {', '.join(inputs.unused)[:300]}.")
        for row in inputs.rows():
            value = inputs.value(row)["input"] if is_named else inputs.value(row)
            try:
                expect = answers.value(row)["expect"]
            except PplError as error:
                error.message = f"On line {row.line:,} of {file.name}, expect is not of the type {expects}."
                raise
            if expect in ("", None) and not blank:
                warn(f"On line {(blank := row.line):,}, and perhaps later ones, expect is empty.")
            yield EvalCase(Raw(msgspec.json.encode(value)), Raw(msgspec.json.encode(expect)))
