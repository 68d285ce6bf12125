"""CSV as spreadsheets save it, read as values of a type. It holds one row in memory at a time."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TextIO

from ppl import limits
from ppl.errors import PplError
from ppl.formats.locales import Kind, Locale
from ppl.typelang.catalogue import INTEGER_RANGES, LARGEST_FLOATS, is_maybe, unwrapped
from ppl.typelang.literals import Quoted, from_scalars, from_scalars_loosely
from ppl.typelang.types import BOOL, CHAR, DOUBLE, STRING, Atom, Enum, Map, Named, Record, Type, Union, Var

_MANUAL = "ppl docs get concepts/many-inputs"
_DELIMITERS = ",;\t|"
# For a file of one column, in which a spreadsheet quotes only its own locale's delimiter.
_NO_DELIMITER = "\x1f"
_MOST_TITLE_ROWS = 30
# So many rows are read ahead, to learn how the file spells numbers and dates.
_SAMPLE_ROWS = 1000
_SEP_LINE = re.compile(r'"?sep=.\s*"?\s*', re.DOTALL)
# The name Null, the code 007 and the telephone number +4930 stay text in a column that may hold text.
_LIKELY_TEXT = re.compile(r"null|~|[0+]\d+", re.IGNORECASE)
# What passes for a number where no type says that it is one. A code such as 007 or 555 123 does not.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_COMMA_NUMBER = re.compile(r"-?(0|[1-9][0-9]*),[0-9]+([eE][+-]?[0-9]+)?")
_GROUPED_NUMBER = re.compile(
    r"-?[1-9][0-9]{0,2}((([,\s'][0-9]{3})+\.|([.\s'][0-9]{3})+,)[0-9]+|([,\xa0\u202f][0-9]{3})+)"
)
# How R, pandas and spreadsheets mark a gap in a column of numbers or Bools.
_GAPS = ("na", "nan", "n/a", "#n/a", "<na>", "null")
# A column with a union of these is read as the first that fits.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys([*LARGEST_FLOATS, "Decimal"], "real"),
    **dict.fromkeys(INTEGER_RANGES, "integer"),
    "Date": "date",
    "Time": "time",
    "DateTime": "datetime",
}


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

    def __init__(
        self, text: TextIO, name: str, type_: Type, validates: bool = False, beside: Collection[str] = ()
    ) -> None:
        """If the function `validates` its input, a cell that is not of its type is left for it to judge.

        `beside` names columns that are no part of the value.
        """
        self._beside = set(map(folded, beside))
        self._read = from_scalars_loosely if validates else from_scalars
        csv.field_size_limit(limits.CALL_BODY.value)
        self._text, self._name, self._type = text, name, type_
        # The name, for the middle of a sentence.
        self._object = re.sub("^The (?=body$|form's )", "the ", name)
        self._shape = unwrapped(type_)
        self._header = self._find_header()
        for title in beside:
            self.place_of(title)
        titles = ["" if folded(cell) in self._beside else cell.strip() for cell in self._header.row.cells]
        # The place of the column for each field.
        self._places = self._match(titles)
        self.unused = [
            each for place, each in enumerate(titles) if each and place not in self._places.values()
        ]
        fields = self._shape.names if isinstance(self._shape, Record) else ()
        self.unfilled = [name for name in fields if name not in self._places]
        self._members = {name: _members_of(self._type_of(name)) for name in self._places}
        self._inferred = self._infer_types()
        self._members |= {name: [type_] for name, type_ in self._inferred.items()}
        self._kinds = {name: _kinds_of(members) for name, members in self._members.items()}
        self._locale = Locale(self._samples(), self._header.delimiter)

    def rows(self) -> Iterator[Row]:
        """Those under the header that are not empty."""
        return filter(_is_filled, self._all_rows())

    def place_of(self, title: str) -> int:
        titles = self._header.row.cells
        if folded(title) not in map(folded, titles):
            raise self._misfit(f"has no column named {title}", titles)
        return titles.index(title) if title in titles else list(map(folded, titles)).index(folded(title))

    def value(self, row: Row) -> Any:
        """In JSON form."""
        width, where = len(self._header.row.cells), f"Line {row.line:,} of {self._object}"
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
            return self._read(self._tree({key: cells[at] for key, at in self._places.items()}), self._type)
        except PplError as error:
            message = f"{where} is not of the graph's input type, {self._type}."
            raise PplError("type_mismatch", message, detail=error.message, suggestion=_MANUAL) from None

    def _tree(self, cells: dict[str, str]) -> Any:
        plain = {name: self._plain(name, cell) for name, cell in cells.items()}
        match self._shape:
            case Record(_, optional):
                given = (name for name in self._shape.names if cells.get(name) or name not in optional)
                return {name: plain.get(name, "") for name in given}
            case Map():
                return {name: cell for name, cell in plain.items() if cells[name]}
        (cell,) = plain.values()
        return cell

    def _plain(self, name: str, cell: str) -> str:
        """The cell without what a spreadsheet's locale or platform added to it."""
        members, inferred = self._members[name], self._inferred.get(name)
        if inferred in (BOOL, DOUBLE) and cell.strip().lower() in _GAPS:
            return "null"
        if inferred == BOOL:
            return cell.strip().lower()
        if inferred == STRING and cell and not cell.startswith(("[", "{")):
            return Quoted(cell.replace("\r\n", "\n"))
        if _LIKELY_TEXT.fullmatch(cell) and any(_has_text(member, cell) for member in members):
            return Quoted(cell)
        for kind in self._kinds[name]:
            if plain := self._locale.plain(cell, kind):
                if inferred == DOUBLE and _loses_digits(plain):
                    advice = "Give the column the type Decimal or String, or send it as text in JSON."
                    raise PplError("invalid", f"As a float, {plain[:40]} would lose digits. {advice}")
                return plain
        return cell.strip() if self._kinds[name] and STRING not in members else cell.replace("\r\n", "\n")

    def _type_of(self, column: str) -> Type:
        match self._shape:
            case Record(fields):
                return dict(fields)[column]
            case Map(item):
                return item
        return self._type

    def _infer_types(self) -> dict[str, Type]:
        """A column that may hold anything has numbers or Bools if all its cells do, and otherwise text."""
        untyped = [name for name, members in self._members.items() if isinstance(members[0], Var)]
        seen: dict[str, set[Type]] = {name: set() for name in untyped}
        for row in self.rows() if untyped else ():
            for name, types in seen.items():
                at = self._places[name]
                if STRING not in types and at < len(row.cells) and (cell := row.cells[at].strip()):
                    types.update(_apparent_types(cell, self._header.delimiter))
        return {name: types.pop() if len(types) == 1 else STRING for name, types in seen.items()}

    def _all_rows(self) -> Iterator[Row]:
        header = self._header
        return (row for row in self._split(header.delimiter, header.is_spaced) if row.line > header.row.line)

    def _samples(self) -> Iterator[tuple[str, Kind]]:
        for row in itertools.islice(self.rows(), _SAMPLE_ROWS):
            # In a row with too many cells, nobody knows which belongs to which column.
            if not any(row.cells[len(self._header.row.cells) :]):
                for name, at in self._places.items():
                    if at < len(row.cells):
                        yield from ((row.cells[at], kind) for kind in self._kinds[name])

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
                    message = f"A quote on line {line:,} of {self._object} is never closed."
                    raise PplError("invalid", message, suggestion='Close it, or double it: "".') from None
                yield Row(line, [], str(error))
                continue
            if cells and not (line == 1 and _SEP_LINE.fullmatch(delimiter.join(cells))):
                yield Row(line, cells)

    def _find_header(self) -> _Header:
        """For a record, the row that names most of its fields. Otherwise the first."""
        found = []
        for delimiter in _DELIMITERS:
            try:
                rows = filter(_is_filled, self._split(delimiter, is_spaced=False))
                for row in itertools.islice(rows, _MOST_TITLE_ROWS):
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
        wanted = self._beside.union(map(folded, names))
        return len(wanted.intersection(map(folded, row.cells))), -row.line, len(row.cells)

    def _match(self, titles: list[str]) -> dict[str, int]:
        shape, named = self._shape, [title for title in titles if title]
        places = {}
        for name in shape.names if isinstance(shape, Record) else named:
            fitting = [at for at, title in enumerate(titles) if title == name]
            fitting = fitting or [at for at, title in enumerate(titles) if folded(title) == folded(name)]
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


