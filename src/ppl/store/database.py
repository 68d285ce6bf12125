"""Connections and transactions, on SQLite or PostgreSQL."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url
from sqlalchemy.orm import Session

from ppl.errors import PplError


class Database:
    def __init__(self, file: Path, url: str = "") -> None:
        """With no `url`, it is SQLite in `file`."""
        self.engine = _postgres(url) if url else _sqlite(file)
        self._snapshots = (
            self.engine.execution_options(isolation_level="REPEATABLE READ") if url else self.engine
        )
        # One server owns a workspace, so its writers can take turns here. That makes every transaction
        # serial on both databases: what a service has checked stays true until it commits.
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent view. It waits for no writer."""
        with _as_unavailable(), Session(self._snapshots, expire_on_commit=False) as db:
            yield db

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        """Commits on leaving, unless the block raises or has rolled back."""
        writer = self.engine.execution_options(writes=True)
        with self._turn, _as_unavailable(), Session(writer, expire_on_commit=False) as db:
            yield db
            db.commit()

    def close(self) -> None:
        self.engine.dispose()


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (exc.OperationalError, exc.TimeoutError) as error:
        raise PplError(
            "unavailable",
            "The workspace's database cannot be used right now.",
            detail=str(getattr(error, "orig", error)).strip(),
            suggestion="ppl docs get troubleshooting/server",
        ) from error


def _sqlite(file: Path) -> Engine:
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

    return engine


def _postgres(url: str) -> Engine:
    address = make_url(url).set(drivername="postgresql+psycopg")
    return create_engine(address, pool_pre_ping=True, max_overflow=25, hide_parameters=True)
