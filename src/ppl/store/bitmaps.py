"""SQLite's stand-in for pg_trgm: for each trigram, a bitmap of the terms that have it.

FTS5 finds substrings, but similarity needs the number of trigrams that each term shares with the query.
Counting those in FTS5 takes ten times as long as adding bitmaps: 105 ms against 11, among 100,000 names.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sqlalchemy import column, delete, insert, select, table
from sqlalchemy.orm import Session

from ppl.store.trigrams import trigrams

# A row holds the bits of this many terms, so that a change rewrites little.
_BLOCK = 4096
# The bitmap "#12" marks the terms that have 12 trigrams. No real trigram contains this character.
_SIZE = "#"
_GRAMS = table("search_grams", column("kind"), column("gram"), column("block"), column("bits"))
# Maps every byte but zero to 1, so that `bytes.find` can skip the empty stretches of a bitmap.
_ANY_BIT = b"\0" + b"\1" * 255


def mark(db: Session, terms: Iterable[tuple[str, int, str]], *, present: bool) -> None:
    """Add or remove terms, each given as its kind, its id and its words."""
    changes = defaultdict[tuple[str, int], dict[str, int]](lambda: defaultdict(int))
    for kind, term_id, words in terms:
        block, position = divmod(term_id, _BLOCK)
        grams = trigrams(words)
        for gram in (*grams, f"{_SIZE}{len(grams)}"):
            changes[kind, block][gram] |= 1 << position
    for (kind, block), changed in changes.items():
        there = (_GRAMS.c.kind == kind, _GRAMS.c.block == block, _GRAMS.c.gram.in_(changed))
        before = dict(db.execute(select(_GRAMS.c.gram, _GRAMS.c.bits).where(*there)).all())
        rows = []
        for gram, bits in changed.items():
            old = int.from_bytes(before.get(gram, b""), "little")
            if new := old | bits if present else old & ~bits:
                rows.append({"kind": kind, "gram": gram, "block": block, "bits": _as_bytes(new)})
        db.execute(delete(_GRAMS).where(*there))
        if rows:
            db.execute(insert(_GRAMS), rows)


def clear(db: Session) -> None:
    db.execute(delete(_GRAMS))


def similar(db: Session, kind: str, words: str) -> dict[int, float]:
    """The id of each term whose similarity to `words` is 0.3 or more, with that similarity."""
    grams = trigrams(words)
    bitmaps = _load(db, kind, grams)
    sizes = {int(key[1:]): bitmaps.pop(key) for key in list(bitmaps) if key.startswith(_SIZE)}
    digits = _sum(bitmaps.values())
    found = {}
    for shared in range(-(-3 * len(grams) // 10), len(bitmaps) + 1):
        if sharing := _equal_to(shared, digits):
            for size, of_size in sizes.items():
                union = len(grams) + size - shared
                if shared * 10 >= union * 3:
                    found.update(dict.fromkeys(_positions(sharing & of_size), shared / union))
    return found


def _load(db: Session, kind: str, grams: set[str]) -> dict[str, int]:
    rows = select(_GRAMS.c.gram, _GRAMS.c.block, _GRAMS.c.bits).where(_GRAMS.c.kind == kind)
    whole = defaultdict[str, bytearray](bytearray)
    for wanted in (_GRAMS.c.gram.in_(grams), _GRAMS.c.gram.between(f"{_SIZE}0", f"{_SIZE}:")):
        blocks = db.execute(rows.where(wanted).order_by(_GRAMS.c.gram, _GRAMS.c.block)).all()
        for gram, block, bits in blocks:
            whole[gram] += bytes(block * _BLOCK // 8 - len(whole[gram])) + bits
    return {gram: int.from_bytes(bits, "little") for gram, bits in whole.items()}


def _sum(bitmaps: Iterable[int]) -> list[int]:
    """Counts the bitmaps that have each position. Item N of the result holds bit N of every count."""
    digits: list[int] = []
    for carry in bitmaps:
        for place, digit in enumerate(digits):
            digits[place], carry = digit ^ carry, digit & carry
        if carry:
            digits.append(carry)
    return digits


def _equal_to(number: int, digits: list[int]) -> int:
    """The positions whose sum is `number`, which is not zero."""
    matching = 0 if number >> len(digits) else -1
    for place, digit in enumerate(digits):
        matching &= digit if number >> place & 1 else ~digit
    return matching


def _positions(bitmap: int) -> Iterator[int]:
    content = _as_bytes(bitmap)
    occupied, at = content.translate(_ANY_BIT), -1
    while (at := occupied.find(1, at + 1)) >= 0:
        bits = content[at]
        while bits:
            yield at * 8 + bits.bit_length() - 1
            bits ^= 1 << bits.bit_length() - 1


def _as_bytes(bitmap: int) -> bytes:
    return bitmap.to_bytes(-(-bitmap.bit_length() // 8), "little")
