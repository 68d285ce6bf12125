"""Copies a workspace's rows from one database to another, of either kind."""

from collections.abc import Callable

from sqlalchemy import TableClause, column, delete, func, insert, select, table
from sqlalchemy.orm import Session
from sqlalchemy.schema import Table as Schema

from ppl.store.base import Json, Table
from ppl.store.identity import Identity
from ppl.store.oversight import KeptAnswer

_BATCH = 500


def count_records(db: Session) -> int:
    """Counts the records with ids. The audit log is left out, because making a backup adds to it."""
    counted = [each for each in _tables() if "seq" in each.columns and each.name != "audit_entries"]
    return sum(db.scalar(select(func.count()).select_from(each)) or 0 for each in counted)


def replace_rows(source: Session, target: Session, reencrypt: Callable[[str], str] = str) -> None:
    """Give `target` the rows of `source` and no others. Both have this release's schema."""
    target.execute(delete(KeptAnswer))
    for schema in reversed(_tables()):
        target.execute(delete(schema))
    for schema in _tables():
        stored = _as_stored(schema)
        encrypted = [each.name for each in schema.columns if each.name.startswith("encrypted")]
        for batch in source.execute(select(stored).execution_options(yield_per=_BATCH)).partitions():
            rows = [row._asdict() for row in batch]
            for row in rows:
                row.update({name: reencrypt(row[name]) for name in encrypted if row[name]})
            target.execute(insert(stored), rows)
        if target.get_bind().dialect.name == "postgresql":
            _advance_sequence(target, schema)


def _tables() -> list[Schema]:
    # A database keeps its own identity, and kept answers are a day's cache that only one key can read.
    local = (Identity.__tablename__, KeptAnswer.__tablename__)
    return [each for each in Table.metadata.sorted_tables if each.name not in local]


def _as_stored(schema: Schema) -> TableClause:
    """JSON stays the text that it is, so a copy never depends on how this release would parse it."""
    columns = (
        column(each.name, None if isinstance(each.type, Json) else each.type) for each in schema.columns
    )
    return table(schema.name, *columns)


def _advance_sequence(db: Session, schema: Schema) -> None:
    if (serial := schema.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(schema.name, serial.name)
        # The sequence only moves forward, because a rollback restores the old rows but not its position.
        db.execute(select(func.setval(sequence, func.greatest(func.max(serial), func.nextval(sequence)))))
