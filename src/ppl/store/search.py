"""`--query`: exact matches, then substrings, then similar names.

The matching is done here, over every term of one kind, so both databases give the same answer.
"""

import unicodedata
from collections.abc import Iterable

from sqlalchemy import ColumnElement, Index, delete, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from ppl.store.base import Record, Serial, Table

EXACT, SUBSTRING = 3.0, 2.0
_LEAST_SIMILARITY = 0.3
# Similarity reads only this much of a display name or a query, which bounds its cost.
_LONGEST_NAME = 1000
_SEPARATORS = str.maketrans("-_\0", "   ")


class Term(Table):
    """One searchable text of one record, stored normalised so that a query need not normalise it again."""

    __tablename__ = "search_terms"
    __table_args__ = (Index(None, "kind", "record_seq"),)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    kind: Mapped[str]
    record_seq: Mapped[int]
    text: Mapped[str]
    # The text's words alone, which is all that similarity reads. None for a text that is not a name.
    words: Mapped[str | None]


def normalised(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", folded).translate(_SEPARATORS)


def index(db: Session, record: Record, names: Iterable[str], texts: Iterable[str] = ()) -> None:
    """Replace what finds `record`. Only `names` are found by similarity."""
    db.flush()
    forget(db, record)
    entries = {normalised(text): False for text in texts} | {normalised(name): True for name in names}
    db.add_all(
        Term(kind=record.prefix, record_seq=record.seq, text=text, words=_words(text) if is_name else None)
        for text, is_name in entries.items()
    )


def forget(db: Session, record: Record) -> None:
    db.execute(delete(Term).where(Term.kind == record.prefix, Term.record_seq == record.seq))


def ranked(
    db: Session, kind: type[Record], query: str, *conditions: ColumnElement[bool], similar: bool
) -> dict[int, float]:
    """The rank of each record that matches and meets the conditions, by `seq`: best first, then newest."""
    wanted = normalised(query)
    grams = _trigrams(_words(wanted)) if similar else set()
    terms = select(Term.record_seq, Term.text, Term.words).join(kind, kind.seq == Term.record_seq)
    matches = []
    for seq, text, words in db.execute(terms.where(Term.kind == kind.prefix, *conditions)).all():
        if wanted in text:
            matches.append((EXACT if wanted == text else SUBSTRING, seq))
        elif grams and words and (similarity := _similarity(grams, words)) >= _LEAST_SIMILARITY:
            matches.append((similarity, seq))
    ranks: dict[int, float] = {}
    for rank, seq in sorted(matches, reverse=True):
        ranks.setdefault(seq, rank)
    return ranks


def _words(text: str) -> str:
    kept = (each if each.isalpha() or each.isdecimal() else " " for each in text[:_LONGEST_NAME])
    return " ".join("".join(kept).split())


def _trigrams(words: str) -> set[str]:
    """As pg_trgm defines them: each word has two spaces before it and one after."""
    padded = [f"  {word} " for word in words.split()]
    return {word[start : start + 3] for word in padded for start in range(len(word) - 2)}


def _similarity(grams: set[str], words: str) -> float:
    """The trigrams that both have, over those that either has. It may be 0 if it is too low to match."""
    # Searching the padded text is much quicker than listing its trigrams, and rules out nearly every name.
    padded = f"  {words.replace(' ', '  ')} "
    shared = len([gram for gram in grams if gram in padded])
    if shared / len(grams) < _LEAST_SIMILARITY:
        return 0
    return shared / len(grams | _trigrams(words))
