"""A large value is turned into JSON in pieces, which must give what the ordinary way gives."""

import tracemalloc

import msgspec
import pytest
from hypothesis import given

from ppl.runtime.engine.json_writer import json_writer
from ppl.typelang.parse import parse_type
from ppl.typelang.types import List
from ppl.typelang.values import to_json
from ppl.worker.codec import encode
from runtime.rig import failure
from strategies import seeded, typed_values

pytestmark = pytest.mark.slow

RECORDS = "[{id: Int64, tag: String}]"


def written(type_, data):
    out = bytearray()
    assert json_writer(type_)(memoryview(data), 0, out) == len(data)
    return out


@seeded
@given(typed_values())
def test_pieces_add_up_to_the_whole(typed):
    item_type, item = typed
    for type_, value in [(item_type, item), (List(item_type), [item] * 70)]:
        expected = msgspec.json.encode(to_json(type_)(value))
        assert msgspec.json.decode(written(type_, encode(value))) == msgspec.json.decode(expected)


@pytest.mark.parametrize(
    "wrong", [{"id": 1}, {"id": 1, "tag": "a", "more": 2}, {"id": "1", "tag": "a"}, None]
)
@pytest.mark.parametrize("count", [1, 100])
def test_a_value_of_the_wrong_type_is_refused(wrong, count):
    with pytest.raises(ValueError):
        written(parse_type(RECORDS), encode([{"id": 1, "tag": "a"}] * count + [wrong]))


def test_memory_stays_in_proportion_to_the_value():
    data = encode([{"id": n, "tag": "a"} for n in range(50_000)])
    tracemalloc.start()
    try:
        size = len(written(parse_type(RECORDS), data))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * size


def test_many_small_records_go_in_and_come_out(rig):
    records = [{"id": n, "tag": "ü"} for n in range(20_000)]
    graph = rig.deploy(rig.vertex("run(lambda rows: rows)", takes=RECORDS, gives=RECORDS))
    assert graph(records) == records
    assert "19999" in failure(graph, [*records[:-1], {"id": 0}]).detail


def test_a_worker_with_no_numpy_gets_an_array_as_lists(rig):
    code = "run(lambda rows: [row + [len(rows)] for row in rows])"
    graph = rig.deploy(rig.vertex(code, takes="Array<Float>", gives="Array<Float>"))
    assert graph([[0.5], [2]]) == [[0.5, 2], [2, 2]]
