"""The index behind `--query`. Both databases rank alike: exact, then substring, then trigram similarity."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import (
    Double,
    Index,
    Integer,
    Select,
    Subquery,
    case,
    cast,
    column,
    delete,
    func,
    select,
    table,
    union_all,
)
from sqlalchemy.orm import Mapped, Session, mapped_column

from ppl.store import bitmaps
from ppl.store.base import Record, Serial, Table
from ppl.store.database import is_sqlite
from ppl.store.trigrams import normalised, words_in

EXACT, SUBSTRING = 3.0, 2.0
# Similarity reads only this much of a display name or a query, which bounds its cost.
_LONGEST_NAME = 1000


class Term(Table):
    """One searchable text of one record."""

    __tablename__ = "search_terms"
    __table_args__ = (Index(None, "kind", "record_seq"),)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    kind: Mapped[str]
    record_seq: Mapped[int]
    text: Mapped[str]
    # The text's words alone, which is all that similarity reads. None for a text that is not a name.
    words: Mapped[str | None]


# SQLite's full-text index of the terms, which triggers keep current.
_SUBSTRINGS = table("search_substrings", column("rowid"), column("text"))


def index(db: Session, record: Record, names: Iterable[str], texts: Iterable[str] = ()) -> None:
    """Replace what finds `record`. Only `names` are found by similarity."""
    db.flush()
    forget(db, record)
    entries = {normalised(text): False for text in texts} | {normalised(name): True for name in names}
    terms = [
        Term(kind=record.prefix, record_seq=record.seq, text=text, words=_words(text) if is_name else None)
        for text, is_name in entries.items()
    ]
    db.add_all(terms)
    db.flush()
    index_grams(db, terms)


def index_grams(db: Session, terms: Iterable[Term], *, present: bool = True) -> None:
    if is_sqlite(db):
        bitmaps.mark(db, ((term.kind, term.id, term.words) for term in terms if term.words), present=present)


def reindex(db: Session) -> None:
    """Rebuilds SQLite's bitmaps, after a restore has replaced all the terms."""
    if is_sqlite(db):
        bitmaps.clear(db)
        for terms in db.scalars(select(Term).execution_options(yield_per=4096)).partitions():
            index_grams(db, terms)


def forget(db: Session, record: Record) -> None:
    own = (Term.kind == record.prefix, Term.record_seq == record.seq)
    index_grams(db, db.scalars(select(Term).where(*own)).all(), present=False)
    db.execute(delete(Term).where(*own))


def ranked(db: Session, kind: type[Record], query: str, *, similar: bool) -> Subquery:
    """The `seq` of each record that matches, and its `rank`: the greater, the better."""
    text = normalised(query)
    matches = [_containing(db, text)]
    if similar and (words := _words(text)):
        matches.append(_similar_on_sqlite(db, kind, words) if is_sqlite(db) else _similar_on_postgres(words))
    # `|| ''` keeps SQLite from walking every term of the kind in place of the text index.
    found = union_all(*(match.where(Term.kind + "" == kind.prefix) for match in matches)).subquery()
    best = func.max(found.c.rank).label("rank")
    return select(found.c.record_seq.label("seq"), best).group_by(found.c.record_seq).subquery()


def _containing(db: Session, text: str) -> Select[int, Any]:
    rank = cast(case((Term.text == text, EXACT), else_=SUBSTRING), Double)
    found = select(Term.record_seq, rank.label("rank"))
    if len(text) < 3:
        # Too short for a trigram, so an index could only add to the scan.
        return found.where((func.instr if is_sqlite(db) else func.strpos)(Term.text, text) > 0)
    if not is_sqlite(db):
        return found.where(Term.text.contains(text, autoescape=True))
    phrase = '"' + text.replace('"', '""') + '"'
    return found.where(Term.id.in_(select(_SUBSTRINGS.c.rowid).where(_SUBSTRINGS.c.text.match(phrase))))


def _similar_on_sqlite(db: Session, kind: type[Record], words: str) -> Select[int, Any]:
    ranks = msgspec.json.encode(bitmaps.similar(db, kind.prefix, words)).decode()
    scores = func.json_each(ranks).table_valued("key", "value")
    found = select(Term.record_seq, scores.c.value.label("rank"))
    return found.join(scores, cast(scores.c.key, Integer) == Term.id)


def _similar_on_postgres(words: str) -> Select[int, Any]:
    """Each connection sets the threshold of `%`."""
    rank = cast(func.similarity(Term.words, words), Double)
    return select(Term.record_seq, rank.label("rank")).where(Term.words.bool_op("%")(words))


def _words(text: str) -> str:
    return words_in(text[:_LONGEST_NAME])
