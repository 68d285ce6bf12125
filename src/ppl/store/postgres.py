"""A team's database. No error from here holds the URL, since that holds a password."""

import contextlib
from importlib.util import find_spec
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, exc, text

from ppl.errors import PplError

_MANUAL = "ppl docs get concepts/shared-server"
_OWNER_LOCK = int.from_bytes(b"ppl")
# Each connection also looks in the schema of pg_trgm, which hosted databases keep apart.
_SESSION = """
    SELECT set_config('search_path', concat_ws(',', nullif(path, ''), extnamespace::regnamespace), false)
        FROM pg_extension, current_setting('search_path') AS path WHERE extname = 'pg_trgm';
    SET jit = off;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3
"""


def engines(url: str) -> tuple[Engine, Engine]:
    """Checks that the database suits ppl, and gives an engine for reading and one for writing."""
    if find_spec("psycopg") is None:
        raise PplError(
            "unavailable",
            "PPL_DATABASE_URL is set, but ppl was installed without its PostgreSQL driver.",
            suggestion="Install ppl again with the extra: ppl-platform[postgres]",
        )
    reader = _engine(url, pool_size=10, max_overflow=15, isolation_level="REPEATABLE READ")
    # Every write goes through the one connection that holds the lock, so none is made after it is lost.
    writer = _engine(url, pool_size=1, max_overflow=0, isolation_level="READ COMMITTED")
    event.listen(writer, "connect", _take_ownership)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(writer.dispose)
        with _first_connection(writer) as connection:
            _require_utf8(connection)
            _require_extension(connection)
            connection.commit()
        on_failure.pop_all()
    return reader, writer


def _engine(url: str, **pool: Any) -> Engine:
    from ppl.store.postgres_driver import WatchedConnection, settings_of

    settings = settings_of(url)
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: WatchedConnection.connect(**settings),
        pool_pre_ping=True,
        hide_parameters=True,
        **pool,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(_SESSION)
        connection.commit()

    return engine


def _take_ownership(connection: Any, _: object) -> None:
    from psycopg.errors import LockNotAvailable

    try:
        # The session of a server that was just killed takes a moment to end.
        connection.execute(f"SET LOCAL lock_timeout = '1s'; SELECT pg_advisory_lock({_OWNER_LOCK})")
    except LockNotAvailable:
        connection.close()
        raise PplError(
            "conflict",
            "Another ppl server is using this database.",
            detail="A workspace has one server. People and agents on other machines log in to it.",
            suggestion="ppl login --server URL",
        ) from None
    connection.commit()


def _first_connection(engine: Engine) -> Connection:
    try:
        return engine.connect()
    except exc.DBAPIError as error:
        raise PplError(
            "unavailable",
            "The server cannot connect to the database that PPL_DATABASE_URL names.",
            detail=str(error.orig).strip(),
            suggestion=_MANUAL,
        ) from None


def _require_utf8(connection: Connection) -> None:
    if (encoding := connection.scalar(text("SELECT getdatabaseencoding()"))) != "UTF8":
        raise PplError(
            "invalid",
            f"The database's encoding is {encoding}, and names in every script need UTF8.",
            suggestion="createdb --template template0 --encoding UTF8 --locale C.UTF-8 NAME",
        )


def _require_extension(connection: Connection) -> None:
    """Only the early migrations use pg_trgm, but every new database runs them."""
    if connection.scalar(text("SELECT to_regproc('show_trgm')")):
        return
    installed_in = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_trgm'"
    if schema := connection.scalar(text(installed_in)):
        raise PplError(
            "unavailable",
            f"The pg_trgm extension is in the schema {schema}, which the server's account may not use.",
            suggestion=f"As that schema's owner, run: GRANT USAGE ON SCHEMA {schema} TO ACCOUNT",
        )
    try:
        connection.execute(text("CREATE EXTENSION pg_trgm"))
    except exc.DBAPIError as error:
        raise PplError(
            "unavailable",
            "The database lacks the pg_trgm extension, and the server cannot add it.",
            detail=str(error.orig).strip(),
            suggestion="Install PostgreSQL's contrib modules, and as the owner run: CREATE EXTENSION pg_trgm",
        ) from None
