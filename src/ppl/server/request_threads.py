"""Between the event loop, which speaks HTTP, and the threads in which services run."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ppl.api.operation import Operation
from ppl.api.session import PROFILE_HEADER, TERMINAL_HEADER
from ppl.errors import PplError, WrongMethod
from ppl.progress import Progress, silent
from ppl.server.dispatch import Incoming
from ppl.services.work import Peer

T = TypeVar("T")

_STALLED_BODY_SECONDS = 120
# Requests that wait, for a build or for a person, each hold a thread, so there must be plenty.
_THREADS = ThreadPoolExecutor(max_workers=1000, thread_name_prefix="request")


def in_thread(work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """The work goes on even if the client goes away, so that a change is never left half made."""
    return asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


def incoming_of(request: Request, operation: Operation[Any, Any], progress: Progress = silent) -> Incoming:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    loop, hung_up = asyncio.get_running_loop(), Future[None]()

    def body() -> Iterator[bytes]:
        yield from _chunks(request, loop)
        if operation.long:
            asyncio.run_coroutine_threadsafe(_notice_hang_up(request, hung_up), loop)

    return Incoming(
        operation=operation,
        token=token.strip() if scheme.lower() == "bearer" else "",
        profile=request.headers.get(PROFILE_HEADER, ""),
        body=body(),
        length=int(request.headers.get("content-length", 0)),
        peer=Peer(
            address=address_of(request),
            terminal=request.headers.get(TERMINAL_HEADER, ""),
            progress=progress,
            hung_up=hung_up,
        ),
    )


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def json_response(content: bytes, status_code: int = 200) -> Response:
    return Response(content, status_code, media_type="application/json")


def error_response(error: PplError) -> Response:
    response = json_response(msgspec.json.encode(error.envelope()), error.status_code)
    if isinstance(error, WrongMethod):
        response.headers["allow"] = error.allow
    return response


async def _notice_hang_up(request: Request, hung_up: Future[None]) -> None:
    # After the body, the only message left is the one that ends the exchange.
    await request.receive()
    # The future's callbacks may block, so they run off the event loop.
    await in_thread(hung_up.set_result, None)


def _chunks(request: Request, loop: asyncio.AbstractEventLoop) -> Iterator[bytes]:
    stream = request.stream()

    async def next_chunk() -> bytes:
        async with asyncio.timeout(_STALLED_BODY_SECONDS):
            return await anext(stream, b"")

    try:
        while chunk := asyncio.run_coroutine_threadsafe(next_chunk(), loop).result():
            yield chunk
    except (ClientDisconnect, TimeoutError):
        raise PplError("usage", "The request's body ended early.") from None
