"""The values of a call as a reply: sent one by one, or gathered for a protocol that has no streams."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.gateway.asgi import NOT_STORED, Send
from ppl.runtime.gateway.call import Call

# A caller that reads nothing for this long loses its stream, which would otherwise hold a worker for ever.
PATIENCE = 60
EVENT_STREAM = b"text/event-stream"
# A stream's messages are {"data":VALUE} for each value, and then this or an error.
DONE = b'{"done":true}'
# Proxies and retrying clients go by the status, so these errors get one if nothing has been sent yet.
_REFUSALS = ("invalid", "type_mismatch", "overloaded", "unavailable")
_SIZE_LIMIT = limits.CALL_BODY.value
# About what Python adds to each value in a list.
_COST_OF_KEEPING = 48
_HEADERS = [(b"x-accel-buffering", b"no"), NOT_STORED]


def data_message(value: bytes) -> bytes:
    return b'{"data":%b}' % value


def error_message(error: PplError) -> bytes:
    return msgspec.json.encode({"error": error.envelope()["error"]})


def event(data: bytes) -> bytes:
    """A server-sent event. `data` is compact JSON, so it has no line break."""
    return b"data: %b\n\n" % data


@dataclass(frozen=True)
class Framing:
    """How a protocol writes each value, and the two ways that its stream can end."""

    media_type: bytes
    value: Callable[[bytes], bytes]
    error: Callable[[PplError], bytes]
    done: bytes


LINES = Framing(
    b"application/x-ndjson",
    value=lambda value: data_message(value) + b"\n",
    error=lambda error: error_message(error) + b"\n",
    done=DONE + b"\n",
)
EVENTS = Framing(
    EVENT_STREAM,
    value=lambda value: event(data_message(value)),
    error=lambda error: event(error_message(error)),
    done=event(DONE),
)


class Stream:
    def __init__(self, send: Send, framing: Framing) -> None:
        self._send = send
        self._framing = framing
        self._has_begun = False

    async def write(self, piece: bytes, is_last: bool = False) -> None:
        """The first piece sends the status, 200. Raises TimeoutError if the caller has stopped reading."""
        async with asyncio.timeout(PATIENCE):
            if not self._has_begun:
                self._has_begun = True
                headers = [(b"content-type", self._framing.media_type), *_HEADERS]
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send({"type": "http.response.body", "body": piece, "more_body": not is_last})

    async def finish_with(self, values: AsyncIterator[bytes]) -> None:
        """Writes each value, and then how the call ended."""
        with contextlib.suppress(TimeoutError):
            last = self._framing.done
            try:
                async for value in values:
                    await self.write(self._framing.value(value))
            except PplError as error:
                if not self._has_begun and error.code in _REFUSALS:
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
    output = bytearray()
    async with call.invoke(body, raw_in) as values:
        async for value in values:
            output += b"," + value if output else value
            if call.is_stream and len(output) > _SIZE_LIMIT:
                limits.CALL_BODY.check(len(output), "The array of the stream's values")
    return b"".join([b"[", output, b"]"]) if call.is_stream else bytes(output)


def as_array(values: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def as_text(values: list[bytes]) -> bytes:
    """One JSON string from several."""
    return b'"%b"' % b"".join(value[1:-1] for value in values)
