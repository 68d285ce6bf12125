"""Transactions, on the embedded SQLite or on PostgreSQL."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, select
from sqlalchemy.orm import Session

from ppl.errors import PplError
from ppl.store import postgres


class Database:
    def __init__(self, file: Path, url: str = "") -> None:
        """With no `url`, it is SQLite in `file`."""
        # The home or an unpacked backup. A migration finds the key and the built folders here.
        self.folder = file.parent
        with _as_unavailable():
            self._reader, self._writer = postgres.engines(url) if url else _sqlite_engines(file)
        # One server owns a workspace, so its writers can take turns here. That makes every transaction
        # serial on both databases: what a service has checked stays true until it commits.
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent view. It waits for no writer."""
        with _as_unavailable(), Session(self._reader, expire_on_commit=False) as db:
            yield db

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        """Commits on leaving, unless the block raises or has rolled back."""
        with self._turn, _as_unavailable(), Session(self._writer, expire_on_commit=False) as db:
            yield db
            db.commit()

    def keep_ownership(self) -> None:
        """Reconnects the writer after PostgreSQL restarts, which takes this server's advisory lock again."""
        if self._writer.dialect.name == "postgresql" and not self._turn.locked():
            with self.writing() as db:
                db.execute(select(1))

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as error:
        if not _is_outage(error):
            raise
        raise PplError(
            "unavailable",
            "The workspace's database cannot be used right now.",
            # SQLite calls it an I/O error when there is no room for the index of its log.
            detail="database or disk is full"
            if getattr(getattr(error, "orig", None), "sqlite_errorname", "") == "SQLITE_IOERR_SHMSIZE"
            else str(getattr(error, "orig", error)).strip(),
            suggestion="ppl docs get troubleshooting/server",
        ) from error


def _is_outage(error: exc.DBAPIError | exc.TimeoutError) -> bool:
    """Tells a database that cannot be used from a faulty statement, which is a bug."""
    if isinstance(error, exc.OperationalError | exc.TimeoutError) or error.connection_invalidated:
        return True
    is_damaged_file = type(error) is exc.DatabaseError
    is_read_only_or_denied = getattr(error.orig, "sqlstate", "") in ("25006", "42501")
    return is_damaged_file or is_read_only_or_denied


def _sqlite_engines(file: Path) -> tuple[Engine, Engine]:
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
