"""Large frames go through shared memory, and arrive as they would through the socket."""

import io
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl.worker import slots
from ppl.worker.codec import Malformed
from ppl.worker.frames import FrameReader, pieces
from runtime.rig import failure, request
from strategies import seeded

NOISE = random.Random(0).randbytes(slots.SIZE + 100)


def new_slot(size=2**18):
    return slots.Slot(memoryview(bytearray(size)))


def drain(reader, data):
    stream, frames = io.BytesIO(data), []
    while stream.tell() < len(data):
        frames += reader.read(stream.read, stream.readinto)
    return frames


def as_bytes(frames):
    return [(kind, call, list(map(bytes, parts))) for kind, call, parts in frames]


@seeded
@given(
    st.lists(
        st.lists(
            st.lists(st.sampled_from([0, 9, 65_527, 65_528, 65_536, 262_072, 262_073]), max_size=3),
            max_size=3,
        ),
        max_size=3,
    )
)
def test_frames_are_the_same_with_a_slot_and_without(bursts):
    """The receiver reads only between bursts, so the slot is by turns empty, full and too small."""

    def received(slot):
        reader, frames = FrameReader(2**20, slot), []
        for number, burst in enumerate(bursts):
            sent = [
                (6, call, [NOISE[number + call : number + call + size] for size in sizes])
                for call, sizes in enumerate(burst)
            ]
            frames += drain(reader, b"".join(piece for frame in sent for piece in pieces(*frame, slot)))
        return as_bytes(frames)

    assert received(new_slot()) == received(slots.NO_SLOT)


def test_a_body_that_was_taken_does_not_change_with_its_slot():
    slot = new_slot()
    (header,) = pieces(6, 1, [NOISE[:100_000]], slot)
    frames = drain(FrameReader(2**20, slot), header)
    assert slot.put([bytes(200_000)], 200_000)
    assert len(header) < 100 and as_bytes(frames) == [(6, 1, [NOISE[:100_000]])]


@pytest.mark.parametrize(("room", "claims"), [(0, 1), (2**16, 1), (2**18, 2)])
def test_a_header_that_claims_what_the_slot_cannot_hold_is_malformed(room, claims):
    memory = memoryview(bytearray(2**18))
    (header,) = pieces(6, 1, [NOISE[:100_000]], slots.Slot(memory))
    with pytest.raises(Malformed, match="shared memory"):
        drain(FrameReader(2**20, slots.Slot(memory[:room])), header * claims)


def test_large_values_in_flight_together_each_reach_their_own_caller(rig):
    url = rig.deploy(
        rig.vertex("run(lambda data: data[::-1])", takes="Bytes", gives="Bytes", concurrency=4)
    ).expose()
    bodies = [NOISE[start:end] for start in range(4) for end in (100, 70_000, 2**20, slots.SIZE - 80, None)]
    with ThreadPoolExecutor(8) as callers:
        replies = callers.map(lambda body: request(url, body, {"accept": "application/octet-stream"}), bodies)
        assert [reply.body == body[::-1] for reply, body in zip(replies, bodies, strict=True)] == [True] * 20


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="This system shares no memory with workers.")
def test_a_worker_cannot_shrink_the_memory_under_the_gateway(rig):
    deployed = rig.deploy(rig.vertex("run(lambda size: os.ftruncate(int(sys.orig_argv[-2]), size))"))
    assert "PermissionError" in failure(deployed, 0).message


def test_without_a_memfd_bodies_take_the_socket(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with slots.created() as memory:
        slot, *_ = slots.attach(memory)
    assert pieces(6, 1, [NOISE[:100_000]], slot) == pieces(6, 1, [NOISE[:100_000]])
