"""One endpoint's last 30 days, in a SQLite file that several processes open. Every method blocks.

Writers only add to what is there, so two gateways can serve one endpoint, and none needs the server.
"""

import contextlib
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest

import msgspec
from msgspec import Struct

from ppl.home import Home
from ppl.runtime.reports import Failure

MINUTE, HOUR, DAY = 60, 3600, 86_400
KEPT_SECONDS = 30 * DAY
# A call is counted in a row of each length. This says for how long rows of that length are kept.
_TIERS = {MINUTE: DAY, 30 * MINUTE: KEPT_SECONDS}
# How many different errors are kept. As many refusals are kept besides.
ERRORS_PER_DEPLOYMENT, _ERRORS_PER_ENDPOINT = 20, 500
_GRAVITY = (None, "healthy", "degraded", "failing")
_BUSY_SECONDS = 3
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS figures (
        seconds, start, deployment_id, figures, PRIMARY KEY (seconds, start, deployment_id)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS errors (
        deployment_id, is_refusal, count, first_at, time, code, text, vertex, call_id,
        UNIQUE (deployment_id, vertex, code, text)
    );
"""
_ADD_ERROR = """
    INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (deployment_id, vertex, code, text)
    DO UPDATE SET count = count + excluded.count, time = excluded.time, call_id = excluded.call_id
"""
# Refusals are ranked apart, so that one caller's bad requests cannot push out the deployment's own errors.
_DROP_ERRORS = f"""
    DELETE FROM errors WHERE time < ? OR rowid IN (
        SELECT id FROM (
            SELECT rowid AS id,
                row_number() OVER (PARTITION BY is_refusal, deployment_id ORDER BY time DESC) AS own,
                row_number() OVER (PARTITION BY is_refusal ORDER BY time DESC) AS overall
            FROM errors
        ) WHERE own > {ERRORS_PER_DEPLOYMENT} OR overall > {_ERRORS_PER_ENDPOINT}
    )
"""


class Figures(Struct, omit_defaults=True):
    """The calls that ended in some period. The figures of two periods, or two processes, add up."""

    calls: int = 0
    errors: int = 0
    refused: int = 0
    # The caller left, and nothing suggests that the deployment was at fault.
    abandoned: int = 0
    # The counts of a `Histogram` of their times. These are stored, so its buckets cannot change.
    durations: list[int] = []
    # The worst that the server saw. It is None while idle, and while the server is down.
    health: str | None = None

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(
            self.calls + other.calls,
            self.errors + other.errors,
            self.refused + other.refused,
            self.abandoned + other.abandoned,
            list(map(sum, zip_longest(self.durations, other.durations, fillvalue=0))),
            max(self.health, other.health, key=_GRAVITY.index),
        )


class Repeated(Struct):
    """Equal errors, counted together."""

    deployment_id: str
    is_refusal: bool
    count: int
    first_at: float
    latest: Failure


_decode = msgspec.msgpack.Decoder(Figures).decode


class History:
    """Its methods raise `sqlite3.Error` or `OSError` when the disk is full, or the file is damaged."""

    def __init__(self, home: Home, endpoint_id: str) -> None:
        self.path = home.endpoints / endpoint_id / "history.db"

    def add(
        self, deployment_id: str, minutes: Mapping[int, Figures], errors: Iterable[Repeated] = ()
    ) -> None:
        """`minutes` is by their start. What has grown too old is dropped."""
        stored = "SELECT figures FROM figures WHERE seconds = ? AND start = ? AND deployment_id = ?"
        with self._opened() as db:
            db.execute("BEGIN IMMEDIATE")
            for seconds, kept in _TIERS.items():
                for start, figures in minutes.items():
                    key = seconds, start - start % seconds, deployment_id
                    row = db.execute(stored, key).fetchone()
                    total = msgspec.msgpack.encode(_decode(row[0]) + figures if row else figures)
                    db.execute("REPLACE INTO figures VALUES (?, ?, ?, ?)", (*key, total))
                db.execute(
                    "DELETE FROM figures WHERE seconds = ? AND start < ?", (seconds, time.time() - kept)
                )
            for each in errors:
                *counts, latest = msgspec.structs.astuple(each)
                db.execute(_ADD_ERROR, (*counts, *msgspec.structs.astuple(latest)))
            db.execute(_DROP_ERRORS, [time.time() - KEPT_SECONDS])

    def expire(self) -> None:
        if self.path.exists():
            self.add("", {})

    def timeline(self, since: int, step: int) -> dict[int, Figures]:
        """All deployments together, by the start of each period that has anything, oldest first."""
        tier = max(seconds for seconds in _TIERS if step % seconds == 0)
        query = "SELECT start, figures FROM figures WHERE seconds = ? AND start >= ? ORDER BY start"
        periods: dict[int, Figures] = {}
        with self._opened() as db:
            for start, figures in db.execute(query, (tier, since)).fetchall():
                period = start - start % step
                periods[period] = periods.get(period, Figures()) + _decode(figures)
        return periods

    def last_hour_of(self, deployment_id: str) -> Figures:
        """The last hour in which the deployment has figures, however long ago that was."""
        query = "SELECT start, figures FROM figures WHERE seconds = ? AND deployment_id = ? ORDER BY start"
        with self._opened() as db:
            for seconds in _TIERS:
                if rows := db.execute(query, (seconds, deployment_id)).fetchall():
                    return sum(
                        (_decode(each) for start, each in rows if start > rows[-1][0] - HOUR), Figures()
                    )
        return Figures()

    def errors(self, since: float) -> list[Repeated]:
        """Those that were last seen after `since`, newest first."""
        with self._opened() as db:
            rows = db.execute("SELECT * FROM errors WHERE time >= ? ORDER BY time DESC", [since]).fetchall()
        return [
            Repeated(owner, bool(is_refusal), count, first_at, _failure(latest))
            for owner, is_refusal, count, first_at, *latest in rows
        ]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self.path, _BUSY_SECONDS)) as db, db:
                db.executescript(_SCHEMA)
                yield db
        except sqlite3.DatabaseError as error:
            # A damaged file is set aside, or nothing would ever be recorded again.
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.path.replace(self.path.with_suffix(".damaged"))
            raise


def _failure(row: list[object]) -> Failure:
    return msgspec.convert(dict(zip(Failure.__struct_fields__, row, strict=True)), Failure)
