"""Several calls in one frame, which a plain function answers in turn. The supervisor can split them safely.

The worker sends all the answers in one write. But any call may hang or crash, and then the answers before
it must get out and the calls after it must go elsewhere, with no help from the worker. So after each call
the worker copies the answer to a journal in shared memory, and takes a ticket: one byte from a socket.

    supervisor   issues tickets, sends GROUP                     takes all the tickets that are left
    worker       call 1, ticket, call 2, ticket, call 3 . . . . . . . . . . . . no ticket: sends answer 3

The kernel gives each ticket to one reader, so the count that is left says exactly which calls began.
Whichever side takes the last ticket reports the journal, and a SPLIT if the group did not run to its end.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from ppl.worker.channel import Channel
from ppl.worker.codec import Buffer
from ppl.worker.frames import SPLIT, Outgoing, pieces, small_frame


def answer_in_turn(
    channel: Channel, first: int, parts: Sequence[Buffer], width: int, answer: Callable[..., Outgoing]
) -> None:
    """There is a ticket for each of `parts`, and each call takes `width` of them as its inputs."""
    journal, tickets, filled = channel.journal, channel.tickets, 0
    last = first + len(parts) // width - 1
    for call, start in enumerate(range(0, len(parts), width), first):
        latest = answer(call, parts[start : start + width])
        if call == last or not (frame := small_frame(*latest)) or filled + len(frame) > len(journal):
            break
        journal[filled : filled + len(frame)] = frame
        if not _take(tickets, 1):
            break
        filled += len(frame)
    earlier: list[Buffer] = []
    if _take(tickets, len(parts)):
        earlier = [journal[:filled], *(pieces(SPLIT, call, ()) if call < last else ())]
    channel.send_together([latest], earlier)


def _take(tickets: int, count: int) -> bytes:
    try:
        return os.read(tickets, count)
    except BlockingIOError:
        return b""
