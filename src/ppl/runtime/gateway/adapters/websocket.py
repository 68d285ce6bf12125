"""A WebSocket, on which each message is one call. The port hands over the connection's raw bytes."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from websockets.datastructures import Headers
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.http11 import Request as Handshake
from websockets.protocol import OPEN
from websockets.server import ServerProtocol

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.gateway.adapters import adapts
from ppl.runtime.gateway.replies import new_id
from ppl.runtime.gateway.request import BODY_LIMIT, Request
from ppl.runtime.gateway.router import Elsewhere
from ppl.runtime.gateway.streams import DONE, data_message, error_message

# Pings keep proxies from closing a quiet socket. No pong is awaited: a sender that is held back cannot pong.
_PING_SECONDS = 20
_POLL_SECONDS = 0.05


@adapts("WEBSOCKET")
async def websocket(request: Request) -> None:
    await request.send({"type": "http.response.start", "status": 101, "headers": handshake_headers(request)})
    await _Session(request).run()


def handshake_headers(request: Request) -> list[tuple[bytes, bytes]]:
    """Those of the 101 that accepts it."""
    asked = Headers(
        (name.decode(), value.decode("latin-1"))
        for name, value in request.scope["headers"]
        if name in (b"connection", b"upgrade", b"sec-websocket-key", b"sec-websocket-version")
    )
    handshake = ServerProtocol()
    accepted = handshake.accept(Handshake("/", asked))
    if handshake.handshake_exc:
        raise PplError("usage", "The WebSocket handshake is not valid.", detail=str(handshake.handshake_exc))
    return [(name.lower().encode(), value.encode()) for name, value in accepted.headers.raw_items()]


class Socket:
    """An open WebSocket. It reads whole messages into a queue, and a subclass has the jobs that use them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._protocol = ServerProtocol(state=OPEN, max_size=BODY_LIMIT)
        # Whether each is binary, and its content. A full queue stops the reading, which holds a sender back.
        self._messages: asyncio.Queue[tuple[bool, bytes]] = asyncio.Queue(1)
        self._unanswered_bytes = self._arriving_bytes = 0
        # How many messages have arrived, and how many of them have been dealt with.
        self._arrived = self._released = 0
        # A large frame takes several writes, and no other may come between them.
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        tasks = [asyncio.create_task(each) for each in (self._read(), self._ping(), *self._jobs())]
        try:
            (first, *_), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            first.result()
        finally:
            for task in tasks:
                task.cancel()
            # This frees what it has of an unfinished message.
            self._protocol.receive_eof()
        await self._request.send({"type": "http.response.body"})

    def _jobs(self) -> list[Coroutine[Any, Any, None]]:
        """The socket closes when one of them returns."""
        raise NotImplementedError

    async def _explain(self, error: PplError) -> None:
        """Called before the socket is closed for this reason."""

    async def _read(self) -> None:
        try:
            await self._read_messages()
        except PplError as error:
            await self._explain(error)
            self._protocol.fail(CloseCode.TRY_AGAIN_LATER, error.message)
        except TimeoutError:
            self._protocol.fail(CloseCode.POLICY_VIOLATION, "The rest of the message did not arrive.")
        except UnicodeError:
            self._protocol.fail(CloseCode.INVALID_DATA, "The text is not UTF-8.")
        await self._flush()

    async def _read_messages(self) -> None:
        protocol, stall_seconds = self._protocol, limits.STALL_TIME.value
        content, is_binary, is_midway = bytearray(), False, False
        while protocol.state is OPEN:
            async with asyncio.timeout(stall_seconds if self._arriving_bytes else None):
                piece = (await self._request.receive()).get("body")
            if piece is None:  # The caller has hung up.
                return
            self._hold(self._arriving_bytes + len(piece))
            protocol.receive_data(piece)
            await self._flush()
            for frame in protocol.events_received():
                assert isinstance(frame, Frame)
                if frame.opcode in DATA_OPCODES:
                    is_binary = is_binary if is_midway else frame.opcode is Opcode.BINARY
                    content += frame.data
                    # The parser keeps its last frame for as long as the socket is quiet.
                    frame.data = b""
                    is_midway = not frame.fin
                if not is_midway:
                    # This leaves out what the same piece holds of the next message, which is little.
                    self._arriving_bytes = 0
                if frame.opcode in DATA_OPCODES and frame.fin:
                    if not is_binary:
                        content.decode()
                    self._unanswered_bytes += len(content)
                    self._arrived += 1
                    await self._messages.put((is_binary, bytes(content)))
                    content = bytearray()

    def _hold(self, arriving_bytes: int) -> None:
        self._request.hold(self._unanswered_bytes + arriving_bytes)
        self._arriving_bytes = arriving_bytes

    def _release(self, size: int) -> None:
        """A message of this size has been dealt with."""
        self._unanswered_bytes -= size
        self._released += 1
        # Even a release can pass the budget: a message that was read together with the end of the one
        # before it may not be counted yet.
        with contextlib.suppress(PplError):
            self._hold(self._arriving_bytes)

    async def _await_quiet(self) -> None:
        while self._arriving_bytes or self._released < self._arrived:
            await asyncio.sleep(_POLL_SECONDS)

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            if self._protocol.state is OPEN:
                self._protocol.send_ping(b"")
                await self._flush()

    async def _flush(self) -> None:
        if written := b"".join(self._protocol.data_to_send()):
            async with self._writing:
                await self._request.send({"type": "http.response.body", "body": written, "more_body": True})


class _Session(Socket):
    def _jobs(self) -> list[Coroutine[Any, Any, None]]:
        return [self._answer_all(), self._close_at_restart()]

    async def _close_at_restart(self) -> None:
        """Each message that has arrived first gets its answer, or an error."""
        router = self._request.router
        while not router.successor:
            await router.released.wait()
        await self._await_quiet()
        self._protocol.fail(CloseCode.SERVICE_RESTART)
        await self._flush()

    async def _explain(self, error: PplError) -> None:
        await self._send(error_message(error))

    async def _answer_all(self) -> None:
        """Calls run one after another, which keeps their order at every vertex."""
        request = self._request
        while self._protocol.state is OPEN:
            request.id = new_id(request.headers.get(b"traceparent", b""))
            try:
                await self._answer(*await self._messages.get())
            except PplError as error:
                await self._send(error_message(error.with_trace_id(request.id)))
                if error.code == "not_found" or (
                    isinstance(error, Elsewhere) and not request.router.successor
                ):
                    is_gone = error.code == "not_found"
                    self._protocol.fail(CloseCode.GOING_AWAY if is_gone else CloseCode.SERVICE_RESTART)
        await self._flush()

    async def _answer(self, is_binary: bool, body: bytes) -> None:
        try:
            call = self._request.new_call()
            call.admit()
            boundary = call.deployment.boundary
            raw_out = is_binary and boundary.gives_raw
            async with call.invoke(body, is_binary and boundary.takes_raw, raw_out) as values:
                async for value in values:
                    await self._send(value if raw_out else data_message(value), raw_out)
            if call.is_stream:
                await self._send(DONE)
        finally:
            self._release(len(body))

    async def _send(self, content: bytes, is_binary: bool = False) -> None:
        if self._protocol.state is OPEN:
            (self._protocol.send_binary if is_binary else self._protocol.send_text)(content)
            await self._flush()
