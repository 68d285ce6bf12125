"""ASGI's `receive` and `send` for a request, a WebSocket and the app's lifespan."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from ppl.worker.faults import Misuse
from ppl.worker.web import messages
from ppl.worker.web.messages import BINARY, CLOSE, LAST, PIECE, TEXT, Pipe

Message = dict[str, Any]
Receive = Callable[[], Coroutine[Any, Any, Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


class CallerGone(ConnectionError):
    """Ends a stream that nobody reads. It is no fault of the app's."""


class Http:
    _has_begun = _has_ended = False
    # The reply's head, while it waits to share a frame with the body.
    _head: tuple[bytes, ...] = ()

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    async def receive(self) -> Message:
        tag, data = await self._pipe.get()
        if tag in (PIECE, LAST):
            return {"type": "http.request", "body": data, "more_body": tag == PIECE}
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        kind = message["type"].removeprefix("websocket.")
        if kind == "http.response.start" and not self._has_begun:
            head = messages.write_head([b"%d" % message["status"]], message.get("headers", ()))
            self._has_begun = True
            if b"\ncontent-length\n" in head:
                self._head = (head,)
            else:  # A stream's caller gets the status before the first piece.
                await self._pipe.put(head)
        elif kind == "http.response.body" and self._has_begun and not self._has_ended:
            self._has_ended = not message.get("more_body")
            if self._pipe.is_closed and not self._has_ended:
                raise CallerGone("The caller has hung up.")
            before, self._head = self._head, ()
            await self._pipe.put_body(message.get("body", b""), self._has_ended, *before)
            if self._has_ended:
                self._pipe.close()
        else:
            raise RuntimeError(f"The ASGI message {message['type']} is out of turn.")


class WebSocket:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        # Until the socket is accepted, the app may refuse it with an HTTP reply.
        self._refusal: Http | None = Http(pipe)
        self._has_connected = self._is_leaving = False
        self._closed = {"type": "websocket.disconnect", "code": 1006, "reason": ""}
        # What has come of a message. It is kept here because a `receive` may be cancelled halfway.
        self._is_text, self._content = False, bytearray()
        # A long message takes several frames, and no other may come between them.
        self._sending = asyncio.Lock()

    async def receive(self) -> Message:
        if not self._has_connected:
            self._has_connected = True
            return {"type": "websocket.connect"}
        while True:
            if self._is_leaving and self._pipe.is_empty:
                self._closed["code"] = 1012
                await self.send({"type": "websocket.close", "code": 1012})
            tag, data = await self._pipe.get()
            self._is_leaving |= tag == messages.LEAVE
            if tag == CLOSE:
                self._closed["code"], self._closed["reason"] = messages.read_close(data)
            if tag in (CLOSE, b""):
                return self._closed
            if tag in (TEXT, BINARY):
                self._is_text = tag == TEXT
            self._content += data
            if tag == LAST:
                content, self._content = self._content, bytearray()
                value = {"text": content.decode()} if self._is_text else {"bytes": bytes(content)}
                return {"type": "websocket.receive", **value}

    async def send(self, message: Message) -> None:
        kind, pipe = message["type"], self._pipe
        if self._refusal and kind == "websocket.accept":
            self._refusal, headers = None, list(message.get("headers") or ())
            if chosen := message.get("subprotocol"):
                headers.append((b"sec-websocket-protocol", chosen.encode()))
            await pipe.put(messages.write_head([b"101"], headers))
        elif self._refusal and kind == "websocket.close":
            await pipe.put(messages.write_head([b"403"], ()), LAST)
            pipe.close()
        elif self._refusal:
            await self._refusal.send(message)
        elif kind == "websocket.close":
            async with self._sending:
                await pipe.put(messages.write_close(message.get("code", 1000), message.get("reason") or ""))
            pipe.close()
        elif pipe.is_closed:
            raise CallerGone("The WebSocket is closed.")
        else:
            text = message.get("text")
            tag, content = (BINARY, message["bytes"]) if text is None else (TEXT, text.encode())
            async with self._sending:
                await pipe.put_body(content, True, tag)


class Lifespan:
    """An app that returns or raises without an answer has no lifespan, as the standard has it."""

    def __init__(self, app: App) -> None:
        self._app = app
        # Each request's scope gets a copy.
        self.state: dict[str, Any] = {}

    async def start(self) -> None:
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        self._task = asyncio.ensure_future(self._app(scope, self._events.get, self._send))
        answer = await self._announce("lifespan.startup")
        error = self._task.exception() if self._task.done() else None
        if answer.get("type") == "lifespan.startup.failed":
            raise error or Misuse("failed in its lifespan's start-up", answer.get("message", ""))

    async def stop(self) -> None:
        if failure := (await self._announce("lifespan.shutdown")).get("message"):
            print(failure)

    async def _announce(self, event: str) -> Message:
        self._answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._events.put_nowait({"type": event})
        await asyncio.wait([self._answer, self._task], return_when=asyncio.FIRST_COMPLETED)
        return self._answer.result() if self._answer.done() else {}

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            raise RuntimeError(f"The ASGI message {message['type']} is out of turn.")
        self._answer.set_result(message)
