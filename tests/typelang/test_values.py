import datetime
import enum
import io
import json
import subprocess
import sys
from collections import OrderedDict, namedtuple

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import strategies
from ppl.typelang.catalogue import CATALOGUE, image_media_type
from ppl.typelang.faults import faults
from ppl.typelang.json_schema import json_schema
from ppl.typelang.parse import parse_type
from ppl.typelang.shapes import is_binary, look_alike
from ppl.typelang.types import DOUBLE, substitute
from ppl.typelang.values import ValueMismatch, from_json, from_python, to_json

Colour = enum.Enum("Colour", {"RED": "red"}, type=str)


@pytest.mark.parametrize(
    ("type_", "given_", "result"),
    [
        ("Double", 3, 3.0),
        ("[Double]", [1] * 20, [1.0] * 20),
        ("[Double]", [1.7e308] * 20, [1.7e308] * 20),
        ("(Bytes, Maybe<Char>)", ["aG\nk=", None], (b"hi", None)),
        ("UInt64", 2**64 - 1, 2**64 - 1),
        ("{a?: Bytes, b?: Null}", {"b": None}, {"b": None}),
        ("Map<Bytes>", {"": "aGk="}, {"": b"hi"}),
        ("Array<Float>", [[1], [2]], [[1.0], [2.0]]),
        ("DateTime", "2024-02-29 09:30:00.123456789+0530", "2024-02-29 09:30:00.123456789+0530"),
        ("t", {"a": [1, None]}, {"a": [1, None]}),
    ],
)
def test_json_becomes_python(type_, given_, result):
    assert repr(from_json(parse_type(type_))(given_)) == repr(result)


