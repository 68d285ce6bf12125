"""The embedded database."""

import contextlib
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event

from ppl.errors import PplError


def engines(file: Path) -> tuple[Engine, Engine]:
    """One for reading and one for writing."""
    _require_fts5()
    file.touch(0o600)
    engine = create_engine(URL.create("sqlite", database=str(file)), max_overflow=-1, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # The driver would otherwise begin a transaction only at the first write, and none for DDL.
        connection.isolation_level = None
        for pragma in ("busy_timeout=10000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
        )

    return engine, engine.execution_options(writes=True)


def _require_fts5() -> None:
    """Only the first migration uses FTS5, but every new database and every backup runs it."""
    with contextlib.closing(sqlite3.connect(":memory:")) as trial:
        try:
            trial.execute("CREATE VIRTUAL TABLE trial USING fts5(text, tokenize='trigram')")
        except sqlite3.OperationalError as error:
            raise PplError(
                "unavailable",
                f"This Python's SQLite, {sqlite3.sqlite_version}, cannot hold a workspace.",
                detail=f"It takes SQLite 3.34 or newer, built with FTS5: {error}",
                suggestion="Install ppl under another Python, such as one from `uv python install`.",
            ) from None
