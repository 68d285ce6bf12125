"""One request's messages between the gateway and a web app's worker. Both sides use this file.

A message is a tag of one byte, and then its data. Each side sends:

    HTTP        HEAD, PIECE..., LAST
    WebSocket   HEAD, then for each of its messages TEXT or BINARY, PIECE..., LAST; and then CLOSE

The gateway also sends CLOSE when an HTTP caller has hung up. With LEAVE it asks for a WebSocket to be
closed, as soon as the app waits for a message and there is none.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from ppl.worker.codec import Buffer
from ppl.worker.frames import MESSAGES, MORE

HEAD, PIECE, LAST, TEXT, BINARY, CLOSE, LEAVE = (b"h", b"p", b"l", b"t", b"b", b"c", b"v")
Headers = list[tuple[bytes, bytes]]

# A sender waits once this many bytes are untaken. Each MORE frame gives back half of it.
WINDOW = 2**18
LARGEST_PIECE = 2**17
# Charged for each message, so that empty ones fill the window too.
_OVERHEAD = 128


def write_head(fields: Sequence[bytes], headers: Iterable[Sequence[bytes]]) -> bytes:
    lines = [*fields, *chain.from_iterable(headers)]
    head = b"\n".join(lines)
    if head.count(b"\n") != len(lines) - 1:
        raise ValueError("A header holds a line break.")
    return HEAD + head


def read_head(data: bytes, fields: int) -> tuple[list[bytes], Headers]:
    lines = data.split(b"\n")
    return lines[:fields], list(zip(lines[fields::2], lines[fields + 1 :: 2]))


def write_close(code: int, reason: str = "") -> bytes:
    return b"%b%d %b" % (CLOSE, code, reason.encode())


def read_close(data: bytes) -> tuple[int, str]:
    code, _, reason = data.partition(b" ")
    return int(code), reason.decode()


def cost(messages: Sequence[Buffer]) -> int:
    return sum(map(len, messages)) + _OVERHEAD * len(messages)


class Pipe:
    """One side's end. A slow reader holds the other side back, so no body piles up in between."""

    def __init__(self, send_frame: Callable[[int, Sequence[bytes]], None]) -> None:
        self._send_frame = send_frame
        self.is_closed = False
        # How much more may be sent, and how much of what arrived has not been given back with MORE.
        self.room, self.owed, self._taken = WINDOW, 0, 0
        self._arrived: deque[Buffer] = deque()
        self._waiters: list[asyncio.Future[None]] = []

    def on_frame(self, kind: int, messages: Sequence[Buffer]) -> None:
        if kind == MORE:
            self.room += WINDOW // 2
        elif not self.is_closed:
            self._arrived += messages
            self.owed += cost(messages)
        self.wake()

    @property
    def is_empty(self) -> bool:
        return not self._arrived

    def close(self) -> None:
        """Nothing more is sent. What has arrived can still be taken."""
        self.is_closed = True
        self.wake()

    async def get(self) -> tuple[bytes, bytes]:
        """The next tag and its data. The tag is empty once the pipe is closed and all is taken."""
        while not self._arrived:
            if self.is_closed:
                return b"", b""
            await self._change()
        message = self._arrived.popleft()
        self._taken += len(message) + _OVERHEAD
        while self._taken >= WINDOW // 2 and not self.is_closed:
            self._taken -= WINDOW // 2
            self.owed -= WINDOW // 2
            self._send_frame(MORE, ())
        return bytes(message[:1]), bytes(message[1:])

    async def put(self, *messages: bytes) -> None:
        while self.room <= 0 and not self.is_closed:
            await self._change()
        if not self.is_closed:
            self.room -= cost(messages)
            self._send_frame(MESSAGES, messages)

    async def put_body(self, body: Buffer, is_last: bool, *before: bytes) -> None:
        """Sends it in pieces, the first of which shares a frame with the messages `before`."""
        while len(body) > LARGEST_PIECE:
            body = memoryview(body)
            await self.put(*before, PIECE + body[:LARGEST_PIECE])
            body, before = body[LARGEST_PIECE:], ()
        await self.put(*before, (LAST if is_last else PIECE) + body)

    def wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop(0)).done():
                waiter.set_result(None)

    def _change(self) -> asyncio.Future[None]:
        """An `asyncio.Event` would take three times as long."""
        if self._waiters:  # An app may poll for a hang-up, and cancel each wait.
            self._waiters = [each for each in self._waiters if not each.done()]
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter
