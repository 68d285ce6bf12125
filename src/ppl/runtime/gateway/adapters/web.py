"""A web app, to which every method and path belongs. Bodies pass through in pieces, and are never held."""

import asyncio
import contextlib
import re
import time
from collections.abc import Coroutine
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from websockets.exceptions import ProtocolError
from websockets.frames import CloseCode
from websockets.protocol import OPEN

from ppl.errors import Code, PplError
from ppl.runtime.engine.stage import LARGE
from ppl.runtime.engine.web import WebCall
from ppl.runtime.gateway.adapters.websocket import Socket, handshake_headers
from ppl.runtime.gateway.request import Request
from ppl.runtime.gateway.web_recorder import OpenRequest
from ppl.runtime.reports import ABANDONED, Failure
from ppl.worker.web import messages
from ppl.worker.web.messages import BINARY, CLOSE, HEAD, LAST, PIECE, TEXT, Headers

# The worker runs its author's code, so a head that browsers could read in two ways is refused.
_REPLY_HEAD = re.compile(rb"(?:101|[2-5]\d\d)(?:\n[\w!#$%&'*+.^`|~-]+\n[^\0\r\n]*)*")
# These describe the connection, which is the gateway's.
_HOP_BY_HOP = {b"connection", b"keep-alive", b"upgrade"}
_LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_KEY_CHECK_SECONDS = 2


async def serve_web_app(request: Request) -> None:
    """The app sees the headers in `request.scope`, and the path that follows `request.prefix`."""
    request.call.admit()
    headers, first = request.headers, b""
    upgrade = handshake_headers(request) if request.scope["is_upgrade"] else None
    length = int(headers.get(b"content-length", 0))
    has_more = not upgrade and (length > 0 or b"transfer-encoding" in headers)
    if has_more and 0 < length <= LARGE:
        # A small body goes to the worker in one frame with its head.
        first, has_more = await _next_piece(request)
        request.renew_call()
    if request.call.deployment.pause.is_on:
        await request.call.wait_out_pause()
    if not request.call.deployment.is_web_app:
        raise PplError("unavailable", "The backend has just changed.", suggestion="Try again in a moment.")
    exchange = _Exchange(request, upgrade)
    try:
        await request.call.relay(exchange.run(first, has_more), exchange)
        if exchange.status == 101:
            await _AppSocket(request, exchange.pipe).serve()
    finally:
        exchange.leave()


async def _next_piece(request: Request) -> tuple[bytes, bool]:
    if (message := await request.receive())["type"] != "http.request":
        raise PplError("usage", "The request's body ended early.")
    return message["body"], message["more_body"]


