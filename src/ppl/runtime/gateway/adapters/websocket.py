"""A WebSocket, on which each message is one call."""

import asyncio
import contextlib

from ppl.errors import PplError
from ppl.runtime.gateway.adapters import Request, adapts
from ppl.runtime.gateway.asgi import Message
from ppl.runtime.gateway.call_ids import new_id
from ppl.runtime.gateway.router import Elsewhere
from ppl.runtime.gateway.streams import DONE, PATIENCE, data_message, error_message

_GOING_AWAY, _RECONNECT = 1001, 1012


@adapts("WEBSOCKET")
async def websocket(request: Request) -> None:
    """Calls run one after another, which keeps their order at every vertex and holds back a fast sender."""
    await request.receive()
    await request.send({"type": "websocket.accept"})
    with contextlib.suppress(OSError):  # The caller has gone, or has stopped reading.
        while (message := await request.receive())["type"] == "websocket.receive":
            request.id = new_id(request.headers.get(b"traceparent", b""))
            try:
                await _answer(request, message)
            except PplError as error:
                await _send(request, error_message(error.with_trace_id(request.id)).decode())
                if error.code == "not_found" or isinstance(error, Elsewhere):
                    code = _GOING_AWAY if error.code == "not_found" else _RECONNECT
                    await request.send({"type": "websocket.close", "code": code})
                    return


async def _answer(request: Request, message: Message) -> None:
    call = request.new_call()
    call.admit()
    is_binary = message.get("text") is None
    body = message["bytes"] if is_binary else message["text"].encode()
    boundary = call.deployment.boundary
    raw_out = is_binary and boundary.gives_raw
    async with call.invoke(body, is_binary and boundary.takes_raw, raw_out) as values:
        async for value in values:
            await _send(request, value if raw_out else data_message(value).decode())
    if call.is_stream:
        await _send(request, DONE.decode())


async def _send(request: Request, content: str | bytes) -> None:
    async with asyncio.timeout(PATIENCE):
        await request.send(
            {"type": "websocket.send", "text" if isinstance(content, str) else "bytes": content}
        )