class _Frame(Table):
    """A whole table with no types, such as a DataFrame's. No row, column or cell of it may go missing."""

    def rows(self) -> Iterator[Row]:
        """Also those whose cells are all empty, but for the ones that spreadsheets leave at the end."""
        # A line of spaces has no delimiter, so it is a row only in a table of one column.
        is_wide = len(self._header.row.cells) > 1
        rows = [row for row in self._all_rows() if _is_filled(row) or len(row.cells) > 1 or not is_wide]
        while rows and not _is_filled(rows[-1]):
            rows.pop()
        return iter(rows)

    def _tree(self, cells: dict[str, str]) -> Any:
        tree = {name: self._plain(name, cell) if cell.strip() else None for name, cell in cells.items()}
        return tree if isinstance(self._shape, Map) else next(iter(tree.values()))

    def _plain(self, name: str, cell: str) -> str:
        plain = super()._plain(name, cell)
        return Quoted(plain) if self._inferred[name] == STRING else plain

    def _match(self, titles: list[str]) -> dict[str, int]:
        if len(titles) == 1 and any(map(self._has_columns_below, _DELIMITERS)):
            problem = "seems to start with a title. Remove it, or quote the cells if they are one column"
            raise self._misfit(problem, titles)
        places = super()._match(titles)
        if isinstance(self._shape, Map) and not all(titles):
            filled = {at for row in self.rows() for at, cell in enumerate(row.cells) if cell.strip()}
            if titles[0] and not any(titles[1:]) and filled - {0}:
                raise self._misfit("starts with a title, and its first row must be a header", titles[:1])
            # As pandas names a column with no title, such as the index that it wrote.
            places |= {f"Unnamed: {at}": at for at, title in enumerate(titles) if not title and at in filled}
        return dict(sorted(places.items(), key=lambda place: place[1]))

    def _has_columns_below(self, delimiter: str) -> bool:
        """Whether a row of words comes further down, and the rows after it have as many cells."""
        with suppress(PplError):
            rows = itertools.islice(filter(_is_filled, self._split(delimiter, False)), _SAMPLE_ROWS)
            cells = (row.cells for row in rows if row.cells != ["```"])
            below = list(itertools.dropwhile(lambda each: len(each) < 2, cells))
            is_table = len(below) > 1 and len(set(map(len, below))) == 1
            return is_table and all(re.search(r"^$|[^\W\d]", cell) for cell in below[0])
        return False


