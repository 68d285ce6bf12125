"""The index behind `--query`. Both databases rank alike: exact, then substring, then trigram similarity."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    Double,
    Index,
    Select,
    Subquery,
    case,
    cast,
    column,
    delete,
    func,
    insert,
    literal_column,
    select,
    table,
    union_all,
)
from sqlalchemy.orm import Mapped, Session, mapped_column

from ppl.store.base import Record, Serial, Table

EXACT, SUBSTRING = 3.0, 2.0

_SEPARATORS = str.maketrans("-_\0", "   ")
_WORD = re.compile(r"[^\W_]+")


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


# SQLite has no pg_trgm, so the migrations give it these two tables instead.
_SUBSTRINGS = table("search_substrings", column("rowid"), column("text"))
_GRAMS = table("search_grams", column("kind"), column("gram"), column("term_id"), column("size"))


def normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).translate(
        _SEPARATORS
    )


def trigrams(words: str) -> set[str]:
    """As pg_trgm defines them: each word has two spaces before it and one after."""
    padded = [f"  {word} " for word in words.split()]
    return {word[start : start + 3] for word in padded for start in range(len(word) - 2)}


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


def index_grams(db: Session, terms: Iterable[Term]) -> None:
    if _is_sqlite(db) and (rows := [row for term in terms for row in _gram_rows(term)]):
        db.execute(insert(_GRAMS), rows)


def reindex(db: Session) -> None:
    """After the terms were replaced wholesale."""
    if _is_sqlite(db):
        db.execute(delete(_GRAMS))
        for terms in db.scalars(select(Term).execution_options(yield_per=5000)).partitions():
            index_grams(db, terms)


def forget(db: Session, record: Record) -> None:
    own = (Term.kind == record.prefix, Term.record_seq == record.seq)
    if _is_sqlite(db):
        for term in db.scalars(select(Term).where(*own, Term.words.is_not(None))):
            grams = _GRAMS.c.gram.in_(trigrams(term.words or ""))
            db.execute(delete(_GRAMS).where(_GRAMS.c.kind == term.kind, grams, _GRAMS.c.term_id == term.id))
    db.execute(delete(Term).where(*own))


def ranked(db: Session, kind: type[Record], query: str, *, similar: bool) -> Subquery:
    """The `seq` of each record that matches, and its `rank`: the greater, the better."""
    text = normalised(query)
    matches = [_containing(db, text)]
    if similar and _words(text):
        matches.append((_similar_on_sqlite if _is_sqlite(db) else _similar_on_postgres)(kind, _words(text)))
    # `|| ''` keeps SQLite from walking every term of the kind in place of the text index.
    found = union_all(*(match.where(Term.kind + "" == kind.prefix) for match in matches)).subquery()
    best = func.max(found.c.rank).label("rank")
    return select(found.c.record_seq.label("seq"), best).group_by(found.c.record_seq).subquery()


def _containing(db: Session, text: str) -> Select[int, Any]:
    rank = cast(case((Term.text == text, EXACT), else_=SUBSTRING), Double)
    found = select(Term.record_seq, rank.label("rank"))
    if not _is_sqlite(db):
        return found.where(Term.text.contains(text, autoescape=True))
    if len(text) < 3:
        return found.where(func.instr(Term.text, text) > 0)
    phrase = '"' + text.replace('"', '""') + '"'
    return found.where(Term.id.in_(select(_SUBSTRINGS.c.rowid).where(_SUBSTRINGS.c.text.match(phrase))))


def _similar_on_sqlite(kind: type[Record], words: str) -> Select[int, Any]:
    grams = trigrams(words)
    shared = func.count()
    union = len(grams) + func.max(_GRAMS.c.size) - shared
    scores = (
        select(_GRAMS.c.term_id, (cast(shared, Double) / union).label("rank"))
        .where(_GRAMS.c.kind == kind.prefix, _GRAMS.c.gram.in_(grams))
        .group_by(_GRAMS.c.term_id)
        .having(shared * 10 >= union * 3)
        .subquery()
    )
    return select(Term.record_seq, scores.c.rank).join(scores, scores.c.term_id == Term.id)


def _similar_on_postgres(kind: type[Record], words: str) -> Select[int, Any]:
    rank = cast(func.similarity(Term.words, words), Double)
    return select(Term.record_seq, rank.label("rank")).where(
        Term.words.bool_op("%")(words), rank >= literal_column("0.3")
    )


def _gram_rows(term: Term) -> list[dict[str, Any]]:
    grams = trigrams(term.words or "")
    return [{"kind": term.kind, "gram": gram, "term_id": term.id, "size": len(grams)} for gram in grams]


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text))


def _is_sqlite(db: Session) -> bool:
    return db.get_bind().dialect.name == "sqlite"
