"""The worker's end of its socket."""

from __future__ import annotations

import _thread
import os
import select
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial

from ppl.worker import frames, slots
from ppl.worker.codec import LARGE, Buffer, Part


class Channel:
    """Any thread may send; one receives. Both end the process once the other side has closed."""

    def __init__(self, descriptor: int, memory: int) -> None:
        self.incoming, self._slot = slots.attach(memory)
        os.set_inheritable(descriptor, False)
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
        """In one write, so that the other side wakes once. Large frames go singly, which spares a copy."""
        if any(len(part) >= LARGE for _, _, parts in answers for part in parts):
            for frame in answers:
                self.send(*frame)
            return
        with self._sending:
            self._write(b"".join(piece for frame in answers for piece in frames.pieces(*frame)))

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
