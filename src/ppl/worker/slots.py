"""Memory that a worker shares with its supervisor: a slot each way for a large frame's body, and a journal.

A socket moves a body through fresh kernel pages, which costs more than a copy in and a copy out.
"""

from __future__ import annotations

import fcntl
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ppl.worker.codec import Buffer, Malformed

# A slot's pages stay in memory once they are used, so a larger body goes by the socket.
SIZE = 2**23
# For the answers of a group. See groups.py.
_JOURNAL_SIZE = 2**18
# The first byte says whether the slot is full. The sender sets it, and the receiver clears it.
_START = 64
NO_MEMORY = -1


class Slot:
    def __init__(self, memory: memoryview) -> None:
        self._state, self._room = memory[:_START], memory[_START:]
        # For a receiver that trusts the sender, and is done with each body before the next can be sent.
        self.zero_copy = False

    def put(self, pieces: Sequence[Buffer], size: int) -> bool:
        """False if the body does not fit, or the last one has not been taken."""
        if size > len(self._room) or self._state[0]:
            return False
        at = 0
        for piece in pieces:
            self._room[at : at + len(piece)] = piece
            at += len(piece)
        self._state[0] = True
        return True

    def take(self, size: int) -> Buffer:
        """A copy, since the other side can still write to the slot, unless it is `zero_copy`."""
        if not 0 < size <= len(self._room):
            raise Malformed("a frame does not fit its shared memory")
        body = self._room[:size].toreadonly() if self.zero_copy else bytearray(self._room[:size])
        self._state[0] = False
        return body


NO_SLOT = Slot(memoryview(b""))


@contextmanager
def created() -> Iterator[int]:
    """A descriptor for `attach`, or NO_MEMORY where the system has no memfd or refuses one."""
    with ExitStack() as stack:
        try:
            descriptor = os.memfd_create("ppl-slots", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            stack.callback(os.close, descriptor)
            os.ftruncate(descriptor, 2 * SIZE + _JOURNAL_SIZE)
            # If a worker could shrink it, the supervisor's next read would end in SIGBUS.
            seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
        except (AttributeError, OSError):
            descriptor = NO_MEMORY
        yield descriptor


def attach(descriptor: int) -> tuple[Slot, Slot, memoryview]:
    """The slot to the worker, the one from it, and the journal."""
    if descriptor == NO_MEMORY:
        return NO_SLOT, NO_SLOT, memoryview(b"")
    os.set_inheritable(descriptor, False)
    memory = memoryview(mmap.mmap(descriptor, 2 * SIZE + _JOURNAL_SIZE))
    return Slot(memory[:SIZE]), Slot(memory[SIZE : 2 * SIZE]), memory[2 * SIZE :]
