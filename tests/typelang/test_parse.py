from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from ppl.errors import PplError
from ppl.typelang.parse import parse_type
from ppl.typelang.shapes import from_shape, to_shape


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        (" [ Double ]\r\n", "[Double]"),
        ("(String,Int64,)", "(String, Int64)"),
        ("(Int64,)", "(Int64,)"),
        ("(Int64)", "Int64"),
        ("()", "()"),
        ("{score: Double, name: String,}", "{name: String, score: Double}"),
        ('{"größe": Int64, "first name": t}', '{"first name": t, größe: Int64}'),
        ("String | (Int64 | String)", "Int64 | String"),
        ("Maybe<Rectangle<Double>>", "Maybe<Rectangle<Double>>"),
        ('{b ? : Map<t>, "a b"?: Date, Enum: Null}', '{Enum: Null, "a b"?: Date, b?: Map<t>}'),
        ('Enum<small, "x large", 10, 2, true, "2", small>', 'Enum<true, 2, 10, "2", "small", "x large">'),
        # These were variables before the types of the same names existed.
        ("(any_date, enum)", "(any_date, enum)"),
    ],
)
def test_each_spelling_has_one_canonical_text(text, canonical):
    assert str(parse_type(text)) == canonical
    assert {parse_type(text)} == {parse_type(canonical)}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[Doubel]", "column 2, 'Doubel' is unknown (did you mean Double?)"),
        ("str", "did you mean String?"),
        ("{n: int}", "did you mean Int64?"),
        ("float", "did you mean Double?"),
        ("image", "did you mean Image?"),
        ("date", "did you mean Date?"),
        ("datetime", "did you mean DateTime?"),
        ("map", "did you mean Map<t>?"),
        ("List<String>", "did you mean [t]?"),
        ("Maybe", "Maybe is written as Maybe<t>"),
        ("String<t>", "String is written as String"),
        ("{a: Bool, a: Bool}", "column 11, the field 'a' is repeated"),
        ("{a-b: Bool}", "needs double quotes"),
        ('{"\\ud800": Bool}', "not a valid JSON string"),
        ('{"a: Bool}', "column 2, a quote is never closed"),
        ("Map<String, Bool>", "Map is written as Map<t>"),
        ("Enum<a-b>", "the value 'a-b' needs double quotes"),
        ("Enum<>", "'>' is not expected"),
        ("[String", "column 8, it ends too early"),
        ("", "it ends too early"),
        ("String String", "column 8, 'String' is not expected"),
    ],
)
def test_a_fault_is_named_with_its_column(text, said):
    with pytest.raises(PplError) as raised:
        parse_type(text)
    assert raised.value.code == "invalid"
    assert said in raised.value.message


def test_nesting_up_to_the_limit_parses():
    text = "Bool | [" * 64 + "String" + "]" * 64
    assert str(parse_type(text)) == text


@pytest.mark.parametrize("text", ["[" * 65 + "t" + "]" * 65, "(" * 10**6, f"({'Bool, ' * 10_000})"], ids=len)
def test_a_type_past_a_limit_is_too_large(text):
    with pytest.raises(PplError) as raised:
        parse_type(text)
    assert raised.value.code == "too_large"


@strategies.seeded
@given(strategies.types(variables=True))
def test_text_and_shape_give_the_type_back(type_):
    assert parse_type(str(type_)) == type_
    assert from_shape(to_shape(type_)) == type_


@strategies.seeded
@given(
    st.lists(st.sampled_from([*'[](){}<>|,:?" \\\0é\ud800', "t", "Enum", "Map", "Maybe", "Bool"])).map(
        "".join
    )
)
def test_any_text_parses_or_is_refused(text):
    with suppress(PplError):
        type_ = parse_type(text)
        assert parse_type(str(type_)) == type_
