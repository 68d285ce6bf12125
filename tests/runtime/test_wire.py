"""The codec and the frames, which read bytes from untrusted workers."""

import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl.typelang.parse import parse_type
from ppl.typelang.values import from_python
from ppl.worker.codec import Malformed, Unencodable, decode, encode
from ppl.worker.flat_records import FlatRecord
from ppl.worker.frames import FrameReader, pieces
from strategies import seeded, typed_values


def read_all(data, step, limit=2**20):
    stream, reader, frames = io.BytesIO(data), FrameReader(limit), []
    with suppress(EOFError):
        while True:
            frames += reader.read(
                lambda size: stream.read(min(size, step)), lambda into: stream.readinto(into[:step])
            )
    return [(kind, call, list(map(bytes, parts))) for kind, call, parts in frames]


@seeded
@given(typed_values())
def test_a_value_decodes_to_itself(typed):
    assert repr(decode(encode(typed[1]))) == repr(typed[1])


def test_state_may_hold_more_than_a_port():
    state = {(1, "a"): {2, 3}, None: [-(2**200), float("inf"), "\ud800"], 4: [True] * 9, 5: [2**63] * 9}
    assert repr(decode(encode(state))) == repr(state)
    state[6] = state
    with pytest.raises(Unencodable, match="holds itself"):
        encode(state)


@seeded
@given(st.integers(0, 200), st.binary(min_size=1, max_size=9))
def test_damaged_bytes_are_refused_or_read_but_never_crash(place, noise):
    whole = b"".join(pieces(1, 2, [encode({"a": [1.5] * 9, "b": ({b"x"}, [None, "ü"], 2**70)})]))
    with suppress(Malformed):
        for _, _, parts in read_all(whole[:place] + noise + whole[place + len(noise) :], 64):
            for part in parts:
                value = decode(part)
                assert repr(decode(encode(value))) == repr(value)


@pytest.mark.parametrize(
    "data", [b"", b"NN", b"l" + b"\xff" * 8, (b"l" + (1).to_bytes(8, "little")) * 9999 + b"N"], ids=len
)
def test_short_long_and_deep_values_are_malformed(data):
    with pytest.raises(Malformed):
        decode(data)


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 127), st.integers(0, 99), st.lists(st.binary()))), st.integers(1, 99)
)
def test_frames_are_the_same_however_the_stream_is_cut(frames, step):
    assert read_all(b"".join(piece for frame in frames for piece in pieces(*frame)), step) == frames


FLAT = parse_type("{text: String, small: Int32, large: UInt64, real: Float}")
USUAL = {"text": "hé", "small": -(2**31), "real": 0.5, "large": 2**63 - 1}
ODD = [
    None,
    True,
    1,
    1.0,
    -(2**31) - 1,
    2**31,
    -1,
    2**63,
    1e39,
    float("nan"),
    "",
    "\ud800",
    "x" * 5000,
    b"x",
    [1],
]


def test_the_quick_way_for_flat_records_agrees_with_the_general_one_or_declines():
    flat, check = FlatRecord(FLAT), from_python(FLAT)
    data = encode(USUAL)
    assert flat.encode(USUAL) == data and repr(flat.decode(data)) == repr(USUAL)
    values = [USUAL | {name: odd} for name in [*USUAL, "more"] for odd in ODD]
    values += [{key.replace(name, "other"): item for key, item in USUAL.items()} for name in USUAL]
    for value in values:
        assert (quick := flat.encode(value)) is None or quick == encode(check(value))
    damaged = [
        data[:at] + bytes([byte]) + data[at + 1 :] for at in range(len(data) + 1) for byte in range(256)
    ]
    for each in [*map(encode, values), *damaged, *(data[:end] for end in range(len(data)))]:
        assert (quick := flat.decode(each)) is None or repr(quick) == repr(check(decode(each)))


def test_a_frame_past_the_limit_is_refused_from_its_header():
    with pytest.raises(Malformed, match="past the limit"):
        read_all(pieces(1, 1, [bytes(2**21)])[0], 99)
