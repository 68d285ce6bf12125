"""The frames that a worker and its supervisor exchange. docs/runtime.md gives their order."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from ppl.worker.codec import LARGE, Buffer, Malformed, Part, Scattered
from ppl.worker.slots import NO_SLOT, Slot

VERSION = 6

# To the worker.
SETUP, CALL, MORE, CANCEL, GROUP = 1, 2, 3, 4, 11
# From the worker.
READY, RESULT, ITEM, END, ERROR, SPLIT = 5, 6, 7, 8, 9, 10
# For a web app. MESSAGES and MORE go both ways.
REQUEST, MESSAGES, SHUT_DOWN = 12, 13, 14

# Ends a printed line, followed by the number of the call that printed it.
CALL_MARK = "\x1f"

# A generator may be this many values ahead of whoever takes them.
CREDIT = 8
# How far a frame may pass the limit on values, to make room for tags and lengths.
OVERHEAD = 2**17
MOST_PARTS = 2**16 - 1

# The kind, the number of the call, and the parts, each of which is one encoded value.
Frame = tuple[int, int, Sequence[Buffer]]
Outgoing = tuple[int, int, Sequence[Part]]

# The kind, the call, the count of parts and the size of the body, which is their lengths and then themselves.
_HEADER = struct.Struct("<BQHQ")
# Most frames hold one small value, and are written and read in one step.
_WITH_ONE_PART = struct.Struct("<BQHQQ")
# Added to the kind when the body lies in the slot, and only the header is sent.
IN_SLOT = 128


def pieces(kind: int, call: int, parts: Sequence[Any], slot: Slot = NO_SLOT) -> list[Buffer]:
    """What to send for a frame. A large body goes into `slot` if it can, and otherwise is not copied."""
    if len(parts) == 1 and (size := len(parts[0])) < LARGE:
        return [_WITH_ONE_PART.pack(kind, call, 1, size + 8, size) + parts[0]]
    lengths = struct.pack(f"<{len(parts)}Q", *map(len, parts))
    size = len(lengths) + sum(map(len, parts))
    header = _HEADER.pack(kind, call, len(parts), size)
    if size < LARGE:
        return [b"".join([header, lengths, *parts])]
    body = [piece for part in parts for piece in (part.pieces if isinstance(part, Scattered) else [part])]
    if slot.put([lengths, *body], size):
        return [_HEADER.pack(kind + IN_SLOT, call, len(parts), size)]
    return [header + lengths, *body]


class FrameReader:
    """Cuts a stream of bytes into frames, and refuses one past `limit` before making room for it."""

    def __init__(self, limit: int, slot: Slot = NO_SLOT) -> None:
        self._limit = limit
        self._slot = slot
        self._unread = b""
        # A frame whose body is still arriving, straight into a buffer of its size.
        self._header = (0, 0, 0)
        self._body: bytearray | None = None
        self._filled = 0

    def read(self, receive: Callable[[int], bytes], receive_into: Callable[[memoryview], int]) -> list[Frame]:
        """Receive once, and give the frames that this completes. Raises EOFError at the end of the stream."""
        if self._body is None:
            if not (data := receive(LARGE)):
                raise EOFError
            if not self._unread and (length := len(data) - _WITH_ONE_PART.size) > 0:
                kind, call, count, size, first = _WITH_ONE_PART.unpack_from(data)
                if count == 1 and first == length and length + 8 == size <= self._limit:
                    return [(kind, call, [data[-length:]])]
            return self._cut(self._unread + data)
        if not (count := receive_into(memoryview(self._body)[self._filled :])):
            raise EOFError
        self._filled += count
        if self._filled < len(self._body):
            return []
        body, self._body = memoryview(self._body), None
        return [_frame(*self._header, body)]

    def _cut(self, data: bytes) -> list[Frame]:
        frames: list[Frame] = []
        at, end, slot = 0, len(data), self._slot
        while end - at >= _HEADER.size:
            kind, call, count, size = _HEADER.unpack_from(data, at)
            if size > self._limit:
                raise Malformed(f"a frame of {size:,} bytes is past the limit")
            at += _HEADER.size
            if kind >= IN_SLOT:
                frames.append(_frame(kind - IN_SLOT, call, count, memoryview(slot.take(size))))
                # Allow one shared-memory frame per read, to bound copying.
                slot = NO_SLOT
                continue
            body = data[at : at + size]
            at += len(body)
            if len(body) == size:
                frames.append(_frame(kind, call, count, body))
            else:
                self._header, self._body, self._filled = (kind, call, count), bytearray(size), len(body)
                self._body[: len(body)] = body
        self._unread = data[at:]
        return frames


def first_frames(journal: memoryview, count: int) -> list[Frame]:
    """Copies of the frames at the start of a group's journal."""
    frames, at = [], 0
    for _ in range(count):
        if at + _HEADER.size > len(journal):
            raise Malformed("a frame does not fit its shared memory")
        kind, call, parts, size = _HEADER.unpack_from(journal, at)
        at += _HEADER.size + size
        frames.append(_frame(kind, call, parts, bytes(journal[at - size : at])))
    return frames


def _frame(kind: int, call: int, count: int, body: bytes | memoryview) -> Frame:
    parts, at = [], 8 * count
    if at <= len(body):
        for length in struct.unpack_from(f"<{count}Q", body):
            parts.append(body[at : (at := at + length)])
    if at != len(body):
        raise Malformed("a frame's parts do not fill it exactly")
    return kind, call, parts
