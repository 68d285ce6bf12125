import pytest
from hypothesis import given

import strategies
from ppl.typelang.parse import parse_type
from ppl.typelang.unify import TypeMismatch, Unifier, fits


@pytest.mark.parametrize(
    ("found", "expected", "verdict"),
    [
        ("[Double]", "[t]", True),
        ("t", "[t]", True),
        ("(Int64, String)", "(t, t)", False),
        ("Int32", "Int64", False),
        ("Image", "Bytes", False),
        ("Embedding", "[Float]", False),
        ("String", "Maybe<String>", False),
        ("Int64", "Int64 | String", False),
        ("Int64 | String", "String | Int64", True),
        ("Bool | Int64 | String", "String | t", True),
        ("Bool | Int64", "t | u", True),
        ("[Bool] | (Int64,)", "[t] | (u,)", True),
        ("[Bool] | (Int64,)", "[t] | (t,)", False),
        ("{a: Bool, b: Bool}", "{a: t}", False),
        ("Map<Bool>", "Map<t>", True),
        ("Map<Bool>", "[Bool]", False),
        ("Enum<a, b>", "Enum<b, a>", True),
        ("Enum<1>", "Enum<true>", False),
        ("Enum<a>", "String", False),
        ("Point<Double>", "Rectangle<t>", False),
    ],
)
def test_what_fits(found, expected, verdict):
    assert fits(parse_type(found), parse_type(expected)) is verdict
    assert fits(parse_type(expected), parse_type(found)) is verdict


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("{a: Bool}", "{a?: Bool}"),
        ("{a: Bool}", "{a: t, b?: Char}"),
        ("[{a?: Bool}]", "[{a?: Bool, b?: Char}]"),
        ("{a: Bool} | Int64", "{a: Bool, b?: Char} | Int64"),
    ],
)
def test_a_record_fits_where_all_its_values_are_welcome(narrow, wide):
    assert fits(parse_type(narrow), parse_type(wide))
    assert not fits(parse_type(wide), parse_type(narrow))


def test_a_mismatch_gives_the_place_and_binds_nothing():
    unifier = Unifier()
    found, expected = parse_type("(Bool, [{score: Float}])"), parse_type("(t, [{score: Double}])")
    with pytest.raises(TypeMismatch) as raised:
        unifier.unify(found, expected)
    assert (raised.value.found, raised.value.expected) == (found, expected)
    assert str(raised.value) == "At [1][].score, Float is not Double."
    assert unifier.resolve(expected) == expected


def test_a_type_cannot_contain_itself():
    with pytest.raises(TypeMismatch, match="contain each other"):
        Unifier().unify(parse_type("(t, [t])"), parse_type("(u, u)"))


@strategies.seeded
@given(strategies.types(variables=True), strategies.types(variables=True))
def test_unified_types_are_equal_but_for_optional_fields(left, right):
    assert fits(left, left)
    unifier = Unifier()
    try:
        unifier.unify(left, right)
    except TypeMismatch:
        assert left != right
    else:
        left, right = unifier.resolve(left), unifier.resolve(right)
        assert left == right or "?:" in str(right)
