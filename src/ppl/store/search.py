"""The index behind `--query`. Both databases rank alike: exact, then substring, then trigram similarity."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Double,
    Index,
    Integer,
    Select,
    Text,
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


def ranked(
    db: Session, kind: type[Record], query: str, *conditions: ColumnElement[bool], similar: bool
) -> dict[int, float]:
    """The rank of each record that matches and meets the conditions, by `seq`: best first, then newest."""
    text = normalised(query)
    matches = [_containing(db, text)]
    if similar and (words := _words(text)):
        matches.append(_similar_on_sqlite(db, kind, words) if is_sqlite(db) else _similar_on_postgres(words))
    # `|| ''` keeps SQLite from walking every term of the kind in place of the text index.
    found = union_all(*(match.where(Term.kind + "" == kind.prefix) for match in matches)).subquery()
    # One row for each rank. Python then drops repeats and sorts much sooner than either database would.
    by_rank = (
        select(found.c.rank, func.aggregate_strings(cast(kind.seq, Text), ","))
        .join_from(found, kind, kind.seq == found.c.record_seq)
        .where(*conditions)
        .group_by(found.c.rank)
    )
    ranks: dict[int, float] = {}
    for rank, seqs in sorted(db.execute(by_rank), reverse=True):
        new = set(msgspec.json.decode(f"[{seqs}]")).difference(ranks)
        ranks.update(dict.fromkeys(sorted(new, reverse=True), rank))
    return ranks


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
    # A term with over 10/3 of the query's trigrams cannot reach 0.3. For a short query, an index of these
    # counts rules out nearly all the terms that `%` would otherwise compare one by one.
    theirs, ours = (func.cardinality(func.show_trgm(each), type_=Integer) for each in (Term.words, words))
    is_similar = Term.words.bool_op("%")(words) & (theirs <= ours * 10 // 3)
    return select(Term.record_seq, rank.label("rank")).where(is_similar)


def _words(text: str) -> str:
    return words_in(text[:_LONGEST_NAME])
