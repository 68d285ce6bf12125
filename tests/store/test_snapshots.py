"""Reading a folder that untrusted code writes to."""

import contextlib
import fcntl
import itertools
import os
import sqlite3
import subprocess
import sys
import time

import pytest

from harness import eventually
from ppl import archive, limits
from ppl.home import Home
from ppl.store.blobs import Blobs
from ppl.store.snapshots import Capture

# Each transaction changes pages all over the file, and keeps the sum at zero.
WRITER = """
import os, random, sqlite3, sys
path, mode, reconnects = sys.argv[1:]
def connect():
    db = sqlite3.connect(path, timeout=60)
    db.executescript(f"pragma journal_mode={mode}; pragma synchronous=off; pragma cache_size=5;"
                     "pragma wal_autocheckpoint=20")
    return db
db = connect()
with db:
    db.execute("create table t (amount, padding)")
    db.execute("create index i on t (padding)")
    db.executemany("insert into t values (0, randomblob(500))", [()] * 5000)
open(path + ".ready", "w").close()
while True:
    with db:
        for amount in [1, -1] * 10:
            db.execute("update t set amount = amount + ?, padding = randomblob(500) where rowid = ?",
                       (amount, random.randint(1, 5000)))
    if reconnects:
        db.close()
        db = connect()
"""


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


@pytest.fixture
def blobs(tmp_path):
    return Blobs(Home(tmp_path))


@pytest.fixture
def copy(tmp_path, volume, blobs):
    numbers = itertools.count()

    def copy():
        (folder := tmp_path / f"copy-{next(numbers)}").mkdir()
        with blobs.uncollected() as staging:
            Capture(blobs, staging).read(volume).write_to(folder, is_durable=False)
        return folder

    return copy


@pytest.mark.slow
@pytest.mark.parametrize("reconnects", ["", "yes"])
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_database_is_whole_when_copied_under_writes(volume, copy, mode, reconnects):
    with subprocess.Popen([sys.executable, "-c", WRITER, volume / "app.db", mode, reconnects]) as writer:
        try:
            eventually((volume / "app.db.ready").exists)
            for _ in range(10):
                with contextlib.closing(sqlite3.connect(copy() / "app.db")) as db:
                    assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
                    assert db.execute("select count(*), sum(amount) from t").fetchall() == [(5000, 0)]
            assert writer.poll() is None
        finally:
            writer.kill()


@pytest.mark.slow
def test_a_database_that_stays_locked_is_copied_at_rest(volume, copy):
    code = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.executescript('pragma locking_mode=exclusive; pragma journal_mode=wal;'"
        "'create table t as select 7');"
        "print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", code, volume / "app.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with contextlib.closing(sqlite3.connect(copy() / "app.db")) as db:
            assert db.execute("select * from t").fetchall() == [(7,)]


def test_locked_databases_share_one_wait(tmp_path, volume, blobs, monkeypatch):
    def locked(descriptor, operation, *where):
        if operation != fcntl.LOCK_UN:
            raise BlockingIOError

    for name in "abc":
        (volume / name).write_bytes(b"SQLite format 3\0")
    monkeypatch.setattr(fcntl, "lockf", locked)
    capture = Capture(blobs, tmp_path, patience=0.01)
    assert len(capture.read(volume).entries) == 3 and capture.patience <= 0
    monkeypatch.setattr(time, "sleep", None)
    assert len(capture.read(volume).entries) == 3
    monkeypatch.setattr(capture, "_add", lambda chunk: os.urandom(8).hex())
    with pytest.raises(OSError, match="stays locked and keeps changing"):
        capture.read(volume)


def test_no_link_is_followed_and_odd_files_cost_nothing(tmp_path, volume, blobs, copy):
    (outside := tmp_path / "outside").mkdir()
    (outside / "key").write_text("private")
    (volume / "folder").symlink_to(outside)
    (volume / "app.db").write_bytes(b"SQLite format 3\0 and then nonsense")
    for name in ("file", "app.db-wal", "app.db-shm"):
        (volume / name).symlink_to(outside / "key")
    os.mkfifo(volume / "pipe")
    (volume / "empty").mkdir()
    with open(volume / "sparse", "wb") as file:
        file.seek(9 * limits.MB)
        file.write(b"end")
    os.link(volume / "sparse", volume / "twin")

    with blobs.uncollected() as staging:
        tree = Capture(blobs, staging).read(volume)
        stored = b"".join(path.read_bytes() for path in staging.iterdir())
        (tmp_path / "tar").write_bytes(b"".join(tree.as_tar()))
    assert b"private" not in stored
    archive.unpack(tmp_path / "tar", tmp_path / "saved", limits.FILE)
    assert sorted(os.listdir(tmp_path / "saved")) == ["app.db", "empty", "sparse", "twin"]
    assert (tmp_path / "saved/twin").read_bytes() == bytes(9 * limits.MB) + b"end"

    (volume / os.fsdecode(b"\xff")).write_text("not text")
    restored = copy()
    assert (restored / "folder").readlink() == outside
    assert (restored / "twin").samefile(restored / "sparse")
    assert (restored / os.fsdecode(b"\xff")).read_text() == "not text"


def test_only_the_chunk_that_changed_is_stored_again(volume, blobs):
    def new_blobs():
        with blobs.uncollected() as staging:
            capture = Capture(blobs, staging)
            _, files = capture.store(capture.read(volume))
            new = [digest for digest in files if not blobs.path(digest).exists()]
            blobs.keep_files(files)
        return len(new)

    (volume / "large").write_bytes(os.urandom(9 * limits.MB))
    assert (new_blobs(), new_blobs()) == (4, 0)
    with open(volume / "large", "r+b") as file:
        file.write(b"changed")
    # With the list of entries.
    assert new_blobs() == 2