@pytest.mark.parametrize(
    ("type_", "given_", "result"),
    [
        (
            "(Bool, Int32, Float, String)",
            [np.True_, np.int8(3), np.float32(0.5), np.str_("a")],
            (True, 3, 0.5, "a"),
        ),
        ("[[Int64]]", np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        ("[Double]", [np.float64(1)] * 20, [1.0] * 20),
        ("Embedding", np.zeros(20, dtype="float32"), [0.0] * 20),
        ("Array<Int32>", np.ones((2, 1), int), [[1], [1]]),
        ("(Date, Enum<red>)", (datetime.date(2024, 5, 17), Colour.RED), ("2024-05-17", "red")),
        ("Tensor", np.ones((2, 1)), {"shape": [2, 1], "data": [1.0, 1.0]}),
        ("[Bytes]", (bytearray(b"a"), memoryview(b"b")), [b"a", b"b"]),
        ("{red: String}", OrderedDict({Colour.RED: Colour.RED}), {"red": "red"}),
        ("(Int64, Int64)", namedtuple("Pair", "a b")(1, 2), (1, 2)),
        ("[Double | Int64]", [1, 1.0], [1, 1.0]),
        ("[[Bool] | (Bool,)]", [[True], (True,)], [[True], (True,)]),
        ("t", {"a": (np.arange(2), b"")}, {"a": ([0, 1], b"")}),
    ],
)
def test_what_a_component_returns_becomes_plain(type_, given_, result):
    assert repr(from_python(parse_type(type_))(given_)) == repr(result)


@pytest.mark.parametrize("compile_", [from_json, from_python])
@pytest.mark.parametrize(
    ("type_", "value", "said"),
    [
        ("Int64", True, "expected Int64, found True"),
        ("Int64", 1.0, "expected Int64, found 1.0"),
        ("Bool", 1, "expected Bool"),
        ("Double", False, "expected Double"),
        ("Int32", 2**31, "outside -2147483648 to 2147483647"),
        ("Double", 10**5000, "a number of 16,610 bits"),
        ("Char", "ab", "not one character"),
        ("String", "\ud800", "lone surrogate"),
        ("[String]", "abc", "expected [String]"),
        ("[UInt32]", [0] * 20 + [-1], "at [20]: expected UInt32"),
        ("[Int64]", [0] * 20 + [True], "at [20]"),
        ("[Float]", [0.0] * 20 + [1e39], "at [20]"),
        ("[Double]", [0.0] * 20 + [float("nan")], "at [20]"),
        ("[Double]", [0.0] * 20 + [10**400], "at [20]"),
        ("(Bool, Bool)", [True], "its length is 1, not 2"),
        (
            "[{score: Double}]",
            [{"score": 1}, {"score": "high"}],
            "at [1].score: expected Double, found 'high'",
        ),
        ("Point<Int64>", {"x": 1, "z": 2}, "missing 'y'; unknown 'z'"),
        ("{a: Bool, b?: Bool}", {"c": 1}, "(missing 'a'; unknown 'c')"),
        ("Map<Bool>", {"a b": 1}, 'at ."a b": expected Bool'),
        ("Map<Bool>", {1: True}, "expected String, found 1"),
        ("Enum<1, a>", True, 'expected Enum<1, "a">, found True'),
        ("Enum<1, a>", [], "found []"),
        ("Date", "2023-02-29", "the calendar or the clock has no such value"),
        ("Time", "9:30", "not in ISO 8601, like 09:30:00"),
        ("Array<Float>", [[1], [1, 2]], "its rows differ in length"),
        ("Array<Float>", [[1], [[1]]], "its rows differ in length"),
        ("Array<Float>", [[1], ["a"]], "at [1][0]: expected Float"),
        ("Bool | [Int64]", "a", "expected Bool | [Int64]"),
        ("Bool | [Int64]", ["a"], "at [0]: expected Int64"),
        ("Tensor", {"shape": [3], "data": [1]}, "its shape does not describe 1 numbers"),
        ("t", {"a": [float("inf")]}, "at .a[0]"),
        ("t", {1: 2}, "expected String, found 1"),
        ("t", {1}, "expected a plain value"),
        ("Bytes", "no!" * 1000, "expected Bytes"),
    ],
    ids=lambda part: part[:20] if isinstance(part, str) else "",
)
def test_a_wrong_value_is_refused_with_its_place(compile_, type_, value, said):
    with pytest.raises(ValueMismatch) as raised:
        compile_(parse_type(type_))(value)
    assert said in str(raised.value)
    assert len(str(raised.value)) < 200


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueMismatch, match="holds itself"):
        from_python(parse_type("t"))(loop)


@pytest.mark.parametrize("format_", ["png", "jpeg", "gif", "webp", "bmp", "tiff", "avif"])
def test_real_pictures_are_images(format_):
    file = io.BytesIO()
    Image.new("RGB", (2, 2)).save(file, format_)
    assert image_media_type(from_python(parse_type("Image"))(file.getvalue())) == f"image/{format_}"


@pytest.mark.parametrize("data", [b"", b"BMW is a maker of cars", b"RIFF0000WAVE"])
def test_other_bytes_are_not(data):
    with pytest.raises(ValueMismatch, match="not an encoded picture"):
        from_python(parse_type("Image"))(data)


def test_every_example_in_the_catalogue_is_valid():
    for entry in CATALOGUE.values():
        type_ = substitute(entry.type, {"t": DOUBLE})
        assert to_json(type_)(from_json(type_)(entry.example)) == entry.example
        assert is_binary(type_) == (entry.name in ("Bytes", "Image"))


