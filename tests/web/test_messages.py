"""The pipe between the gateway and a web app, with no process at either end."""

import asyncio
import random

import pytest

from ppl.worker.frames import MESSAGES
from ppl.worker.web.messages import LARGEST_PIECE, LAST, WINDOW, Pipe, read_head, write_head


@pytest.mark.parametrize("seed", range(10))
def test_any_body_arrives_whole_and_never_far_ahead_of_its_reader(seed):
    chance = random.Random(seed)
    sizes = [0, 1, 1000, LARGEST_PIECE, LARGEST_PIECE + 1, 3 * WINDOW]
    pieces = [chance.randbytes(chance.choice(sizes)) for _ in range(20)]

    async def carry():
        later = asyncio.get_running_loop().call_soon
        writer = Pipe(lambda *frame: later(reader.on_frame, *frame))
        reader = Pipe(lambda *frame: later(writer.on_frame, *frame))

        async def write():
            for piece in pieces:
                await writer.put_body(piece, is_last=False)
            await writer.put_body(b"", is_last=True)

        writing, received = asyncio.create_task(write()), b""
        while (message := await reader.get())[0] != LAST:
            received += message[1]
            # Past this, the gateway stops the worker.
            assert reader.owed <= 2 * WINDOW
            for _ in range(chance.randrange(4)):
                await asyncio.sleep(0)
        await writing
        return received

    assert asyncio.run(carry()) == b"".join(pieces)


def test_waits_that_are_cancelled_do_not_pile_up_or_take_a_message():
    async def poll():
        pipe = Pipe(lambda *frame: None)
        patient = asyncio.create_task(pipe.get())
        for _ in range(100):
            polling = asyncio.create_task(pipe.get())
            await asyncio.sleep(0)
            polling.cancel()
        assert len(pipe._waiters) <= 2
        pipe.on_frame(MESSAGES, [LAST + b"x"])
        return await patient

    assert asyncio.run(poll()) == (LAST, b"x")


def test_a_head_keeps_empty_values_and_refuses_line_breaks():
    fields, headers = [b"GET", b""], [(b"a", b""), (b"a", b"\xff :")]
    assert read_head(write_head(fields, headers)[1:], 2) == (fields, headers)
    with pytest.raises(ValueError, match="line break"):
        write_head(fields, [(b"a", b"b\nc\nd")])
