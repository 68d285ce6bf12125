"""Documents in SQLite, and a full-text index of their passages."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS documents (name TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(document UNINDEXED, text, tokenize = porter);
"""


@dataclass
class Passage:
    document: str
    text: str


def split(text: str) -> list[str]:
    """One passage for each paragraph."""
    paragraphs = text.replace("\r\n", "\n").split("\n\n")
    return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.strip()]


class Library:
    """Only the documents are precious. The passages can always be made again from them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as db:
            db.executescript(_SCHEMA)

    def names(self) -> list[str]:
        with self._transaction() as db:
            return [name for (name,) in db.execute("SELECT name FROM documents ORDER BY name")]

    def put(self, name: str, text: str) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO documents VALUES (?, ?)", (name, text))
            db.execute("DELETE FROM passages WHERE document = ?", (name,))
            _index(db, name, text)

    def delete(self, name: str) -> bool:
        """Whether there was such a document."""
        with self._transaction() as db:
            db.execute("DELETE FROM passages WHERE document = ?", (name,))
            return db.execute("DELETE FROM documents WHERE name = ?", (name,)).rowcount > 0

    def search(self, question: str, count: int) -> list[Passage]:
        """The best passages by BM25, among those that have any word of the question."""
        # Quotes keep a word such as NOT from being read as query syntax.
        words = ['"' + word.replace('"', '""') + '"' for word in question.replace("\0", " ").split()]
        if not words:
            return []
        with self._transaction() as db:
            query = "SELECT document, text FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT ?"
            return [Passage(*row) for row in db.execute(query, (" OR ".join(words), count))]

    def reindex(self) -> int:
        """Split every document again, and count the passages. Searches see the old index until it ends."""
        with self._transaction() as db:
            db.execute("DELETE FROM passages")
            for name, text in db.execute("SELECT name, text FROM documents"):
                _index(db, name, text)
            db.execute("INSERT INTO passages (passages) VALUES ('optimize')")
            return db.execute("SELECT count(*) FROM passages").fetchone()[0]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # Requests run in several threads, so each has its own connection.
        with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
            yield db


def _index(db: sqlite3.Connection, name: str, text: str) -> None:
    db.executemany("INSERT INTO passages VALUES (?, ?)", [(name, passage) for passage in split(text)])
