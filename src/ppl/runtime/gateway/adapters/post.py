"""A plain POST. The reply is one value, or a stream as lines of JSON or as server-sent events."""

from ppl.runtime.gateway.adapters import adapts, jobs
from ppl.runtime.gateway.files import OCTETS, disposition, media_type_of
from ppl.runtime.gateway.replies import JSON, respond
from ppl.runtime.gateway.request import Request
from ppl.runtime.gateway.streams import EVENTS, LINES, Framing, Stream
from ppl.typelang.catalogue import IMAGE
from ppl.typelang.scalars import File


@adapts("POST")
async def post(request: Request) -> None:
    request.call.admit()
    if (preferred := request.headers.get(b"prefer")) and jobs.is_asked_for(request):
        await jobs.accept(request)
        return
    body, is_json = await request.input()
    call = request.call
    if preferred:
        call.names_files = b"file-names" in preferred
    boundary, accepted = call.deployment.boundary, request.headers.get(b"accept", b"").lower()
    raw_in = boundary.takes_raw and not is_json
    if framing := _framing(accepted, call.is_stream):
        async with call.invoke(body, raw_in) as values:
            del body
            await Stream(request.send, framing).finish_with(values)
        return
    raw_out = boundary.gives_raw and _wants_raw(accepted)
    answer = call.answer(body, raw_in, raw_out)
    # A large body should not stay in memory for as long as the call lasts.
    del body
    value = await answer
    if not raw_out:
        await respond(request.send, 200, JSON, value)
        return
    headers = [(b"x-content-type-options", b"nosniff")]
    if isinstance(value, File):
        headers.append((b"content-disposition", disposition(value.name)))
    is_known = isinstance(value, File) or boundary.output_type == IMAGE or b"image/" in accepted
    await respond(request.send, 200, (media_type_of(value) if is_known else OCTETS).encode(), value, headers)


def _wants_raw(accepted: bytes) -> bool:
    rules_out_json = bool(accepted) and not any(
        each in accepted for each in (b"json", b"*/*", b"application/*")
    )
    return rules_out_json or OCTETS.encode() in accepted or b"image/" in accepted


def _framing(accepted: bytes, is_stream: bool) -> Framing | None:
    """A caller that accepts both events and the graph's usual reply gets the usual one."""
    if EVENTS.media_type in accepted and (LINES.media_type if is_stream else JSON) not in accepted:
        return EVENTS
    return LINES if is_stream else None
