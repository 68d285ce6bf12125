"""Makes an ASGI app of a WSGI app (PEP 3333). Each request runs in a thread, and streams both ways."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import io
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

from ppl.worker.web.asgi import App, CallerGone, Message, Receive, Send


def as_asgi(app: Callable[..., Any], threads: int) -> App:
    pool = ThreadPoolExecutor(threads)

    async def serve(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return
        loop = asyncio.get_running_loop()
        request = _Request(loop, receive, send)
        running = loop.run_in_executor(pool, contextvars.copy_context().run, request.run, app, scope)
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            # A thread cannot be stopped. The request stays open, so that a stuck worker is replaced.
            with contextlib.suppress(Exception):
                await running
            raise

    return serve


class _Request(io.RawIOBase):
    """Runs in the request's thread. It is also the stream from which the app reads the body."""

    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Receive, send: Send) -> None:
        self._loop, self._receive, self._send = loop, receive, send
        self._unread, self._has_more = memoryview(b""), True
        self._start: Message | None = None
        self._has_begun = self._has_ended = False
        # Of the reply's Content-Length, if it has one.
        self._left: int | None = None

    def run(self, app: Callable[..., Any], scope: Message) -> None:
        pieces = app(_environ(scope, io.BufferedReader(self, 2**16)), self._start_response)
        try:
            for piece in filter(None, pieces):
                self._write(piece)
            self._write(b"", is_last=True)
        finally:
            if hasattr(pieces, "close"):
                pieces.close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread and self._has_more:
            message = self._wait_for(self._receive())
            if message["type"] != "http.request":
                # An end of file here would pass half an upload off as a whole one.
                raise CallerGone("The caller hung up before the end of the request's body.")
            self._unread, self._has_more = memoryview(message["body"]), message["more_body"]
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _start_response(self, status: str, headers: list[tuple[str, str]], error: Any = None) -> Any:
        if error and self._has_begun:
            raise error[1].with_traceback(error[2])
        encoded = [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        self._start = {"type": "http.response.start", "status": int(status[:3]), "headers": encoded}
        self._left = next((int(value) for name, value in encoded if name == b"content-length"), None)
        return self._write

    def _write(self, piece: bytes, is_last: bool = False) -> None:
        if self._start is None:
            raise RuntimeError("The app never called start_response.")
        if self._left is not None:
            self._left -= len(piece)
        if not self._has_ended:
            # Ending with the last byte saves a trip to the event loop.
            self._has_ended = is_last or self._left == 0
            self._wait_for(self._send_piece(self._start, piece))

    async def _send_piece(self, start: Message, piece: bytes) -> None:
        if not self._has_begun:
            self._has_begun = True
            await self._send(start)
        await self._send({"type": "http.response.body", "body": piece, "more_body": not self._has_ended})

    def _wait_for(self, step: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(step, self._loop).result()


def _environ(scope: Message, body: io.BufferedReader) -> dict[str, Any]:
    prefix = scope["root_path"]
    environ = {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": prefix.encode().decode("latin-1"),
        "PATH_INFO": unquote(scope["raw_path"].decode(), "latin-1")[len(prefix.encode()) :],
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_NAME": scope["server"][0],
        "SERVER_PORT": str(scope["server"][1]),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "REMOTE_ADDR": scope["client"][0],
        "REMOTE_PORT": str(scope["client"][1]),
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope["scheme"],
        "wsgi.input": body,
        # The body ends by itself, so a chunked one can be read though it has no length.
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    for name, value in scope["headers"]:
        # X_User would pass for the X-User that a proxy vouches for.
        if b"_" not in name:
            key, text = name.decode("latin-1").upper().replace("-", "_"), value.decode("latin-1")
            key = key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
            separator = "; " if name == b"cookie" else ","
            environ[key] = environ[key] + separator + text if key in environ else text
    return environ
