"""A plain POST. The reply is one value, or a line of JSON for each value of a stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ppl.errors import PplError
from ppl.runtime.gateway.adapters import DONE, PATIENCE, Request, adapts, data_message, error_message
from ppl.runtime.gateway.asgi import JSON, Send, respond
from ppl.typelang.catalogue import IMAGE, image_media_type

_OCTETS = b"application/octet-stream"


@adapts("POST")
async def post(request: Request) -> None:
    body = await request.body()
    call = request.new_call()
    boundary, accepted = call.deployment.boundary, request.headers.get(b"accept", b"").lower()
    raw_in = boundary.takes_raw and b"json" not in request.headers.get(b"content-type", b"").lower()
    raw_out = boundary.gives_raw and not call.is_stream and (_OCTETS in accepted or b"image/" in accepted)
    async with call.invoke(body, raw_in, raw_out) as values:
        del body
        if call.is_stream:
            with contextlib.suppress(TimeoutError):
                await _send_lines(values, request.send)
            return
        (value,) = [value async for value in values]
    if raw_out:
        is_picture = boundary.output_type == IMAGE or b"image/" in accepted
        media_type = ((is_picture and image_media_type(value)) or "").encode() or _OCTETS
        await respond(request.send, 200, media_type, value, [(b"x-content-type-options", b"nosniff")])
    else:
        await respond(request.send, 200, JSON, value)


async def _send_lines(values: AsyncIterator[bytes], send: Send) -> None:
    has_begun = False

    async def send_line(line: bytes, is_last: bool = False) -> None:
        nonlocal has_begun
        async with asyncio.timeout(PATIENCE):
            if not has_begun:
                has_begun = True
                headers = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": line + b"\n", "more_body": not is_last})

    last = DONE
    try:
        async for value in values:
            await send_line(data_message(value))
    except PplError as error:
        # Proxies and retrying clients go by the status, so these get one if nothing has been sent yet.
        if not has_begun and error.code in ("invalid", "type_mismatch", "overloaded", "unavailable"):
            raise
        last = error_message(error)
    await send_line(last, is_last=True)
