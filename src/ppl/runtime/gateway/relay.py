"""Passes a request to the other gateway process, and its reply back, as ASGI messages on a Unix socket.

The process that holds the public port never parses a relayed value, and handles it only in small pieces.
"""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from msgspec import msgpack

from ppl import limits
from ppl.errors import PplError
from ppl.runtime import commands
from ppl.runtime.exchange import App, Message, Receive, Send
from ppl.runtime.gateway.router import restarting
from ppl.runtime.http import allowed_connections
from ppl.runtime.reports import Lane

_PIECE = 2**17


class Relay:
    def __init__(self, run: Path, generation: Path, lane: Lane) -> None:
        # A Unix socket's path may have only about a hundred bytes, which a home's can pass.
        short = f"/proc/self/fd/{os.open(run, os.O_RDONLY)}" if sys.platform == "linux" else run
        folder = f"{short}/{generation.relative_to(run)}"
        paths = {each: f"{folder}/{stem}.sock" for each, stem in commands.FILE_STEMS.items()}
        self._successor = f"{short}/current/{commands.FILE_STEMS[lane]}.sock"
        self._own = paths.pop(lane)
        (self._other,) = paths.values()
        # At least half of the port's connections are kept for what this process runs.
        self._most = min(limits.DRAFT_REQUESTS.value, allowed_connections(limits.CONNECTIONS) // 2)
        self._open = 0
        # How many requests that were relayed here are open.
        self.answering = 0

    async def listen(self, app: App) -> asyncio.Server:
        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self.answering += 1
            try:
                with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
                    await _answer(app, reader, writer)
            finally:
                self.answering -= 1

        Path(self._own).unlink(missing_ok=True)
        return await asyncio.start_unix_server(answer, self._own, backlog=2048, limit=_PIECE)

    async def forward(self, scope: Message, receive: Receive, send: Send) -> None:
        if self._open >= self._most:
            raise PplError(
                "overloaded",
                f"Drafts are at their limit of {self._most:,} open requests.",
                detail=f"{limits.DRAFT_REQUESTS.variable} sets this limit, up to half of the connections.",
                suggestion="Try again in a moment.",
            )
        self._open += 1
        try:
            await self._forward(self._other, scope | {"is_relayed": True}, receive, send)
        finally:
            self._open -= 1

    async def to_successor(self, scope: Message, receive: Receive, send: Send) -> None:
        """After a restart. The new generation routes the request as it would one from the port."""
        await self._forward(self._successor, scope | {"is_relayed": False}, receive, send)

    async def _forward(self, path: str, scope: Message, receive: Receive, send: Send) -> None:
        try:
            reader, writer = await asyncio.open_unix_connection(path, limit=_PIECE)
        except OSError:
            raise restarting() from None

        async def pass_request() -> None:
            with contextlib.suppress(OSError):
                while (message := await receive())["type"] == "http.request":
                    await _write(writer, message)

        passing, has_begun = None, False
        try:
            await _write(writer, scope)
            passing = asyncio.create_task(pass_request())
            while message := await _read(reader):
                has_begun = True
                await send(message)
                # Messages that have already arrived are read without waiting, so other calls need a turn.
                await asyncio.sleep(0)
        except (OSError, EOFError):
            if not has_begun:
                raise restarting() from None
        finally:
            writer.transport.abort()
            if passing:
                passing.cancel()


async def _answer(app: App, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Runs the app until it is done or the caller has hung up. An empty message ends the reply."""
    scope = await _read(reader)
    received: asyncio.Queue[Message] = asyncio.Queue(1)

    async def send(message: Message) -> None:
        body = memoryview(message.get("body", b""))
        try:
            while len(body) > _PIECE:
                await _write(writer, message | {"body": body[:_PIECE], "more_body": True})
                message, body = message | {"type": "http.response.body"}, body[_PIECE:]
            await _write(writer, message | {"body": body} if body else message)
        except OSError:
            # The caller has hung up, and `listen` has not seen it yet. That is no fault of the app's.
            raise asyncio.CancelledError from None

    async def listen() -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                await received.put(await _read(reader))
        answering.cancel()

    answering = asyncio.ensure_future(app(scope, received.get, send))
    listening = asyncio.create_task(listen())
    await asyncio.wait([answering])
    listening.cancel()
    if not answering.cancelled():
        answering.result()
        await _write(writer, {})
        # Closing with some of the request unread would reset the connection, and lose the reply.
        await asyncio.wait([listening])
        while await reader.read(_PIECE):
            pass


async def _write(writer: asyncio.StreamWriter, message: Message) -> None:
    if writer.is_closing():
        raise ConnectionResetError
    writer.writelines(commands.framed(message))
    await writer.drain()


async def _read(reader: asyncio.StreamReader) -> Message:
    message: Message = msgpack.decode(await commands.read_framed(reader))
    return message
