"""The gateway's HTTP server, and the public socket that it may hand to the other process."""

import asyncio
import contextlib
import socket
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from ppl.runtime.address import Address
from ppl.runtime.gateway.adapters import BODY_LIMIT
from ppl.runtime.gateway.asgi import Message, Receive, Send
from ppl.runtime.gateway.relay import App
from ppl.runtime.http import HttpProtocol


class _EndsWithCaller(asyncio.Protocol):
    """Cancels a request's task when its caller hangs up, which drops the work that it has queued.

    Watching for ASGI's disconnect message instead would take a second task for every call.
    """

    app: Any
    _task: asyncio.Task[Any] | None = None

    def connection_made(self, transport: Any) -> None:
        self._app, self.app = self.app, self._run_app
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if self._task:
            self._task.cancel()

    async def _run_app(self, scope: Message, receive: Receive, send: Send) -> None:
        self._task = asyncio.current_task()
        with contextlib.suppress(asyncio.CancelledError):
            await self._app(scope, receive, send)


class _HeadWithBody:
    """A reply's transport, which holds back a head whose body is sure to follow.

    Uvicorn writes the two apart. That costs a second packet, and wakes the caller twice.
    """

    __slots__ = ("_head", "_is_first", "_transport", "close", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._is_first, self._head = transport, True, b""
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if self._is_first and b"\r\ncontent-length: " in data:
            self._head = data
        else:
            self._transport.writelines((self._head, data))
            self._head = b""
        self._is_first = False


class _Http(_EndsWithCaller, HttpProtocol):
    def on_body(self, body: bytes) -> None:
        cycle: Any = self.cycle
        if not cycle.body and not cycle.response_complete:
            # Uvicorn would copy the piece into a bytearray, and out of it again for the app.
            cycle.body, body = body, b""
        elif type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["method"] == "POST":
            cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        # A large body pauses reading, and a hang-up is seen only while reading.
        if not self.pipeline:
            self.flow.resume_reading()


class _WebSocket(_EndsWithCaller, WebSocketsSansIOProtocol):
    pass


class Listener(uvicorn.Server):
    def __init__(self, app: App, address: Address, public: socket.socket | None) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=_Http,
            ws=_WebSocket,
            lifespan="off",
            log_config=None,
            # Paths hold keys.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            ws_max_size=BODY_LIMIT,
            ws_per_message_deflate=False,
            # A sender that is being held back cannot get its pong through.
            ws_ping_timeout=None,
            ssl_certfile=address.tls_cert or None,
            ssl_keyfile=address.tls_key or None,
        )
        config.load()
        super().__init__(config)
        self.public = public

    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """The gateway handles signals itself, since it must drain deployments before connections close."""
        return contextlib.nullcontext()

    def hand_over(self, path: str) -> None:
        """Sends the public socket to the Unix socket at `path`. The port stays open throughout."""
        assert self.public
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(path)
            socket.send_fds(channel, [b"port"], [self.public.fileno()])
        for server in self.servers:
            server.close()
        self.public = None
        # Each open connection ends after its next reply, and its caller's next one reaches the new process.
        for connection in self.server_state.connections:
            connection.retire(0)
