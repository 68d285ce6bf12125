"""Several calls in one frame, which a plain function answers in turn. The supervisor can split them safely.

The worker sends all the answers in one write. But any call may hang or crash, and then the answers before
it must get out and the calls after it must go elsewhere, with no help from the worker. So after each call
the worker copies the answer to a journal in shared memory, and takes a ticket: one byte from a socket.

    supervisor   issues tickets, sends GROUP                     takes all the tickets that are left
    worker       call 1, ticket, call 2, ticket, call 3 . . . . . . . . . . . . no ticket: sends answer 3

The kernel gives each ticket to one reader, so the count that is left says exactly which calls began.
Whichever side takes the last ticket sends the earlier answers, and a SPLIT if the group ended early.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Callable, Sequence

from ppl.worker.channel import Channel
from ppl.worker.codec import Buffer
from ppl.worker.frames import SPLIT, Outgoing, pieces

# The journal starts with the time at which its group began, and the frames follow.
BEGAN_AT = struct.Struct("d")


def answer_in_turn(
    channel: Channel, first: int, parts: Sequence[Buffer], width: int, answer: Callable[..., Outgoing]
) -> None:
    """There is a ticket for each of `parts`, and each call takes `width` of them as its inputs."""
    journal, tickets, filled = channel.journal, channel.tickets, BEGAN_AT.size
    BEGAN_AT.pack_into(journal, 0, time.monotonic())
    last, answers = first + len(parts) // width - 1, []
    for call, inputs in enumerate(zip(*[iter(parts)] * width), first):
        answers.append(latest := answer(call, inputs))
        frame, *more = pieces(*latest)
        if call == last or more or (end := filled + len(frame)) > len(journal):
            break
        journal[filled:end], filled = frame, end
        if not _take(tickets, 1):
            break
    if not _take(tickets, len(parts)):
        del answers[:-1]
    elif call < last:
        answers.insert(-1, (SPLIT, call, ()))
    channel.send_together(answers)


def _take(tickets: int, count: int) -> bytes:
    try:
        return os.read(tickets, count)
    except BlockingIOError:
        return b""