class _Exchange:
    """One request up to the end of its reply, or a WebSocket's handshake."""

    pipe: WebCall

    def __init__(self, request: Request, upgrade: Headers | None) -> None:
        self._request, self._upgrade, self._is_complete = request, upgrade, False
        # The app's, once its reply has begun.
        self.status = 0
        scope, recorder = request.scope, request.call.recorder
        # Still escaped, so that the app can tell %2F from a slash.
        self._path = b"/" + b"/".join(scope["raw_path"].split(b"/")[request.prefix.count("/") + 1 :])
        self._scheme, self._client = _caller_of(request)
        self._recorded = None
        if recorder and recorder.has_room and not upgrade:
            self._recorded = OpenRequest(recorder, request, self._scheme, self._path)

    async def run(self, first: bytes, has_more: bool) -> None:
        call, deployment = self._request.call, self._request.call.deployment
        opening = [self._head()] if self._upgrade else [self._head(), (PIECE if has_more else LAST) + first]
        self.pipe = WebCall(deployment.web_app, call.id, opening, call.bypasses_queue_limit)
        if self._recorded:
            self._recorded.add_to_body(first, has_more)
        uploading = asyncio.create_task(self._upload()) if has_more else None
        try:
            await self._reply()
        except (ValueError, RuntimeError) as error:
            raise self._fault(f"sent a reply that is not valid HTTP ({error})") from None
        finally:
            if uploading:
                uploading.cancel()
            if self.pipe.is_running:
                # A stop still waits for the app, which may have background tasks or a WebSocket.
                deployment.begin_call()
                self.pipe.on_end = deployment.release_call

    def outcome(self) -> tuple[int, Failure | None]:
        """What to count. A stream that its caller ends has not failed."""
        if self.status < 400:
            return (200 if self.status else ABANDONED), None
        call, path = self._request.call, self._path[:100].decode()
        refusal: Code = "not_found" if self.status == 404 else "invalid"
        return self.status, Failure(
            time=time.time(),
            code="component_error" if self.status >= 500 else refusal,
            text=f"{self._request.scope['method']} {path} was answered with the status {self.status}.",
            vertex=call.deployment.web_app.name,
            call_id=call.id,
        )

    def leave(self) -> None:
        """The caller has its reply, or has gone."""
        self._request.call.deployment.open_replies -= bool(self.status)
        if self._recorded:
            self._recorded.end(self._is_complete)
        if (pipe := getattr(self, "pipe", None)) and pipe.is_running:
            if not (self._is_complete or pipe.is_closed):
                pipe.hang_up(messages.write_close(CloseCode.ABNORMAL_CLOSURE))
            pipe.close()

    def _head(self) -> bytes:
        request, scope = self._request, self._request.scope
        fields = [
            scope["method"].encode(),
            self._scheme.replace(b"http", b"ws") if self._upgrade else self._scheme,
            scope["http_version"].encode(),
            _quoted(scope.get("root_path", "") + request.prefix),
            self._path,
            scope["query_string"],
            *_as_fields(self._client),
            *_as_fields(scope["server"]),
        ]
        return messages.write_head(fields, scope["headers"])

    async def _upload(self) -> None:
        has_more = True
        with contextlib.suppress(PplError):
            while has_more and not self.pipe.is_closed:
                piece, has_more = await _next_piece(self._request)
                if self._recorded:
                    self._recorded.add_to_body(piece, has_more)
                await self.pipe.put_body(piece, not has_more)

    async def _reply(self) -> None:
        pipe, send = self.pipe, self._request.send
        tag, data = await pipe.get()
        if tag != HEAD:
            raise pipe.error or self._fault("returned without a reply")
        status, headers = _checked_head(data, bool(self._upgrade))
        pipe.set_timed(False)
        if self._recorded:
            self._recorded.begin_reply(status, headers)
        if status == 101:
            headers += self._upgrade or ()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        self.status = status
        self._request.call.deployment.open_replies += 1
        is_stream = b"content-length" not in dict(headers)
        while status != 101 and not self._is_complete:
            tag, data = await pipe.get()
            if tag == PIECE and is_stream and _has_lost_key(self._request):
                return
            if tag not in (PIECE, LAST):
                raise pipe.error or self._fault("returned before the end of its reply")
            if self._recorded:
                self._recorded.add_to_reply(data)
            await send({"type": "http.response.body", "body": data, "more_body": tag == PIECE})
            self._is_complete = tag == LAST

    def _fault(self, summary: str) -> PplError:
        app = self._request.call.deployment.web_app
        error = app.failures.new("component_error", app.failures.mask(summary), "")
        error.vertex = app.name
        return error


def _has_lost_key(request: Request) -> bool:
    """Whether it was revoked or has expired. An undeploy ends every key too, but lets streams finish."""
    try:
        request.route()
    except PplError as error:
        endpoint = request.call.endpoint
        return error.code == "not_found" and bool(endpoint and request.router.has_endpoint(endpoint.id))
    return False


def _caller_of(request: Request) -> tuple[bytes, tuple[str, int]]:
    """The scheme and the address. Only a proxy on this machine is believed about them, as in uvicorn."""
    scope, headers = request.scope, request.headers
    scheme, client = scope["scheme"].encode(), scope["client"]
    if client[0] in _LOOPBACK:
        if headers.get(b"x-forwarded-proto") == b"https":
            scheme = b"https"
        # The proxy adds the last one. Those before it are the caller's own words.
        if address := headers.get(b"x-forwarded-for", b"").rpartition(b",")[2].strip():
            client = address.decode("latin-1"), 0
    return scheme, client


