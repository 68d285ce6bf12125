"""One endpoint's jobs, in a SQLite file that several processes open. Every method blocks.

    queued ──> running ──> succeeded | failed        either of the first two ──> cancelled

Each change is on disk when its method returns. A job is marked as running before it starts, so that after a
crash it can only be found interrupted, and never runs again.
"""

import contextlib
import hashlib
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.home import try_lock

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA synchronous = FULL;
    PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS jobs (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        owner TEXT NOT NULL,            -- The digest of the key that made it.
        idempotency_key BLOB,
        fingerprint BLOB,               -- Of its input, if it has an idempotency key.
        is_json INTEGER NOT NULL,
        status TEXT NOT NULL,
        has_ended INTEGER NOT NULL,
        since REAL NOT NULL,            -- When it was accepted, and later when it ended.
        size INTEGER NOT NULL,          -- Of its content.
        UNIQUE (owner, idempotency_key)
    );
    CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status, owner);
    CREATE INDEX IF NOT EXISTS jobs_by_age ON jobs (since);
    CREATE INDEX IF NOT EXISTS jobs_by_owner ON jobs (owner, has_ended, since, size);
    -- The input, and later the output or error. It is apart so that a change of status does not copy it.
    CREATE TABLE IF NOT EXISTS contents (
        id TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
        content BLOB NOT NULL
    );
