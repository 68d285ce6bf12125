"""A browser's EventSource, which can only GET, and which connects again whenever a reply ends."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import parse_qs

from ppl.runtime.gateway.adapters import adapts
from ppl.runtime.gateway.replies import respond_empty
from ppl.runtime.gateway.request import Request
from ppl.runtime.gateway.streams import EVENTS, Stream


@adapts("GET", "events")
async def events(request: Request) -> None:
    if b"last-event-id" in request.headers:
        # This is a reconnect. The status 204 tells an EventSource to stop.
        await respond_empty(request.send, 204)
        return
    request.call.admit()
    # The id goes out before the call starts, so a browser has it even if no value ever arrives. Every
    # later error is an event, which suits an EventSource: it cannot read the body of a refusal.
    stream = Stream(request.send, EVENTS)
    await stream.write(b"id: begun\n\n")
    async with aclosing(_values(request)) as values:
        await stream.finish_with(values)


async def _values(request: Request) -> AsyncGenerator[bytes]:
    # Latin-1 keeps every byte as it was sent, and the graph's boundary judges whether they are JSON.
    query = parse_qs(request.scope["query_string"].decode("latin-1"), encoding="latin-1")
    body = query.get("data", [""])[0].encode("latin-1")
    request.renew_call()
    async with request.call.invoke(body, raw_in=False) as values:
        async for value in values:
            yield value
