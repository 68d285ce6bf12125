"""pandas: a DataFrame is a list of rows, and a Series is a list, or a map if its index holds labels."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ppl.typelang.arrays import EXACT_IN_DOUBLE
from ppl.typelang.types import List, Map, union
from ppl.worker.faults import Misuse
from ppl.worker.hints.forms import Form, is_subclass, loaded


def is_table(kind: Any) -> bool:
    return is_subclass(kind, (loaded("pandas", "DataFrame"), loaded("pandas", "Series")))


def table_form(kind: type, cell: Form, incoming: bool) -> Form:
    """`cell` is the form of a value that has no hint."""
    is_frame = issubclass(kind, loaded("pandas", "DataFrame"))
    type_ = List(Map(cell.type)) if is_frame else union([List(cell.type), Map(cell.type)])
    if incoming:
        return Form(type_, _frame if is_frame else _series)
    return Form(type_, lambda value: cell.convert(plain(value) if is_table(type(value)) else value))


def plain(table: Any) -> Any:
    """As lists and dicts. The cells are still objects such as timestamps."""
    if table.ndim == 2:
        return _rows(table)
    if not _has_labels(table.index):
        return _cells(table)
    labels = list(map(_label, table.index))
    if table.index.nlevels == 1 and len(set(labels)) == len(labels):
        return dict(zip(labels, _cells(table)))
    return _rows(table.to_frame("value" if table.name is None else table.name))


def rows_if_frame(value: Any) -> Any:
    """For a hint such as `list[dict]`. Iterating over a DataFrame would give the names of its columns."""
    return _rows(value) if isinstance(value, loaded("pandas", "DataFrame")) else value


def _frame(rows: list[dict[str, Any]]) -> Any:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: _series([row.get(name) for row in rows]) for name in names}
    return loaded("pandas", "DataFrame")(columns, index=range(len(rows)))


def _series(values: Any) -> Any:
    """With the dtype that pandas picks, unless that is a float which would round a whole number."""
    make = loaded("pandas", "Series")
    series = make(values)
    cells = values.values() if isinstance(values, dict) else values
    if series.dtype.kind == "f" and any(type(each) is int and abs(each) > EXACT_IN_DOUBLE for each in cells):
        return make(values, dtype=object)
    return series


def _rows(frame: Any) -> list[dict[str, Any]]:
    # Column by column, since pandas gives a whole row one dtype, which would make its integers floats.
    columns = [(_label(name), _cells(column)) for name, column in frame.items()]
    if _has_labels(index := frame.index):
        unnamed = "index" if index.nlevels == 1 else "level_{}"
        levels = [
            (unnamed.format(at) if name is None else _label(name), _cells(index.get_level_values(at)))
            for at, name in enumerate(index.names)
        ]
        # set_index(drop=False) leaves the same column in both places.
        columns = [level for level in levels if level not in columns] + columns
    names = [name for name, _ in columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Misuse(
            f"returned a table with more than one column named {repeated[0]!r}",
            "A row is a JSON object, so each column, and each level of the index, needs a name of its own.",
        )
    if not columns:
        return [{} for _ in index]
    return [dict(zip(names, row)) for row in zip(*(cells for _, cells in columns))]


def _has_labels(index: Any) -> bool:
    """Whole numbers with no name are taken for row numbers, such as filtering and sorting leave."""
    return index.name is not None or (len(index) > 0 and index.dtype.kind not in "iu")


def _cells(column: Any) -> list[Any]:
    as_text = (loaded("pandas", "Period"), loaded("pandas", "Interval"))
    # A categorical column with gaps would give its integers as floats.
    cells: list[Any] = column.astype(object).tolist()
    if column.dtype.kind != "O":
        return cells
    return [str(each) if isinstance(each, as_text) else each for each in cells]


def _label(label: Any) -> str:
    if isinstance(label, tuple):
        return ".".join(filter(None, map(_label, label)))
    return label.isoformat() if hasattr(label, "isoformat") else str(label)
