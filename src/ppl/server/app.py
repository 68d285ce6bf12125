"""The HTTP routes, made from the table."""

import asyncio
import contextlib
import functools
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from difflib import get_close_matches
from typing import Any

import msgspec
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import select
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ppl import __version__, json_lines
from ppl.api.operation import Operation
from ppl.api.server import BACKUP
from ppl.api.session import VERSION_HEADER, WHOAMI
from ppl.api.table import TABLE
from ppl.api.volume import DOWNLOAD as VOLUME_DOWNLOAD
from ppl.errors import PplError, WrongMethod
from ppl.json_lines import one_line
from ppl.progress import Channel
from ppl.server import metrics, review, shortcut
from ppl.server.dispatch import Dispatcher, Incoming, as_error
from ppl.server.request_threads import error_response, in_thread, incoming_of, json_response
from ppl.services import volume
from ppl.services.backup import snapshot
from ppl.store.identity import Identity

_log = logging.getLogger(__name__)

_NDJSON = "application/x-ndjson"
_VERSION = (VERSION_HEADER.lower().encode(), __version__.encode())


def create_app(dispatcher: Dispatcher) -> Starlette:
    routes: list[BaseRoute] = [shortcut.route(dispatcher), Route("/v1/openapi.json", _openapi)]
    for operation in TABLE.values():
        if operation.served:
            routes += _OperationRoutes(dispatcher, operation).routes()
    routes += review.routes(dispatcher) + _monitoring_routes(dispatcher)
    handlers: dict[Any, Any] = {PplError: _refused, HTTPException: _no_such_route, Exception: _crashed}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app


class _OperationRoutes:
    def __init__(self, dispatcher: Dispatcher, operation: Operation[Any, Any]) -> None:
        self._dispatcher, self._operation = dispatcher, operation

    def routes(self) -> list[Route]:
        handlers = {"": self._answer}
        if self._operation.upload:
            handlers["/upload"] = self._upload
        if self._operation.download:
            handlers["/content"] = self._content
        return [
            Route(self._operation.route + end, handler, methods=["POST"]) for end, handler in handlers.items()
        ]

    async def _answer(self, request: Request) -> Response:
        if _NDJSON in request.headers.get("accept", ""):
            return await self._answer_with_progress(request)
        return json_response(await in_thread(self._dispatcher.answer, incoming_of(request, self._operation)))

    async def _answer_with_progress(self, request: Request) -> Response:
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[bytes | None] = asyncio.Queue()

        def report(channel: Channel, text: str) -> None:
            line = msgspec.json.encode({"progress": {"channel": channel, "text": text}})
            with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody is listening.
                loop.call_soon_threadsafe(lines.put_nowait, line)

        def answer(incoming: Incoming) -> bytes:
            try:
                return b'{"result":%b}' % self._dispatcher.answer(incoming)
            except PplError as error:
                return msgspec.json.encode(error.envelope())

        last = in_thread(answer, incoming_of(request, self._operation, report))
        last.add_done_callback(lambda _: lines.put_nowait(None))
        return _ProgressResponse(progress_lines(lines, last), media_type=_NDJSON)

    async def _upload(self, request: Request) -> Response:
        uploaded = await in_thread(self._dispatcher.receive, incoming_of(request, self._operation))
        return json_response(msgspec.json.encode(uploaded))

    async def _content(self, request: Request) -> Response:
        incoming = incoming_of(request, self._operation)
        if self._operation is BACKUP:
            return await in_thread(BackupResponse, self._dispatcher, incoming)
        if self._operation is VOLUME_DOWNLOAD:
            return await in_thread(VolumeResponse, self._dispatcher, incoming)
        download = await in_thread(self._dispatcher.result, incoming)
        response = FileResponse(
            self._dispatcher.workspace.blobs.path(download.digest), media_type="application/octet-stream"
        )
        response.chunk_size = 2**20
        return response


class _ProgressResponse(StreamingResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Starlette would also listen for a disconnect, and so take the request's body from the service."""
        await self.stream_response(send)


async def progress_lines(
    lines: "asyncio.Queue[bytes | None]", last: Awaitable[bytes]
) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(json_lines.HEARTBEAT_SECONDS):
                line = await lines.get()
        except TimeoutError:
            # It keeps a proxy waiting, and JSON allows spaces before the next line's value.
            yield b" "
            continue
        yield one_line(line or await last) + b"\n"
        if line is None:
            return


def _openapi(request: Request) -> Response:
    return json_response(_description())


@functools.cache
def _description() -> bytes:
    from ppl.command.openapi import openapi

    return msgspec.json.encode(openapi())


async def _refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, PplError)
    return error_response(error if error.trace_id else _traced(error))


