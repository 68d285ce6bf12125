import pytest
from hypothesis import given

import strategies
from ppl.graph.conversions import converter
from ppl.graph.evaluate import evaluator
from ppl.typelang.parse import parse_type
from ppl.typelang.values import ValueMismatch, from_python
from ppl.worker.codec import decode, encode


def run(builtin, config, inputs, output, *values):
    evaluate = evaluator(builtin, config, list(map(parse_type, inputs)), parse_type(output))
    return decode(encode(evaluate(*values)))


def test_pack_pick_and_constant():
    assert run("pack", {"fields": []}, ["Bool", "Char"], "(Bool, Char)", True, "c") == (True, "c")
    packed = run("pack", {"fields": ["z", "a"]}, ["Bool", "Char"], "{a: Char, z: Bool}", True, "c")
    assert packed == {"z": True, "a": "c"}
    assert run("pick", {"field": "1"}, ["(Bool, Char)"], "Char", (True, "c")) == "c"
    assert run("pick", {"field": "1"}, ['{"1": Char}'], "Char", {"1": "c"}) == "c"
    assert run("pick", {"field": "a"}, ["{a?: Char}"], "Maybe<Char>", {}) is None
    assert run("constant", {"type": "(Bytes,)", "value": ["aGk="]}, [], "(Bytes,)") == (b"hi",)


@pytest.mark.parametrize(
    ("source", "target", "value", "result"),
    [
        ("Int64", "Double", 3, 3.0),
        ("Double", "Int32", 3.0, 3),
        ("Double", "String", 0.5, "0.5"),
        ("Bool", "String", True, "true"),
        ("String", "Bool", "false", False),
        ("String", "Int64", " 010\n", 10),
        ("String", "Bytes", "ü", b"\xc3\xbc"),
        ("Bytes", "String", b"\xc3\xbc", "ü"),
        ("Bytes", "Image", strategies.PNG, strategies.PNG),
        ("Embedding", "[Double]", [0.5], [0.5]),
        ("{x: Int64, y: Int64}", "Point<Double>", {"x": 1, "y": 2}, {"x": 1.0, "y": 2.0}),
        ("Int64", "Int64 | String", 1, 1),
        ("Int64", "Maybe<String>", 1, "1"),
        ("[Maybe<Int64>]", "[Maybe<String>]", [None, 1], [None, "1"]),
        ("[Bool | Int64]", "[String]", [True, 1], ["true", "1"]),
        ("(Int64, [Char])", "(String, [String])", (1, ["c"]), ("1", ["c"])),
        ("Enum<a, 1>", "String", 1, "1"),
        ("String", "Enum<a, b>", "a", "a"),
        ("String", "Date", "2024-05-17", "2024-05-17"),
        ("Map<Int64>", "{a: String, b?: Double}", {"a": 1}, {"a": "1"}),
        ("{a: Int64, b?: Bool}", "Map<String>", {"a": 1}, {"a": "1"}),
        ("{a?: Int64}", "{a: Double, b?: Bool}", {"a": 1}, {"a": 1.0}),
        ("Array<Int64>", "[[Double]]", [[1]], [[1.0]]),
        ("Embedding", "Array<Double>", [0.5], [0.5]),
        ("t", "Map<String>", {"a": 1}, {"a": "1"}),
        ("t", "[{n: String}]", [{"n": 1}, {"n": "a"}], [{"n": "1"}, {"n": "a"}]),
        ("t", "Maybe<(Int64, Bool)>", ["1", True], (1, True)),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_conversions(source, target, value, result):
    assert repr(run("convert", {"to": target}, [source], target, value)) == repr(result)


@pytest.mark.parametrize(
    ("source", "target", "value", "said"),
    [
        ("[Int64]", "[UInt32]", [1, -1], r"at \[1\].*outside"),
        ("Double", "Int64", 1.5, "not a whole number"),
        ("String", "Enum<a, b>", "c", "expected Enum"),
        ("Map<Bool>", "{a: Bool}", {"b": True}, "missing 'a'; unknown 'b'"),
        ("Double", "Float", 1e300, "not a finite number"),
        ("String", "Double", "nan", "expected Double"),
        ("Bytes", "String", b"\xff", "not UTF-8"),
        ("Bytes", "Image", b"text", "not an encoded picture"),
        ("Maybe<Bool>", "Bool", None, "found None"),
        ("t", "Int64", [1], "expected Int64"),
        ("t", "(Int64,)", [1, 2, 3], r"expected \(Int64,\)"),
    ],
)
def test_a_value_that_does_not_convert(source, target, value, said):
    with pytest.raises(ValueMismatch, match=said):
        run("convert", {"to": target}, [source], target, value)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Bool", "Int64"),
        ("Image", "String"),
        ("[Bool]", "String"),
        ("{a: Bool}", "{b: Bool}"),
        ("Tensor", "Embedding"),
    ],
)
def test_types_that_do_not_convert(source, target):
    assert converter(parse_type(source), parse_type(target)) is None


@strategies.seeded
@given(strategies.typed_values(), strategies.types())
def test_a_conversion_gives_its_target_or_a_mismatch(case, target):
    source, value = case
    for convert in filter(None, [converter(source, target), converter(parse_type("t"), target)]):
        try:
            result = convert(value)
        except ValueMismatch:
            continue
        assert from_python(target)(result) == result
