"""Calls to a backend's URL, by POST and by WebSocket."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.engine.stage import Row
from ppl.runtime.gateway.asgi import JSON, Message, Receive, Send, explained, respond, until
from ppl.typelang.catalogue import IMAGE, image_media_type

# Finds the deployment that a request leads to right now.
Resolve = Callable[[], Deployment]

BODY_LIMIT = limits.CALL_BODY.value
_OCTETS = b"application/octet-stream"
_DONE = b'{"done":true}'
# A caller that reads nothing for this long loses its stream, which would otherwise hold a worker for ever.
_PATIENCE = 60


async def post(resolve: Resolve, headers: dict[bytes, bytes], receive: Receive, send: Send) -> None:
    message = None
    resolve()
    if (length := int(headers.get(b"content-length", 0))) > BODY_LIMIT:
        limits.CALL_BODY.check(length, "The body")
    chunks, size = [], 0
    while not message or message["more_body"]:
        if (message := await receive())["type"] != "http.request":
            return
        chunks.append(message["body"])
        if (size := size + len(message["body"])) > BODY_LIMIT:
            limits.CALL_BODY.check(size, "The body")

    # Again, because the route may have moved while the body arrived.
    deployment = resolve()
    edge = deployment.edge
    raw = edge.takes_raw and b"json" not in headers.get(b"content-type", b"").lower()
    inputs = edge.inputs(b"".join(chunks), raw)
    del chunks, message
    if deployment.replies_with_stream:
        with contextlib.suppress(TimeoutError):
            async with until(receive()):
                await _send_lines(deployment, inputs, send)
        return
    row = await deployment.call(inputs)
    accepted = headers.get(b"accept", b"").lower()
    if edge.gives_raw and (_OCTETS in accepted or b"image/" in accepted):
        body = edge.value(row)
        is_picture = edge.output_type == IMAGE or b"image/" in accepted
        media_type = ((is_picture and image_media_type(body)) or "").encode() or _OCTETS
        await respond(send, 200, media_type, body, [(b"x-content-type-options", b"nosniff")])
    else:
        await respond(send, 200, JSON, edge.json(row))


async def _send_lines(deployment: Deployment, inputs: Row, send: Send) -> None:
    has_begun = False

    async def send_line(line: bytes, is_last: bool = False) -> None:
        nonlocal has_begun
        async with asyncio.timeout(_PATIENCE):
            if not has_begun:
                has_begun = True
                headers = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": line + b"\n", "more_body": not is_last})

    last = _DONE
    try:
        async with contextlib.aclosing(deployment.stream(inputs)) as rows:
            async for row in rows:
                await send_line(_data(deployment, row))
    except PplError as error:
        # Proxies and retrying clients go by the status, while there can still be one.
        if not has_begun and error.code in ("overloaded", "unavailable"):
            raise
        last = _error(error)
    await send_line(last, is_last=True)


async def websocket(resolve: Resolve, receive: Receive, send: Send) -> None:
    """Each message is one call. They run one after another, which keeps their order at every vertex, and
    holds back a fast sender instead of queueing for it."""
    resolve()
    await receive()
    await send({"type": "websocket.accept"})
    with contextlib.suppress(OSError):  # The caller has gone, or has stopped reading.
        while (message := await receive())["type"] == "websocket.receive":
            async with contextlib.aclosing(_replies(resolve, message)) as replies:
                async for reply in replies:
                    async with asyncio.timeout(_PATIENCE):
                        await send(reply)
                    if reply["type"] == "websocket.close":
                        return


async def _replies(resolve: Resolve, message: Message) -> AsyncGenerator[Message]:
    def text(content: bytes) -> Message:
        return {"type": "websocket.send", "text": content.decode()}

    def reply(row: Row) -> Message:
        if is_binary and deployment.edge.gives_raw:
            return {"type": "websocket.send", "bytes": deployment.edge.value(row)}
        return text(_data(deployment, row))

    try:
        deployment = resolve()
        is_binary = message.get("text") is None
        body = message["bytes"] if is_binary else message["text"].encode()
        inputs = deployment.edge.inputs(body, is_binary and deployment.edge.takes_raw)
        if deployment.replies_with_stream:
            async with contextlib.aclosing(deployment.stream(inputs)) as rows:
                async for row in rows:
                    yield reply(row)
            yield text(_DONE)
        else:
            yield reply(await deployment.call(inputs))
    except Exception as failure:
        error = explained(failure)
        yield text(_error(error))
        if error.code == "not_found":
            yield {"type": "websocket.close", "code": 1001}


def _data(deployment: Deployment, row: Row) -> bytes:
    return b'{"data":%b}' % deployment.edge.json(row)


def _error(error: PplError) -> bytes:
    return msgspec.json.encode({"error": error.envelope()["error"]})
