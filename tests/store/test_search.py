"""`--query` on both databases, against the rule written out in plain Python."""

import itertools
import unicodedata
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.store import search
from ppl.store.deployments import Runtime
from ppl.store.people import Team

NAMES = [
    *["detect_objects", "Detect Objects Fast", "objects-detect", "detector", "embed_text", "a", "ab", "x"],
    *[
        "Größe",
        "GROSSE",
        "ΟΔΟΣ",
        "İstanbul",
        "распознать_текст",
        "図書検索",
        "हिन्दी पाठ",
        "ﬁnd",
        "ᏣᎳᎩ",
        "🙂 go",
    ],
    *["100%", "a/b", 'say "hi"', "back\\slash", "it's", "ab৴cd", "e\u0301cole", "NEAR OR *", "abcdefghi"],
]
QUERIES = [
    *["detect-objects", "DETECT OBJECTS", "detect_objcts", "tect", "a", "ab", "_", " ", "nothing at all"],
    *[
        "grösse",
        "οδος",
        "istanbul",
        "распознать текс",
        "расползнать_текст",
        "図書",
        "図書検査",
        "हिंदी पाठ",
        "find",
    ],
    *["%", "0%", "/", "a/b", '"', '"hi"', "\\", "k\\s", "'", "ab cd", "école", "OR *", "🙂", "ꮳꮃꭹ", "abc"],
]


def folded(text):
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return text.replace("-", " ").replace("_", " ")


def grams(text):
    runs = itertools.groupby(folded(text), lambda each: each.isalpha() or each.isdecimal())
    words = [f"  {''.join(run)} " for is_word, run in runs if is_word]
    return {word[at : at + 3] for word in words for at in range(len(word) - 2)}


def expected(names, query, similar=True):
    def rank(name):
        if folded(query) in folded(name):
            return 3 if folded(query) == folded(name) else 2
        return similar and Fraction(len(grams(name) & grams(query)), len(grams(name) | grams(query)) or 1)

    return sorted((name for name in reversed(names) if rank(name) >= Fraction(3, 10)), key=rank, reverse=True)


def add(db, names, kind=Team):
    records = [kind(name=name, display_name=name) for name in names]
    db.add_all(records)
    for record in records:
        search.index(db, record, [record.name])
    return records


def found(db, query, similar=True):
    return [db.get(Team, seq).name for seq in search.ranked(db, Team, query, similar=similar)]


@pytest.mark.parametrize("similar", [True, False])
def test_names_in_many_scripts(db, similar):
    add(db, NAMES)
    add(db, NAMES[:3], Runtime)
    answers = {query: found(db, query, similar) for query in QUERIES}
    assert answers == {query: expected(NAMES, query, similar) for query in QUERIES}


def test_exact_then_substring_then_similar(db):
    add(db, NAMES)
    assert found(db, "detect-objects") == [
        "detect_objects",
        "Detect Objects Fast",
        "objects-detect",
        "detector",
    ]


def test_a_similarity_of_just_three_tenths_counts(db):
    add(db, ["abcxyz", "abcxyzw"])
    assert found(db, "abcde") == ["abcxyz"]


def test_a_renamed_or_forgotten_record_is_not_found_by_its_old_name(db):
    renamed, forgotten, _ = add(db, ["detect_objects", "detect_object", "detect_objectz"])
    search.index(db, renamed, ["embed_text"])
    search.forget(db, forgotten)
    assert found(db, "detect_objcts") == ["detect_objectz"]
    assert found(db, "embed_txet") == ["detect_objects"]


TEXTS = st.text('abAB1 _-%\\"ßéЯя図🙂', min_size=1, max_size=9)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(TEXTS, min_size=3, max_size=8, unique=True), TEXTS)
def test_any_names_and_any_query(database, names, query):
    with database.writing() as db:
        add(db, names)
        for each in (query, names[0] + query[0], names[1][1:] or query):
            assert found(db, each) == expected(names, each)
        db.rollback()
