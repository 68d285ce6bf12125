"""CSV as spreadsheets save it, read as values of a type. It holds one row in memory at a time."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from ppl import limits
from ppl.errors import PplError
from ppl.typelang.catalogue import INTEGER_RANGES, LARGEST_FLOATS, is_maybe, structure_of
from ppl.typelang.literals import from_scalars
from ppl.typelang.types import Atom, Map, Named, Record, Type

_MANUAL = "ppl docs get concepts/many-inputs"
_DELIMITERS = ",;\t|"
# For a file of one column, in which a spreadsheet quotes only its own locale's delimiter.
_NO_DELIMITER = "\x1f"
_MOST_TITLE_ROWS = 30
_SEP_LINE = re.compile(r'"?sep=.\s*"?\s*', re.DOTALL)
# These spellings can mean one number only. 1,234 could mean two, so it is not among them.
_GROUPED_BY_COMMAS = re.compile(r"[+-]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})")
_GROUPED_BY_POINTS = re.compile(r"[+-]?\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,})")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPING_SPACE = re.compile(r"(?<=\d)[ \xa0\u202f'](?=\d{3}\b)")


class Row(NamedTuple):
    line: int
    cells: list[str]
    # Why it could not be split into cells.
    fault: str = ""


class _Header(NamedTuple):
    row: Row
    delimiter: str
    is_spaced: bool


class Table:
    """A record or a map takes its fields from the columns of those names. Any other type takes one column."""

    def __init__(self, text: TextIO, name: str, type_: Type) -> None:
        csv.field_size_limit(limits.CALL_BODY.value)
        self._text, self._name, self._type = text, name, type_
        self._shape = _unwrapped(type_)
        self._header = self._find_header()
        titles = [cell.strip() for cell in self._header.row.cells]
        # The place of the column for each field.
        self._places = self._match(titles)
        self.unused = [
            each for place, each in enumerate(titles) if each and place not in self._places.values()
        ]

    def rows(self) -> Iterator[Row]:
        """Those under the header that are not empty."""
        header = self._header
        return (row for row in self._split(header.delimiter, header.is_spaced) if row.line > header.row.line)

    def value(self, row: Row) -> Any:
        """In JSON form."""
        width, where = len(self._header.row.cells), f"Line {row.line:,} of {self._name}"
        if row.fault:
            raise PplError("invalid", f"{where} is not valid CSV.", detail=row.fault, suggestion=_MANUAL)
        if any(cell.strip() for cell in row.cells[width:]):
            message = f"{where} has {len(row.cells)} cells, and the header has {width}."
            raise PplError(
                "invalid", message, suggestion="Put quotes around a cell that holds the delimiter."
            )
        # A spreadsheet may leave out the empty cells at the end of a row.
        cells = row.cells + [""] * (width - len(row.cells))
        try:
            return from_scalars(self._tree({key: cells[at] for key, at in self._places.items()}), self._type)
        except PplError as error:
            message = f"{where} is not of the graph's input type, {self._type}."
            raise PplError("type_mismatch", message, detail=error.message, suggestion=_MANUAL) from None

    def _tree(self, cells: dict[str, str]) -> Any:
        match self._shape:
            case Record(fields, optional):
                given = (field for field in fields if cells.get(field[0]) or field[0] not in optional)
                return {name: self._plain(cells.get(name, ""), type_) for name, type_ in given}
            case Map(item):
                return {name: self._plain(cell, item) for name, cell in cells.items() if cell}
        (cell,) = cells.values()
        return self._plain(cell, self._type)

    def _plain(self, cell: str, type_: Type) -> str:
        """The cell without what a spreadsheet's locale or platform added to it."""
        atom = _unwrapped(type_.parts[0] if is_maybe(type_) else type_)
        if not (isinstance(atom, Atom) and (atom.name in INTEGER_RANGES or atom.name in LARGEST_FLOATS)):
            return cell.replace("\r\n", "\n")
        number = _GROUPING_SPACE.sub("", cell.strip().replace("\N{MINUS SIGN}", "-"))
        if _GROUPED_BY_COMMAS.fullmatch(number):
            number = number.replace(",", "")
        elif _GROUPED_BY_POINTS.fullmatch(number):
            number = number.replace(".", "").replace(",", ".")
        elif _DECIMAL_COMMA.fullmatch(number) and not self._may_be_thousands(number, atom):
            number = number.replace(",", ".")
        return re.sub(r"(?<=\d)\.0{1,2}$", "", number) if atom.name in INTEGER_RANGES else number

    def _may_be_thousands(self, number: str, atom: Atom) -> bool:
        """Semicolons part the cells where the comma is the decimal mark."""
        is_decimal = self._header.delimiter == ";" and atom.name in LARGEST_FLOATS
        return not is_decimal and bool(_THOUSANDS.fullmatch(number))

    def _split(self, delimiter: str, is_spaced: bool) -> Iterator[Row]:
        self._text.seek(0)
        reader = csv.reader(self._text, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
        while True:
            line = reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > line:
                    # Nobody can tell how many rows it has swallowed.
                    message = f"A quote on line {line:,} of {self._name} is never closed."
                    raise PplError("invalid", message, suggestion='Close it, or double it: "".') from None
                yield Row(line, [], str(error))
                continue
            if "".join(cells).strip() and not (line == 1 and _SEP_LINE.fullmatch(delimiter.join(cells))):
                yield Row(line, cells)

    def _find_header(self) -> _Header:
        """For a record, the row that names most of its fields. Otherwise the first."""
        found = []
        for delimiter in _DELIMITERS:
            try:
                for row in itertools.islice(self._split(delimiter, is_spaced=False), _MOST_TITLE_ROWS):
                    found.append((row, delimiter))
            except PplError:
                continue
        if not found:
            raise PplError("invalid", f"{self._name} has no header row.", suggestion=_MANUAL)
        row, delimiter = max(found, key=lambda each: self._likeness(each[0]))
        if len(row.cells) == 1:
            return _Header(row, _NO_DELIMITER, is_spaced=False)
        return _Header(row, delimiter, is_spaced=all(cell.startswith(" ") for cell in row.cells[1:]))

    def _likeness(self, row: Row) -> tuple[int, int, int]:
        names = self._shape.names if isinstance(self._shape, Record) else ()
        return len(set(map(_folded, names)).intersection(map(_folded, row.cells))), -row.line, len(row.cells)

    def _match(self, titles: list[str]) -> dict[str, int]:
        shape, named = self._shape, [title for title in titles if title]
        places = {}
        for name in shape.names if isinstance(shape, Record) else named:
            fitting = [at for at, title in enumerate(titles) if title == name]
            fitting = fitting or [at for at, title in enumerate(titles) if _folded(title) == _folded(name)]
            if len(fitting) > 1:
                raise self._misfit(f"has {len(fitting)} columns named {name}", named)
            if fitting:
                places[name] = fitting[0]
        if isinstance(shape, Record):
            needed = [name for name, type_ in shape.fields if name in shape.required and not is_maybe(type_)]
            if missing := [name for name in (needed if places else shape.names) if name not in places]:
                raise self._misfit(f"has no column named {', '.join(missing)}", named)
        elif not isinstance(shape, Map) and len(places) != 1:
            raise self._misfit(f"has {len(places)} columns, and the graph takes one value", named)
        elif all(re.fullmatch(r"[-+0-9.,]+|[\[{(].*", title) for title in named):
            raise self._misfit("starts with a value, and its first row must be a header", named)
        return places

    def _misfit(self, problem: str, titles: list[str]) -> PplError:
        shown = ", ".join(titles)[:300]
        detail = f"The graph takes {self._type}. Line {self._header.row.line} has: {shown}"
        return PplError("invalid", f"{self._name} {problem}.", detail=detail, suggestion=_MANUAL)


def _folded(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.strip().strip('"').casefold())


def _unwrapped(type_: Type) -> Type:
    while isinstance(type_, Named):
        type_ = structure_of(type_)
    return type_