@pytest.mark.parametrize(
    ("type_", "pair"),
    [
        ("Int64 | String | Bool", None),
        ("[Int64] | [String]", None),
        ("{a: Bool} | {b: Bool}", None),
        ("{kind: Enum<cat>, n?: Bool} | {kind: Enum<dog>}", None),
        ("Enum<a> | Int64 | Map<Bool> | {a: Char}", None),
        ("Enum<a> | Date", ("Date", "Enum<a>")),
        ("{a?: Bool} | {b?: Bool}", ("{a?: Bool}", "{b?: Bool}")),
        ("Map<Bool> | {a: Bool}", ("Map<Bool>", "{a: Bool}")),
        ("Array<Float> | [[Int64]]", ("Array<Float>", "[[Int64]]")),
        ("Maybe<Bool> | Null", ("Maybe<Bool>", "Null")),
        ("Int64 | Double", None),
        ("{a: [Image | String]}", ("Image", "String")),
        ("[Bool] | (Bool, Bool)", ("(Bool, Bool)", "[Bool]")),
        ("Maybe<Bool> | Maybe<String>", ("Maybe<Bool>", "Maybe<String>")),
        ("Point<Int32> | {x: Float, y: Float}", ("Point<Int32>", "{x: Float, y: Float}")),
    ],
)
def test_members_that_json_cannot_tell_apart(type_, pair):
    assert look_alike(parse_type(type_)) == (pair and tuple(map(parse_type, pair)))


@strategies.seeded
@given(strategies.typed_values())
def test_a_valid_value_survives_json(case):
    type_, value = case
    assert repr(from_python(type_)(value)) == repr(value)
    written = to_json(type_)(value)
    assert json.loads(json.dumps(written)) == written
    assert repr(from_json(type_)(written)) == repr(value)
    jsonschema.validate(written, json_schema(type_))
    assert faults(type_, written) == {}


@strategies.seeded
@given(strategies.types(), strategies.typed_values())
def test_what_a_check_refuses_has_a_fault_and_what_it_takes_passes_the_schema(type_, other):
    written = to_json(other[0])(other[1])
    try:
        from_json(type_)(written)
    except ValueMismatch:
        assert faults(type_, written)
    else:
        jsonschema.validate(written, json_schema(type_))


def test_every_fault_is_listed_as_json_spells_it():
    pet = "{kind: Enum<cat>, lives: Int32} | {kind: Enum<dog>}"
    type_ = parse_type(f"{{items: [{{n: Int64}}], name: String, note?: Maybe<Char>, pet: {pet}}}")
    body = {"items": [{"n": None}, {"n": 1}, {"n": True}], "note": "ab", "pet": {"kind": "cat"}, "x y": 1}
    assert faults(type_, body) == {
        "items[0].n": "expected Int64, found null",
        "items[2].n": "expected Int64, found true",
        "name": "missing",
        "note": 'expected Maybe<Char>, found "ab" (not one character)',
        "pet.lives": "missing",
        '"x y"': "unknown field",
    }
    assert faults(parse_type("Bool"), [1]) == {"body": "expected Bool, found a list of 1"}


def test_a_fault_in_an_array_is_named_by_its_place():
    type_ = parse_type("Array<Float>")
    assert faults(type_, [[1, 2], [3, "x"], 5]) == {
        "[1][1]": 'expected Float, found "x"',
        "[2]": "expected Array<Float>, found 5",
    }
    assert "rows differ" in faults(type_, [[1], [2, 3]])["body"]
    (problem,) = faults(type_, json.loads("[" * 500 + "]" * 500)).values()
    assert "dimensions" in problem
    assert len(faults(parse_type("[Bool]"), [1] * 5000)) == 100


def test_what_workers_and_the_gateway_load_needs_no_installed_package():
    source = str(sys.modules["ppl"].__path__[0] + "/..")
    code = f"""
import sys
sys.path.insert(0, {source!r})
import ppl.typelang.values, ppl.typelang.shapes
print(*sorted(name for name in sys.modules if name.startswith("ppl.")))
import ppl.graph.evaluate
"""
    done = subprocess.run([sys.executable, "-IS", "-c", code], capture_output=True, text=True, check=True)
    modules = ["", ".arrays", ".catalogue", ".scalars", ".shapes", ".types", ".values"]
    assert done.stdout.split() == [f"ppl.typelang{name}" for name in modules]
