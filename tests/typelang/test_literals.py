import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from ppl.errors import PplError
from ppl.typelang.literals import Quoted, from_scalars, parse_literal
from ppl.typelang.parse import parse_type
from ppl.typelang.values import from_json, to_json


@pytest.mark.parametrize(
    "text",
    ["1.10", "no", "010", "null", "", " padded ", "[1, 2]", "{name} says", "it's", '"a" and "b"', "C:\\new"],
)
def test_bare_text_stays_as_typed(text):
    assert parse_literal(text, parse_type("String")) == text


@pytest.mark.parametrize(
    ("text", "type_", "value"),
    [
        ('"?"', "String", "?"),
        ("'say \"it\\'s\"\\n'", "String", 'say "it\'s"\n'),
        ("'c'", "Char", "c"),
        ("True", "Bool", True),
        ("1e3", "Double", 1000.0),
        ('(1, "a")', "(Int64, String)", [1, "a"]),
        ("(1,)", "(Int64,)", [1]),
        ("{x: 1.0, 'y':2}", "Point<Double>", {"x": 1.0, "y": 2.0}),
        ("[red, dark blue, http://a/b]", "[String]", ["red", "dark blue", "http://a/b"]),
        ("null", "Maybe<String>", None),
        ('"null"', "Maybe<String>", "null"),
        ("7", "Int64 | String", 7),
        ('"7"', "Int64 | String", "7"),
        ("7.5", "Int64 | String", "7.5"),
        ("[7, 7.0]", "[Double | Int64]", [7, 7.0]),
        ('{a: [1, "1", x, null]}', "t", {"a": [1, "1", "x", None]}),
    ],
)
def test_literals(text, type_, value):
    assert repr(parse_literal(text, parse_type(type_))) == repr(value)


@pytest.mark.parametrize(
    ("text", "type_", "said"),
    [
        ("1.5", "Int64", "expected Int64"),
        ('"3"', "Int64", "expected Int64"),
        ('["3"]', "[Int64]", "at [0]"),
        ("-1", "UInt32", "outside 0 to"),
        ("nan", "Double", "expected Double"),
        ("1e999", "Double", "not a finite number"),
        ("[1, 2", "[Int64]", "`,` or `]` is expected at column 6"),
        ("[1] 2", "[Int64]", "text follows the value"),
        ("{x: 1, x: 2}", "{x: Int64}", "the field 'x' is repeated"),
        ("{x: 1}", "Point<Int64>", "missing 'y'"),
        ("[" * 5000, "[Int64]", "nested too deeply"),
    ],
    ids=lambda part: part[:20],
)
def test_a_wrong_literal_names_its_fault(text, type_, said):
    with pytest.raises(PplError) as raised:
        parse_literal(text, parse_type(type_))
    assert said in raised.value.message


@pytest.mark.parametrize(
    ("tree", "type_", "value"),
    [
        ("010", "Int64", 10),
        (Quoted("010"), "Int64", 10),
        (["1.10", "no", "010", "null"], "[String]", ["1.10", "no", "010", "null"]),
        (["no", "true"], "[Bool]", [False, True]),
        (["", "~", "null", Quoted("null"), Quoted("")], "[Maybe<String>]", [None, None, None, "null", ""]),
        (["1", Quoted("1")], "[Int64 | String]", [1, "1"]),
        (["1", Quoted("1"), "no", "yes"], '[Enum<1, "1", "no", true>]', [1, "1", "no", True]),
        ({"a": {"k": "010"}}, "{a: Map<String>, b?: Bool}", {"a": {"k": "010"}}),
        (
            ["2024-05-17", "~", "[[1], [2]]"],
            "(Date, Null, Array<Float>)",
            ["2024-05-17", None, [[1.0], [2.0]]],
        ),
        ({"size": "(3, 4)"}, "{size: (Int32, Double)}", {"size": [3, 4.0]}),
    ],
)
def test_scalars_follow_the_declared_type(tree, type_, value):
    assert repr(from_scalars(tree, parse_type(type_))) == repr(value)


@strategies.seeded
@given(strategies.typed_values())
def test_json_is_a_literal(case):
    type_, value = case
    written = to_json(type_)(value)
    assert parse_literal(json.dumps(written), type_) == written


@strategies.seeded
@given(st.text("[](){},:\"'\\ 1.a-\n", max_size=12), strategies.types(variables=True))
def test_any_text_gives_a_valid_value_or_is_refused(text, type_):
    with suppress(PplError):
        value = parse_literal(text, type_)
        assert to_json(type_)(from_json(type_)(value)) == value
