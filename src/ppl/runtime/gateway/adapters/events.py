"""A browser's EventSource, which can only GET, and which connects again whenever a reply ends."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import parse_qs

from ppl.runtime.exchange import Message
from ppl.runtime.gateway.adapters import adapts
from ppl.runtime.gateway.replies import respond_empty
from ppl.runtime.gateway.request import Request
from ppl.runtime.gateway.router import restarting
from ppl.runtime.gateway.streams import EVENTS, Stream


@adapts("GET", "events")
async def events(request: Request) -> None:
    endpoint = request.call.endpoint
    if endpoint and _is_continuous(request, endpoint.id):
        request.call.admit()
        async with aclosing(_watched(request, endpoint.id, stream := Stream(request.send, EVENTS))) as values:
            await stream.finish_with(values)
        return
    if b"last-event-id" in request.headers:
        # This is a reconnect. The status 204 tells an EventSource to stop.
        await respond_empty(request.send, 204)
        return
    request.call.admit()
    # The id goes out before the call starts, so a browser has it even if no value ever arrives. Every
    # later error is an event, which suits an EventSource: it cannot read the body of a refusal.
    stream = Stream(request.send, EVENTS)
    # Firefox forgets the id of an event with no data. This one's name keeps it from `onmessage`.
    await stream.write(b"event: begun\nid: begun\ndata: {}\n\n")
    async with aclosing(_values(request)) as values:
        await stream.finish_with(values)


def _is_continuous(request: Request, endpoint_id: str) -> bool:
    """It asks the endpoint's main deployment, since the request may have gone to a canary."""
    return bool((request.router.served_here(endpoint_id) or request.call.deployment).source)


async def _watched(request: Request, endpoint_id: str, stream: Stream) -> AsyncGenerator[bytes]:
    """A continuous graph's values from now on, through restarts and redeploys. Its errors are not shown."""

    async def pass_on(message: Message) -> None:
        if message["type"] == "http.response.body":
            await request.send(message)

    feed = request.jobs.trigger_of(endpoint_id).feed
    seen = feed.count
    await stream.write(b": watching\n\n")
    while _is_continuous(request, endpoint_id):
        number, value = await feed.after(seen)
        if successor := request.router.successor:
            # The server has restarted. The new gateway's reply goes on where this one has got to.
            await successor(request.scope, request.receive, pass_on)
            raise restarting()
        # This raises once the key has ended, or nothing is deployed.
        request.call = request.new_call()
        if number > seen + 1:
            await stream.write(b": skipped %d\n\n" % (number - seen - 1))
        seen = number
        if value is not None:
            yield value


async def _values(request: Request) -> AsyncGenerator[bytes]:
    # Latin-1 keeps every byte as it was sent, and the graph's boundary judges whether they are JSON.
    query = parse_qs(request.scope["query_string"].decode("latin-1"), encoding="latin-1")
    body = query.get("data", [""])[0].encode("latin-1")
    request.renew_call()
    async with request.call.invoke(body, raw_in=False) as values:
        async for value in values:
            yield value