async def _crashed(request: Request, cause: Exception) -> Response:
    return error_response(as_error(cause, secrets.token_hex(8)))


def _traced(error: PplError) -> PplError:
    """For a failure that never reached the dispatcher."""
    error.trace_id = secrets.token_hex(8)
    _log.info("request", extra={"facts": {"trace_id": error.trace_id, "outcome": error.code}})
    return error


async def _no_such_route(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.headers and (allow := error.headers.get("Allow")):
        wrong = WrongMethod("not_found", request.method, allow.split(", "), "GET /v1/openapi.json")
        return await _refused(request, wrong)
    path = request.url.path
    nearest = get_close_matches(
        path[:100], [operation.route for operation in TABLE.values() if operation.served], n=1
    )
    return await _refused(
        request,
        PplError(
            "not_found",
            f"There is no route {request.method} {path[:200]}.",
            detail="Operations are POST /v1/NOUN/VERB, and /v1/openapi.json describes them.",
            suggestion=f"POST {nearest[0]}" if nearest else "GET /v1/openapi.json",
        ),
    )


def _monitoring_routes(dispatcher: Dispatcher) -> list[Route]:
    """The routes that a load balancer and Prometheus ask."""

    def check_health() -> Response:
        """This route needs no token, so its answer does not say why the database failed."""
        try:
            with dispatcher.workspace.database.reading() as db:
                db.scalar(select(Identity.id))
        except PplError:
            return json_response(msgspec.json.encode({"ok": False}), 503)
        return json_response(msgspec.json.encode({"ok": True}))

    def measure(incoming: Incoming) -> Response:
        with dispatcher.admitted(incoming) as ctx:
            return Response(metrics.exposition(ctx), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def health(request: Request) -> Response:
        return await in_thread(check_health)

    async def scrape(request: Request) -> Response:
        # Any login or token may read, and `whoami` is the operation that asks no more than that.
        return await in_thread(measure, incoming_of(request, WHOAMI))

    return [Route("/healthz", health), Route("/metrics", scrape)]


class _WrittenResponse(StreamingResponse):
    """Content that a thread writes as it is sent. `cleanup` is closed at the end."""

    def __init__(
        self, chunks: Iterator[bytes], cleanup: contextlib.ExitStack, headers: dict[str, str]
    ) -> None:
        self._cleanup = cleanup
        super().__init__(self._chunks(chunks), media_type="application/octet-stream", headers=headers)

    async def _chunks(self, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        while chunk := await in_thread(next, chunks, b""):
            yield chunk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._cleanup:
            await super().__call__(scope, receive, send)


class BackupResponse(_WrittenResponse):
    """Sends a backup as it is written, so that no copy of the blobs is made on the server."""

    def __init__(self, dispatcher: Dispatcher, incoming: Incoming) -> None:
        """Blocks while the rows are copied, so a failure there is still an ordinary error."""
        cleanup = contextlib.ExitStack()
        with dispatcher.carried_out(incoming) as (ctx, _):
            if ctx.work.dry_run:
                raise PplError("usage", "A dry run has no content.", fields={"dry_run": "not with content"})
            backup = cleanup.enter_context(snapshot(dispatcher.workspace))
        super().__init__(backup.chunks(), cleanup, {"Content-Length": str(backup.size)})


class VolumeResponse(_WrittenResponse):
    def __init__(self, dispatcher: Dispatcher, incoming: Incoming) -> None:
        cleanup = contextlib.ExitStack()
        with dispatcher.carried_out(incoming) as (ctx, record):
            tree = cleanup.enter_context(volume.content(ctx, record))
        super().__init__(filter(None, tree.as_tar()), cleanup, {})


class Activity:
    """Wraps every request: states this release, and notes when the server was last needed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._in_flight = 0
        self._last = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._in_flight else time.monotonic() - self._last

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], _VERSION]
            await send(message)

        self._in_flight += 1
        try:
            await self._app(scope, receive, send_with_version)
        finally:
            self._in_flight -= 1
            self._last = time.monotonic()