"""
_BUSY_SECONDS = 30

# A body, and whether it is JSON.
Input = tuple[bytes, bool]


class Taken(NamedTuple):
    id: str
    owner: str
    input: Input


class Report(NamedTuple):
    id: str
    status: Status
    # The output or the error, as JSON.
    result: bytes = b""


def failure(error: PplError) -> bytes:
    return msgspec.json.encode(error.envelope()["error"])


def interrupted() -> PplError:
    return PplError(
        "interrupted",
        "The job was interrupted, because its deployment or the gateway stopped while it ran.",
        detail="Some or all of its work may have been done. It will not run again.",
        suggestion="To try again, send it with a new Idempotency-Key.",
    )


class JobStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lead: int | None = None
        self._last_owner = ""

    def accepted_before(self, owner: str, idempotency_key: bytes, given: Input) -> Report | None:
        query = "SELECT id, status, fingerprint FROM jobs WHERE owner = ? AND idempotency_key = ?"
        if not (row := self._db.execute(query, (owner, idempotency_key)).fetchone()):
            return None
        if row[2] != _fingerprint(given):
            raise PplError(
                "conflict",
                "This Idempotency-Key was already used for another input.",
                suggestion="Use a new key for a new job.",
            )
        return Report(*row[:2])

    def add(self, owner: str, idempotency_key: bytes | None, given: Input) -> Report:
        body, is_json = given
        size = len(body)
        limits.JOB_BYTES.check(size, "The job's input")
        with self._transaction() as db:
            if idempotency_key and (earlier := self.accepted_before(owner, idempotency_key, given)):
                return earlier
            count, held = self._held_by(owner, has_ended=False)
            if count >= limits.JOBS.value or held + size > limits.JOB_BYTES.value:
                raise PplError(
                    "overloaded",
                    "This key has too many jobs waiting, so this one was not accepted.",
                    detail=f"It has {count:,}, with {held:,} bytes of input.",
                    suggestion="Try again when some have ended, or see: ppl docs get concepts/jobs",
                )
            job_id, fingerprint = f"job_{secrets.token_hex(16)}", idempotency_key and _fingerprint(given)
            db.execute(
                "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, 'queued', FALSE, ?, ?)",
                (job_id, owner, idempotency_key, fingerprint, is_json, time.time(), size),
            )
            db.execute("INSERT INTO contents VALUES (?, ?)", (job_id, body))
        return Report(job_id, "queued")

    def report(self, owner: str, job_id: str) -> Report:
        query = """
            SELECT id, status, CASE WHEN has_ended THEN content ELSE x'' END
            FROM jobs JOIN contents USING (id) WHERE id = ? AND owner = ?
        """
        if row := self._db.execute(query, (job_id, owner)).fetchone():
            return Report(*row)
        raise PplError(
            "not_found",
            "There is no such job.",
            detail="The id is wrong, another key made the job, or its result is no longer kept.",
            suggestion="ppl docs get concepts/jobs",
        )

    def cancel(self, owner: str, job_id: str) -> Report:
        """A job that has ended stays as it is."""
        self.report(owner, job_id)
        self.end(job_id, "cancelled")
        return self.report(owner, job_id)

    def take(self) -> Taken | None:
        """Marks the next key's oldest queued job as running. Only the process that leads may call this."""
        query = """
            SELECT id, owner, content, is_json FROM jobs JOIN contents USING (id)
            WHERE status = 'queued' AND owner > ? ORDER BY owner, seq LIMIT 1
        """
        with self._transaction() as db:
            row = db.execute(query, (self._last_owner,)).fetchone() or db.execute(query, ("",)).fetchone()
            if not row:
                return None
            db.execute("UPDATE jobs SET status = 'running' WHERE id = ?", row[:1])
        self._last_owner = row[1]
        return Taken(row[0], row[1], (row[2], bool(row[3])))

    def put_back(self, job_id: str) -> None:
        """For a job that was taken, but of which nothing ran."""
        self._db.execute("UPDATE jobs SET status = 'queued' WHERE id = ? AND status = 'running'", (job_id,))

    def has_unfinished(self) -> bool:
        query = "SELECT 1 FROM jobs WHERE status IN ('queued', 'running') LIMIT 1"
        return bool(self._db.execute(query).fetchone())

    def running(self) -> set[str]:
        return {job_id for (job_id,) in self._db.execute("SELECT id FROM jobs WHERE status = 'running'")}

    def end(self, job_id: str, status: Status, result: bytes = b"") -> None:
        try:
            with self._transaction():
                self._end(job_id, status, result)
        except sqlite3.DataError:  # SQLite holds no value past a thousand million bytes.
            self.end(
                job_id, "failed", failure(PplError("too_large", "The job's output is too large to keep."))
            )

    def expire(self) -> None:
        seconds = limits.JOB_AGE.value
        old = "SELECT id, status FROM jobs WHERE since < ? AND status != 'running'"
        late = PplError("timeout", f"The job's turn did not come within {seconds:,} s, so it never ran.")
        with self._transaction() as db:
            for job_id, status in db.execute(old, (time.time() - seconds,)).fetchall():
                if status == "queued":
                    self._end(job_id, "failed", failure(late))
                else:
                    db.execute("DELETE FROM jobs WHERE id = ?", (job_id,))

    def lead(self) -> bool:
        """Whether this process may run the jobs. One at a time may, until it resigns or dies."""
        if self._lead is None:
            with contextlib.ExitStack() as undo:
                lock = os.open(self._folder(), os.O_RDONLY)
                undo.callback(os.close, lock)
                if not try_lock(lock):
                    return False
                # A leader resigns only when its jobs have ended, so whoever ran these has died.
                for job_id in self.running():
                    self.end(job_id, "failed", failure(interrupted()))
                self._lead = lock
                undo.pop_all()
        return True

    def resign(self) -> None:
        if self._lead is not None:
            os.close(self._lead)
            self._lead = None

    def close(self) -> None:
        self.resign()
        if db := vars(self).pop("_db", None):
            db.close()

    @cached_property
    def _db(self) -> sqlite3.Connection:
        self._folder()
        db = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
        db.executescript(_SCHEMA)
        return db

    def _folder(self) -> Path:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._path.parent

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _end(self, job_id: str, status: Status, result: bytes) -> None:
        """The owner's oldest results make room for this one."""
        db = self._db
        row = db.execute("SELECT owner FROM jobs WHERE id = ? AND NOT has_ended", (job_id,)).fetchone()
        if not row:
            return
        count, held = self._held_by(row[0], has_ended=True)
        oldest = "SELECT id, size FROM jobs WHERE owner = ? AND has_ended = TRUE ORDER BY since LIMIT 1"
        while count and (count >= limits.JOBS.value or held + len(result) > limits.JOB_BYTES.value):
            dropped, size = db.execute(oldest, row).fetchone()
            db.execute("DELETE FROM jobs WHERE id = ?", (dropped,))
            count, held = count - 1, held - size
        db.execute(
            "UPDATE jobs SET status = ?, has_ended = TRUE, since = ?, size = ? WHERE id = ?",
            (status, time.time(), len(result), job_id),
        )
        db.execute("UPDATE contents SET content = ? WHERE id = ?", (result, job_id))

    def _held_by(self, owner: str, has_ended: bool) -> tuple[int, int]:
        """The number of such jobs, and their bytes."""
        query = "SELECT count(*), coalesce(sum(size), 0) FROM jobs WHERE owner = ? AND has_ended = ?"
        count, size = self._db.execute(query, (owner, has_ended)).fetchone()
        return count, size


def _fingerprint(given: Input) -> bytes:
    return hashlib.sha256(given[0]).digest()
