"""A plain POST. The reply is one value, or a stream as lines of JSON or as server-sent events."""

from ppl.runtime.gateway.adapters import Request, adapts, jobs
from ppl.runtime.gateway.asgi import JSON, respond
from ppl.runtime.gateway.streams import EVENTS, LINES, Framing, Stream
from ppl.typelang.catalogue import IMAGE, image_media_type

_OCTETS = b"application/octet-stream"


@adapts("POST")
async def post(request: Request) -> None:
    request.new_call().admit()
    if b"prefer" in request.headers and jobs.is_asked_for(request):
        await jobs.accept(request)
        return
    body, is_json = await request.input()
    call = request.new_call()
    boundary, accepted = call.deployment.boundary, request.headers.get(b"accept", b"").lower()
    framing = _framing(accepted, call.is_stream)
    raw_out = boundary.gives_raw and not framing and (_OCTETS in accepted or b"image/" in accepted)
    async with call.invoke(body, boundary.takes_raw and not is_json, raw_out) as values:
        del body
        if framing:
            await Stream(request.send, framing).finish_with(values)
            return
        (value,) = [value async for value in values]
    if raw_out:
        is_picture = boundary.output_type == IMAGE or b"image/" in accepted
        media_type = ((is_picture and image_media_type(value)) or "").encode() or _OCTETS
        await respond(request.send, 200, media_type, value, [(b"x-content-type-options", b"nosniff")])
    else:
        await respond(request.send, 200, JSON, value)


def _framing(accepted: bytes, is_stream: bool) -> Framing | None:
    """A caller that accepts both events and the graph's usual reply gets the usual one."""
    if EVENTS.media_type in accepted and (LINES.media_type if is_stream else JSON) not in accepted:
        return EVENTS
    return LINES if is_stream else None
