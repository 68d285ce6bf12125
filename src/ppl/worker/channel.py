"""The worker's end of its socket."""

from __future__ import annotations

import _thread
import os
import select
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import chain, starmap

from ppl.worker import frames, slots
from ppl.worker.codec import LARGE, Buffer, Part


class Channel:
    """Any thread may send; one receives. Both end the process once the other side has closed."""

    def __init__(self, tickets: int, memory: int, descriptor: int) -> None:
        self.incoming, self._slot, self.journal = slots.attach(memory)
        os.set_inheritable(descriptor, False)
        os.set_inheritable(tickets, False)
        os.set_blocking(tickets, False)
        self.tickets = tickets
        self.descriptor = descriptor
        self._read = partial(os.read, descriptor)
        self._reader = frames.FrameReader(sys.maxsize, self.incoming)
        self._received: deque[frames.Frame] = deque()
        self._sending = _thread.allocate_lock()
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def send(self, kind: int, call: int, parts: Sequence[Part] = ()) -> None:
        with self._sending:
            for piece in frames.pieces(kind, call, parts, self._slot):
                self._write(piece)

    def send_together(self, answers: Sequence[frames.Outgoing]) -> None:
        """Small answers to consecutive calls share one write, and one frame if they are all results."""
        kinds, calls, rows = zip(*answers)
        parts = list(chain.from_iterable(rows))
        if sum(map(len, parts)) >= LARGE:
            for frame in answers:
                self.send(*frame)
        elif set(kinds) == {frames.RESULT} and 0 < len(parts) <= frames.MOST_PARTS:
            self.send(frames.RESULT, calls[0], parts)
        else:
            with self._sending:
                self._write(b"".join(chain.from_iterable(starmap(frames.pieces, answers))))

    def receive(self) -> frames.Frame:
        try:
            while not self._received:
                # A process that waits in read() is also woken, for nothing, when its last answer is read.
                self._poll.poll()
                self._received += self._reader.read(self._read, self._read_into)
        except (EOFError, ConnectionError):
            raise Closed from None
        return self._received.popleft()

    def has_news(self) -> bool:
        return bool(self._received or self._poll.poll(0))

    def _write(self, piece: Buffer) -> None:
        try:
            while (written := os.write(self.descriptor, piece)) < len(piece):
                piece = memoryview(piece)[written:]
        except ConnectionError:
            raise Closed from None

    def _read_into(self, buffer: memoryview) -> int:
        return os.readv(self.descriptor, [buffer])


class Closed(SystemExit):
    """The deployment is stopping. As an exit, it lets the component's `finally` and `atexit` code run."""