def read_rows(text: str, name: str, row_type: Type, validates: bool = False) -> list[Any]:
    """Every row of a table, in JSON form. The first faulty row is an error."""
    is_untyped = isinstance(row_type.item if isinstance(row_type, Map) else row_type, Var)
    table = (_Frame if is_untyped else Table)(io.StringIO(text, newline=""), name, row_type, validates)
    if table.unused and table.unfilled:
        # There is no way to warn of a misspelt column here, and its field would get its default.
        message = f"{name} has no column named {', '.join(table.unfilled)}, and some that fit no field."
        raise PplError("invalid", message, detail=", ".join(table.unused)[:300], suggestion=_MANUAL)
    return [table.value(row) for row in table.rows()]


def _is_filled(row: Row) -> bool:
    return bool(row.fault or "".join(row.cells).strip())


def _apparent_types(cell: str, delimiter: str) -> list[Type]:
    """The type that a cell looks like, as a list of one. Empty if the cell marks a missing value."""
    is_plain = _PLAIN_NUMBER.fullmatch(cell) or (delimiter != "," and _COMMA_NUMBER.fullmatch(cell))
    if is_plain or _GROUPED_NUMBER.fullmatch(cell):
        return [DOUBLE]
    return [] if cell.lower() in _GAPS else [BOOL if cell.lower() in ("true", "false") else STRING]


def _loses_digits(number: str) -> bool:
    """A whole number stays exact. A float that was printed at length, as NumPy does, reads back the same."""
    if len(number) <= 15 or number.lstrip("+-").isdecimal():
        return False
    digits, real = _digits(number), float(number)
    return digits not in (_digits(repr(real)), _digits(f"{real:.{max(len(digits) - 1, 0)}e}"))


def _digits(number: str) -> str:
    return number.lower().partition("e")[0].replace(".", "").strip("+-0")


def folded(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.strip().strip('"').casefold())


def _members_of(type_: Type) -> list[Type]:
    """The types that a cell's value may have, apart from null."""
    if is_maybe(type_) or isinstance(type_, Union):
        return [member for part in type_.parts for member in _members_of(part)]
    return [type_]


def _kinds_of(members: list[Type]) -> list[Kind]:
    names = {member.name for member in members if isinstance(member, Atom | Named)}
    if STRING in members:
        # Among texts, `555 123` or `1/2/24` is more likely a code than a number or a date.
        names = {name for name in names if _KINDS.get(name) == "real"}
    return list(dict.fromkeys(kind for name, kind in _KINDS.items() if name in names))


def _has_text(type_: Type, text: str) -> bool:
    return type_ in (STRING, CHAR) or (isinstance(type_, Enum) and text in type_.values)