def _as_fields(address: tuple[str, int]) -> tuple[bytes, bytes]:
    return address[0].encode(), b"%d" % address[1]


@lru_cache(64)
def _quoted(prefix: str) -> bytes:
    return quote(prefix).encode()


def _checked_head(data: bytes, may_upgrade: bool) -> tuple[int, Headers]:
    if not _REPLY_HEAD.fullmatch(data) or (data.startswith(b"101") and not may_upgrade):
        raise ValueError("its status or one of its headers is malformed")
    (status,), written = messages.read_head(data, 1)
    headers = [(lower, value) for name, value in written if (lower := name.lower()) not in _HOP_BY_HOP]
    lengths = {value for name, value in headers if name == b"content-length"}
    if len(lengths) > 1 or not all(map(bytes.isdigit, lengths)):
        raise ValueError("its Content-Length is malformed")
    return int(status), headers


def _as_messages(is_binary: bool, content: bytes) -> tuple[bytes, bytes]:
    return (BINARY if is_binary else TEXT), LAST + content


class _AppSocket(Socket):
    """An accepted WebSocket, whose messages go to the app and come from it."""

    def __init__(self, request: Request, pipe: WebCall) -> None:
        super().__init__(request)
        self._pipe = pipe

    def _jobs(self) -> list[Coroutine[Any, Any, None]]:
        return [self._pass_to_app(), self._pass_to_caller(), self._close_at_stop(), self._close_with_key()]

    async def serve(self) -> None:
        try:
            await self.run()
        finally:
            close = self._protocol.close_rcvd or self._protocol.close_sent
            code, reason = (close.code, close.reason) if close else (CloseCode.ABNORMAL_CLOSURE, "")
            # What the caller sent just before it closed is still the app's.
            last = () if self._messages.empty() else _as_messages(*self._messages.get_nowait())
            self._pipe.hang_up(*last, messages.write_close(code, reason))

    async def _pass_to_app(self) -> None:
        while True:
            is_binary, content = await self._messages.get()
            await self._pipe.put(*_as_messages(is_binary, content))
            self._release(len(content))

    async def _pass_to_caller(self) -> None:
        protocol = self._protocol
        write = protocol.send_continuation
        try:
            while (message := await self._pipe.get())[0] not in (CLOSE, b"") and protocol.state is OPEN:
                tag, data = message
                if tag in (TEXT, BINARY):
                    write = protocol.send_text if tag == TEXT else protocol.send_binary
                else:
                    write(data, tag == LAST)
                    write = protocol.send_continuation
                    await self._flush()
            ending = CloseCode.INTERNAL_ERROR if self._pipe.error else CloseCode.NORMAL_CLOSURE
            if self._request.call.deployment.pause.is_on:
                ending = CloseCode.SERVICE_RESTART
            if protocol.state is OPEN:
                protocol.send_close(*messages.read_close(message[1]) if message[0] else [ending])
        except (ProtocolError, ValueError):
            protocol.fail(CloseCode.INTERNAL_ERROR)
        await self._flush()

    async def _close_at_stop(self) -> None:
        """SERVICE_RESTART tells the client to connect again, which brings it to the new deployment."""
        deployment = self._request.call.deployment
        await deployment.is_stopping.wait()
        if self._arrived or self._arriving_bytes:
            # Only the worker can tell when the app has answered, and it then closes the socket itself.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deployment.web_app.plan.timeout):
                    await self._await_quiet()
                    await self._pipe.put(messages.LEAVE)
                    await asyncio.Future()
        self._protocol.fail(CloseCode.SERVICE_RESTART)
        await self._flush()

    async def _close_with_key(self) -> None:
        """A socket must not outlast a key that is revoked, or has expired."""
        while self._protocol.state is OPEN:
            await asyncio.sleep(_KEY_CHECK_SECONDS)
            if _has_lost_key(self._request):
                self._protocol.fail(CloseCode.GOING_AWAY)
        await self._flush()
