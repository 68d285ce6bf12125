import enum
import io
import json
import subprocess
import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import strategies
from ppl.typelang.catalogue import CATALOGUE, image_media_type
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
        ("Int64 | Double", ("Double", "Int64")),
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
    modules = ["", ".catalogue", ".shapes", ".types", ".values"]
    assert done.stdout.split() == [f"ppl.typelang{name}" for name in modules]
