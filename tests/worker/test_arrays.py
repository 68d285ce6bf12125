"""Arrays as a shape and raw bytes: in the codec, and through real workers and built-ins."""

import json
import random
import struct

import numpy as np
import pytest

from ppl.runtime.engine.json_writer import json_writer
from ppl.typelang.parse import parse_type
from ppl.typelang.values import ValueMismatch, from_json, from_python, unchanged
from ppl.worker.codec import Malformed, decode, encode
from ppl.worker.ndarrays import as_argument
from runtime.rig import builtin, failure

DTYPES = {
    "Bool": "?",
    "Int32": "i4",
    "Int64": "i8",
    "UInt32": "u4",
    "UInt64": "u8",
    "Float": "f4",
    "Double": "f8",
}


def sent(type_, value):
    return encode(from_python(parse_type(type_), packed=True)(value))


def forged(code, shape, data=b""):
    content = struct.pack(f"<cB5x{len(shape)}Q", code, len(shape), *shape) + data
    return b"a" + struct.pack("<Q", len(content)) + content


@pytest.mark.parametrize("item", DTYPES)
def test_an_array_keeps_its_shape_and_numbers_whatever_its_layout(item):
    dice, type_ = random.Random(item), parse_type(f"Array<{item}>")
    for _ in range(60):
        shape = [dice.choice([0, 1, 1, 2, 3, 5]) for _ in range(dice.randint(1, 4))]
        dtype = "?" if item == "Bool" else dice.choice([DTYPES[item], "u1", ">i2"])
        array = (np.arange(np.prod(shape)) % 100).astype(dtype).reshape(shape)
        array = dice.choice([array, array.T, array[::-2]])
        data = sent(str(type_), array)
        received = decode(data, as_argument)
        assert (received.dtype, received.shape) == (DTYPES[item], array.shape)
        assert received.flags.writeable and received.tolist() == decode(data) == array.tolist()
        assert encode(decode(data, unchanged)) == data
        if array.size:
            from_lists = decode(encode(from_json(type_, packed=True)(array.tolist())), as_argument)
            assert (from_lists.dtype, from_lists.tolist()) == (received.dtype, array.tolist())


@pytest.mark.parametrize(
    ("type_", "array"),
    [
        ("Tensor", np.arange(6, dtype="f4").reshape(2, 3).T / 7),
        ("Tensor", np.array(3)),
        ("[Embedding]", np.full((2, 20), 0.1, "f4")),
        ("Embedding", np.full(20, 0.1)),
        ("[Int32] | String", np.arange(3, dtype="u1")),
        ("[UInt64]", np.array([2**64 - 1], "u8")),
        ("[Double]", np.array([], "U1")),
        ("Array<String>", np.array([["a"], ["b"]])),
    ],
)
def test_other_types_arrive_in_their_plain_form(type_, array):
    plain = from_python(parse_type(type_))(array)
    assert repr(decode(sent(type_, array), as_argument)) == repr(plain)


@pytest.mark.parametrize(
    ("type_", "array", "said"),
    [
        ("Array<Float>", np.array([[1, np.nan]]), r"at \[0\]\[1\].*not a finite"),
        ("Array<Float>", np.array([1e300]), "not a finite"),
        ("Array<Float>", np.array([True]), "expected Float"),
        ("Array<Float>", np.array(1.0), "expected Array"),
        ("Array<Float>", np.ma.array([1.0], mask=[True]), "found None"),
        ("Array<Int32>", np.array([2**31]), "outside"),
        ("Array<UInt64>", np.array([-1]), "outside"),
        ("Array<Int64>", np.array([1.5]), "expected Int64"),
        ("Embedding", np.array([-np.inf]), "not a finite"),
        ("Embedding", np.ones((2, 2)), "expected Float"),
    ],
)
def test_an_array_is_checked_as_strictly_as_lists_are(type_, array, said):
    with pytest.raises(ValueMismatch, match=said):
        sent(type_, array)


@pytest.mark.parametrize(
    "data",
    [
        forged(b"f", [2], bytes(4)),
        forged(b"f", [1], bytes(8)),
        forged(b"O", [1], bytes(8)),
        forged(b"\xff", [1], bytes(8)),
        forged(b"f", [], bytes(4)),
        forged(b"f", [1] * 65, bytes(128)),
        forged(b"f", [10**9, 0]),
        forged(b"?", [1000, *[1] * 60], bytes(1000)),
        b"a" + struct.pack("<Q", 1) + b"f",
        b"e" + struct.pack("<Q", 1) + forged(b"f", [1], bytes(4)),
    ],
)
def test_bytes_that_are_no_array_are_refused(data):
    with pytest.raises(Malformed):
        decode(bytearray(data), unchanged)


@pytest.mark.parametrize("shape", [(20_000,), (3, 70, 130), (9000, 1), (9000, 0), (0, 9000), (1, 1, 9000)])
def test_a_large_array_is_written_as_json_in_pieces(shape):
    array, out = np.arange(np.prod(shape)).reshape(shape), bytearray()
    data = sent("Array<Int32>", array)
    assert json_writer(parse_type("Array<Int32>"))(memoryview(data), 0, out) == len(data)
    assert json.loads(out) == array.tolist()


def test_every_way_to_a_worker_ends_in_an_ndarray(projects):
    rig, array, pair = projects.rig, "Array<Float>", "{a: Array<Float>, n: Int64}"
    make = "import numpy as np\nrun(lambda n: np.full((3, n, n), 0.5))"
    describe = """
        def process(*arrays):
            arrays[0][:] = 2
            return [f"{each.dtype}{each.shape}{each.sum():g}" for each in (*arrays, config.bias)]
        run(process)
    """
    sources = ["make.0", "pick.0", "input.a", "convert.0", "constant.0"]
    graph = rig.deploy(
        rig.vertex(make, "make", ["input.n"], gives=array),
        builtin("pack", ["make.0", "input.n"], [array, "Int64"], pair, fields=["a", "n"]),
        builtin("pick", ["pack.0"], [pair], array, field="a"),
        builtin("convert", ["input.a"], [array], "Array<Int64>"),
        builtin("constant", [], [], "Array<Bool>", value=[[True]]),
        rig.vertex(
            describe,
            sources=sources,
            takes=[array, array, array, "Array<Int64>", "Array<Bool>"],
            gives="[String]",
            config={"bias": ("Array<Double>", [7])},
        ),
        outputs={"output.seen": "v.0", "output.made": "make.0"},
    )
    result = rig.gateway.call(graph.id, b'{"n": 100, "a": [[1, 2]]}', trace=True)
    answer = json.loads(bytes(result.output))
    large = ["float32(3, 100, 100)60000", "float32(3, 100, 100)15000"]
    assert answer["seen"] == [*large, "float32(1, 2)3", "int64(1, 2)3", "bool(1, 1)1", "float64(1,)7"]
    assert answer["made"] == np.full((3, 100, 100), 0.5).tolist()
    shown = {row.vertex: row.output for row in result.trace}
    assert (shown["make"], shown["convert"]) == ("<an array of shape (3, 100, 100)>", "[[1, 2]]")


@pytest.mark.parametrize("count", [1, 20_000])
def test_the_gateway_checks_an_array_that_a_worker_did_not(projects, count):
    code = f"""
        import numpy as np, ppl.typelang.arrays
        ppl.typelang.arrays._holds_only = lambda item, array: True
        run(lambda n: np.full({count}, np.nan))
    """
    graph = projects.rig.deploy(projects.rig.vertex(code, gives="Array<Float>"))
    assert "not a finite number" in failure(graph, 1).detail
