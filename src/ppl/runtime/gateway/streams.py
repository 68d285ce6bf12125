"""The values of a call as a reply: sent one by one, or gathered for a protocol that has no streams."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass

import msgspec

from ppl import json_lines, limits
from ppl.errors import PplError
from ppl.json_lines import one_line
from ppl.runtime.exchange import Send
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.replies import NOT_STORED

EVENT_STREAM = b"text/event-stream"
# A stream's messages are {"data":VALUE} for each value, and then this or an error.
DONE = b'{"done":true}'
# Proxies and retrying clients go by the status, so these errors get one if nothing has been sent yet.
_REFUSALS = ("invalid", "type_mismatch", "conflict", "overloaded", "unavailable")
_SIZE_LIMIT = limits.CALL_BODY.value
# About what Python adds to each value in a list.
_COST_OF_KEEPING = 48
_HEADERS = [(b"x-accel-buffering", b"no"), NOT_STORED]


def data_message(value: bytes) -> bytes:
    return b'{"data":%b}' % value


def error_message(error: PplError) -> bytes:
    return msgspec.json.encode({"error": error.envelope()["error"]})


def event(data: bytes) -> bytes:
    """A server-sent event, of compact JSON."""
    return b"data: %b\n\n" % one_line(data)


@dataclass(frozen=True)
class Framing:
    """How a protocol writes each value, and the two ways that its stream can end."""

    media_type: bytes
    value: Callable[[bytes], bytes]
    error: Callable[[PplError], bytes]
    done: bytes


LINES = Framing(
    b"application/x-ndjson",
    value=lambda value: one_line(data_message(value)) + b"\n",
    error=lambda error: one_line(error_message(error)) + b"\n",
    done=DONE + b"\n",
)
EVENTS = Framing(
    EVENT_STREAM,
    value=lambda value: event(data_message(value)),
    error=lambda error: event(error_message(error)),
    done=event(DONE),
)


class Reply:
    """A reply with the status 200 whose body is written in pieces."""

    def __init__(self, send: Send, media_type: bytes) -> None:
        self._send, self._media_type = send, media_type
        # A piece may take several messages, and a heartbeat must not come between them.
        self._writing = asyncio.Lock()
        self._written_at = time.monotonic()
        self.has_begun = False

    async def write(self, piece: bytes, is_last: bool = False) -> None:
        """The first piece sends the status."""
        async with self._writing:
            if not self.has_begun:
                self.has_begun = True
                headers = [(b"content-type", self._media_type), *_HEADERS]
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send({"type": "http.response.body", "body": piece, "more_body": not is_last})
        self._written_at = time.monotonic()

    @contextlib.contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Breaks each long silence during the block, so that no proxy gives up on the reply.

        The status waits for the first heartbeat, so an error that comes sooner can still have its own.
        """
        beating = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            beating.cancel()

    async def _beat(self) -> None:
        # An event stream has comments. JSON allows spaces before a value, where an empty line would be
        # an error to a reader that parses every line.
        heartbeat = b": waiting\n\n" if self._media_type == EVENT_STREAM else b" "
        while True:
            if (left := self._written_at + json_lines.HEARTBEAT_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self.write(heartbeat)


class Stream(Reply):
    def __init__(self, send: Send, framing: Framing) -> None:
        super().__init__(send, framing.media_type)
        self._framing = framing

    async def finish_with(self, values: AsyncIterator[bytes]) -> None:
        """Writes each value, and then how the call ended."""
        with self.kept_alive():
            last = self._framing.done
            try:
                async for value in values:
                    await self.write(self._framing.value(value))
            except PplError as error:
                if not self.has_begun and error.code in _REFUSALS:
                    raise
                last = self._framing.error(error)
            await self.write(last, is_last=True)


async def gathered(values: AsyncIterator[bytes]) -> list[bytes]:
    """All the values, within the limit on a body's size, since a stream may have no end."""
    found, size = [], 0
    async for value in values:
        found.append(value)
        size += len(value) + _COST_OF_KEEPING
        if size > _SIZE_LIMIT and len(found) > 1:
            limits.CALL_BODY.check(size, "The array of the stream's values")
    return found


async def whole_reply(call: Call, body: bytes, raw_in: bool) -> bytes:
    """The reply as one JSON value, which for a stream is the array of its values."""
    if not call.is_stream:
        return bytes(await call.answer(body, raw_in))
    output = bytearray()
    async with call.invoke(body, raw_in) as values:
        async for value in values:
            output += b"," + value if output else value
            if len(output) > _SIZE_LIMIT:
                limits.CALL_BODY.check(len(output), "The array of the stream's values")
    return b"".join([b"[", output, b"]"])


def as_array(values: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def as_text(values: list[bytes]) -> bytes:
    """One JSON string from several."""
    return b'"%b"' % b"".join(value[1:-1] for value in values)
