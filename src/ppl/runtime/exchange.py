"""One HTTP request and its reply, as ASGI's `receive` and `send`. `http.py` makes one for each request.

Beyond ASGI, the message that starts a reply may have a `body` and `more_body` too, and so be the whole reply.
"""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ppl import limits

if TYPE_CHECKING:
    from ppl.runtime.http import Connection

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
# It takes a scope, a `Receive` and a `Send`. Starlette has types of its own for those.
App = Callable[..., Awaitable[None]]

STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}".encode() for each in HTTPStatus}
# A large reply is written in pieces, so that a slow reader can be told from one that has stopped.
_PIECE = 256 * limits.KB


class Exchange(Struct, eq=False):
    _connection: "Connection"
    scope: Message
    keeps_alive: bool
    untaken: int = 0
    has_begun: bool = False
    is_over: bool = False
    _pieces: list[bytes] = []
    _is_complete: bool = False
    _is_all_taken: bool = False
    _has_asked: bool = False
    _is_chunked: bool = False
    _has_no_body: bool = False
    _changed: asyncio.Event | None = None
    # The reply's head, while it waits to share a write with the body.
    _head: bytes = b""
    # Of the reply's Content-Length, if it has one.
    _left: int | None = None

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.untaken += len(piece)
        if self._changed:
            self._changed.set()

    def complete(self) -> None:
        self._is_complete = True
        if self._changed:
            self._changed.set()

    def end(self) -> None:
        self.is_over = True
        if self._changed:
            self._changed.set()

    async def receive(self) -> Message:
        while not self.is_over:
            if self._pieces or (self._is_complete and not self._is_all_taken):
                body, self._is_all_taken = b"".join(self._pieces), self._is_complete
                self._pieces, self.untaken = [], 0
                return {"type": "http.request", "body": body, "more_body": not self._is_complete}
            await self._wait()
        return {"type": "http.disconnect"}

    async def _wait(self) -> None:
        connection, server = self._connection, self._connection.server
        if not self._is_complete:
            if self._awaits_continue():
                connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._has_asked = True
            connection.resume_reading()
            if not self.scope["is_upgrade"]:
                server.stalled[connection] = server.seconds + server.stall_seconds
        self._changed = self._changed or asyncio.Event()
        self._changed.clear()
        try:
            await self._changed.wait()
        finally:
            server.stalled.pop(connection, None)

    def _awaits_continue(self) -> bool:
        if self._has_asked or self.scope["http_version"] != "1.1":
            return False
        expected: bytes = dict(self.scope["headers"]).get(b"expect", b"")
        return expected.lower() == b"100-continue"

    async def send(self, message: Message) -> None:
        connection = self._connection
        body, is_last = message.get("body", b""), not message.get("more_body")
        if message["type"] == "http.response.start":
            if self.has_begun and not self.is_over:
                raise RuntimeError("The reply has already begun.")
            self._head = self._head_of(message)
            if "body" not in message:
                if self._left is not None:
                    return None
                is_last = False
        if self._has_no_body:
            body = b""
        elif self._left is not None:
            self._left -= len(body)
            if (self._left < 0 or (is_last and self._left)) and not self.is_over:
                raise RuntimeError("The reply's body differs from its Content-Length.")
        head, tail, self._head = self._head, b"", b""
        if self._is_chunked:
            if body:
                head, tail = b"%b%x\r\n" % (head, len(body)), b"\r\n"
            if is_last:
                tail += b"0\r\n\r\n"
        while True:
            if not connection.writable.is_set():
                await connection.writable.wait()
            if self.is_over or connection.transport.is_closing():
                return self.end()
            self.has_begun = True
            if len(body) <= _PIECE:
                break
            connection.transport.writelines((head, memoryview(body)[:_PIECE]))
            head, body = b"", memoryview(body)[_PIECE:]
        connection.transport.write(b"".join((head, body, tail)))
        return self.end() if is_last else None

    def _head_of(self, start: Message) -> bytes:
        server, status = self._connection.server, start["status"]
        named = dict(headers := start.get("headers", ()))
        if b"content-length" in named:
            self._left = int(named[b"content-length"])
        if b"date" in named or b"transfer-encoding" in named:
            headers = [each for each in headers if each[0] not in (b"date", b"transfer-encoding")]
        lines = [STATUS_LINES.get(status) or b"HTTP/1.1 %d " % status, server.date, *map(b": ".join, headers)]
        if not self._is_complete and self._awaits_continue():
            # It may or may not send the body now, so nothing that follows can be parsed.
            self.keeps_alive, self._has_asked = False, True
        if not server.listener:
            self.keeps_alive = False
        if status != 101:
            if not self.keeps_alive:
                lines.append(b"connection: close")
            self._has_no_body = status in (204, 304) or self.scope["method"] == "HEAD"
            # An HTTP/1.0 peer, such as nginx by default, takes no chunks. Its reply ends with the connection.
            if self._left is None and not self._has_no_body and self.scope["http_version"] == "1.1":
                self._is_chunked = True
                lines.append(b"transfer-encoding: chunked")
        head = b"\r\n".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
            raise ValueError("A header of the reply holds a line break.")
        return head + b"\r\n\r\n"
