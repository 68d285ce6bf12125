"""The HTTP/1.1 server of the gateway's port and the API's. It runs an ASGI app, and bounds what a peer holds.

It parses with httptools, as uvicorn does. Uvicorn cannot bound headers or stalled peers, nor make room for a
caller when strangers hold every connection.

A WebSocket handshake reaches the app as a GET with `is_upgrade` in its scope. If the app answers 101, the two
bodies are then the connection's raw bytes. So a process can relay a WebSocket without holding its messages.
"""

import asyncio
import contextlib
import logging
import resource
import socket
from collections import deque
from email.utils import formatdate
from typing import Any
from urllib.parse import unquote

import httptools
import msgspec

from ppl import limits
from ppl.errors import Code, PplError
from ppl.runtime.certificates import Certificates
from ppl.runtime.exchange import STATUS_LINES, App, Exchange, Message

_MOST_DESCRIPTORS = 65_536
# Longer than the 60 s for which common proxies keep a connection, so that it is they who close it.
_IDLE_SECONDS = 75
# Reading stops while the app has left this much of a body untaken.
_UNTAKEN_BYTES = 64 * limits.KB
# Past this many requests sent ahead, the connection answers those and closes.
_MOST_PIPELINED = 128
# A short header takes many times its bytes in memory.
_MOST_HEADERS = 256


def raise_descriptor_limit() -> None:
    """Every open connection takes a descriptor, and many systems allow only 1,024 unless asked for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_DESCRIPTORS)), hard))


def allowed_connections(limit: limits.Limit) -> int:
    """At most half of the descriptors, since workers, files and relayed calls need the rest."""
    return min(limit.value, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class HttpServer:
    """With `cancels`, a peer that hangs up cancels the app's task, which is cheaper than watching for it."""

    def __init__(
        self, app: App, limit: limits.Limit, tls_cert: str, tls_key: str, tls_dir: str = "", *, cancels: bool
    ) -> None:
        self.app, self.cancels, self._limit = app, cancels, limit
        self.tls = Certificates(tls_cert, tls_key, tls_dir).context if tls_cert else None
        self.header_bytes, self.header_seconds = limits.HEADERS.value, limits.HEADER_TIME.value
        self.stall_seconds = limits.STALL_TIME.value
        self.listener: socket.socket | None = None
        self.connections: set[Connection] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        # Connections that wait, oldest first, with their deadlines: `idle` for a request, `stalled` for more
        # of a body, and `unread` for the peer to read. One timer checks them all, each second.
        self.idle: dict[Connection, int] = {}
        self.stalled: dict[Connection, int] = {}
        self.unread: dict[Connection, int] = {}
        # Deadlines count the timer's ticks, so no peer times out because this process was held up.
        self.seconds = 0
        self.date = b""

    def listen(self, listener: socket.socket) -> None:
        self.listener, self._most = listener, allowed_connections(self._limit)
        listener.setblocking(False)
        self._tick()

    def stop_listening(self) -> None:
        """Each open connection ends after its next reply."""
        if self.listener:
            asyncio.get_running_loop().remove_reader(self.listener.fileno())
            self.listener.close()
            self.listener = None

    async def close(self, seconds: float) -> None:
        """Gives the requests that are under way that long to finish."""
        self.stop_listening()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self.idle:  # One that was only just accepted is about to send its request.
                    await asyncio.sleep(0.2)
                while len(self.connections) > len(self.idle):
                    await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.drop()
        await asyncio.sleep(0)

    def _tick(self) -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(1, self._tick)
        self.seconds += 1
        self.date = b"date: %b" % formatdate(usegmt=True).encode()
        for waiting in (self.unread, self.idle, self.stalled):
            for connection in [each for each, deadline in waiting.items() if deadline < self.seconds]:
                connection.time_out()
        if self.listener:
            loop.add_reader(self.listener.fileno(), self._accept, self.listener)

    def _accept(self, listener: socket.socket) -> None:
        """Accepts by hand: `create_server` reports a connection only after its TLS handshake."""
        try:
            peer, address = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # No descriptor is free. Callers wait in the backlog until the next tick.
            asyncio.get_running_loop().remove_reader(listener.fileno())
            return
        while len(self.connections) >= self._most and (silent := self._longest_silent()):
            silent.drop()
        connection = Connection(self, peer, address)
        if len(self.connections) > self._most:
            message = f"The port is at its limit of {self._most:,} busy connections."
            connection.refuse(_refusal(503, "unavailable", message, self._limit))

    def _longest_silent(self) -> "Connection | None":
        """An idle connection loses no request by being dropped, so those go first."""
        kinds = [self.idle] if self.idle else [self.stalled, self.unread]
        oldest = dict(next(iter(waiting.items())) for waiting in kinds if waiting)
        return min(oldest, key=oldest.__getitem__, default=None)


class Connection(asyncio.Protocol):
    """One task answers its requests in turn. The `on_` methods are the parser's callbacks."""

    def __init__(self, server: HttpServer, peer: socket.socket, address: Any) -> None:
        self.server, self._peer, self._loop = server, peer, asyncio.get_running_loop()
        self.transport: Any = None
        self.writable = asyncio.Event()
        self.writable.set()
        self.is_paused = self._is_tunnel = self._may_cancel = False
        self._scope: Message = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": "https" if server.tls else "http",
            "server": peer.getsockname()[:2],
            "client": address[:2],
        }
        self._line: tuple[bytes, bytes, str] | None = None
        # How many more bytes may arrive before the headers, or a chunked body's next piece, are whole.
        self._header_room: int
        self._start_parser()
        # The requests that are owed a reply. The first is being answered.
        self._exchanges: deque[Exchange] = deque()
        # The one whose body is arriving.
        self._arriving: Exchange | None = None
        self._next: asyncio.Future[None] | None = None
        # The last bytes to write, after the replies that are owed: a refusal, or b"" for none. Once this is
        # set, the connection is closing, and whatever arrives is dropped.
        self._farewell: bytes | None = None
        server.connections.add(self)
        server.idle[self] = server.seconds + server.header_seconds
        self._task = self._loop.create_task(self._serve())
        server.tasks.add(self._task)
        self._task.add_done_callback(server.tasks.discard)

    async def _serve(self) -> None:
        server, exchanges = self.server, self._exchanges
        tls: Any = server.tls and {"ssl": server.tls, "ssl_handshake_timeout": server.header_seconds}
        try:
            await self._loop.connect_accepted_socket(lambda: self, self._peer, **tls or {})
        except OSError:
            self._peer.close()
            return self._forget()
        while exchanges or self._farewell is None:
            if not exchanges:
                self._next = self._loop.create_future()
                await self._next
                continue
            exchange, self._may_cancel = exchanges[0], server.cancels
            try:
                await server.app(exchange.scope, exchange.receive, exchange.send)
            except asyncio.CancelledError:
                # A cancelled task would keep its traceback, and so the request's body.
                pass
            except Exception:
                logging.getLogger(__name__).exception("a request failed")
            if not exchange.is_over:
                fault = PplError("internal", "The request got no reply.", suggestion="Try again.")
                self._break_off(b"" if exchange.has_begun else _reply_to(fault))
            if not (exchanges and exchange.keeps_alive):
                self._break_off(b"")
                break
            exchanges.popleft()
            del exchange
            if not exchanges:
                server.idle[self] = server.seconds + _IDLE_SECONDS
            if self.is_paused and len(exchanges) < 2:
                self.resume_reading()
        self._say_farewell()
        return None

    def refuse(self, error: PplError) -> None:
        """Ends the connection with this answer to the request that is arriving."""
        broken, exchanges = self._arriving, self._exchanges
        if broken and (not exchanges or broken is exchanges[0]):
            self._break_off(b"" if broken.has_begun else _reply_to(error))
            self._say_farewell()
            if self._may_cancel:
                self._task.cancel()
            return
        if broken:
            exchanges.pop()
        self._arriving, self._farewell = None, _reply_to(error)
        self._wake()

    def time_out(self) -> None:
        server = self.server
        if self in server.unread or self._farewell is not None:
            self.drop()
        elif self in server.stalled:
            message = f"Nothing more of the body arrived for {server.stall_seconds} s."
            self.refuse(_refusal(408, "timeout", message, limits.STALL_TIME))
        elif self._header_room < server.header_bytes:
            message = f"The request's headers did not arrive within {server.header_seconds} s."
            self.refuse(_refusal(408, "timeout", message, limits.HEADER_TIME))
        else:
            self.drop()

    def drop(self) -> None:
        self._forget()
        if self.transport:
            self.transport.abort()
        else:
            with contextlib.suppress(OSError):
                self._peer.shutdown(socket.SHUT_RDWR)

    def resume_reading(self) -> None:
        self.is_paused = False
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def _pause_reading(self) -> None:
        self.is_paused = True
        self.transport.pause_reading()

    def _wake(self) -> None:
        if self._next and not self._next.done():
            self._next.set_result(None)

    def _break_off(self, farewell: bytes) -> None:
        """Gives up the requests that are left. A second call changes nothing."""
        if self._exchanges or self._farewell is None:
            self._farewell = farewell
        while self._exchanges:
            self._exchanges.pop().end()
        self._arriving = None
        self._wake()

    def _say_farewell(self) -> None:
        """Closing with some of the request unread would reset the connection, and the reply could be lost.

        So this only stops writing, and leaves the closing to the peer or to the deadline.
        """
        server, transport = self.server, self.transport
        if self not in server.connections or transport.is_closing():
            return
        refusal, self._farewell = self._farewell, b""
        if refusal:
            transport.write(refusal)
        server.stalled.pop(self, None)
        server.idle[self] = server.seconds + _IDLE_SECONDS
        self.resume_reading()
        if transport.can_write_eof():
            transport.write_eof()
        elif not refusal:  # TLS cannot close one direction alone.
            transport.close()

    def _forget(self) -> None:
        self.server.connections.discard(self)
        for waiting in (self.server.idle, self.server.stalled, self.server.unread):
            waiting.pop(self, None)

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if self._exchanges and self._may_cancel:
            self._task.cancel()
        self._forget()
        self._break_off(b"")
        self.writable.set()
        # The parser refers to this object, which would otherwise wait for the cycle collector.
        del self._parser

    def eof_received(self) -> None:
        if self._exchanges:
            self.transport.abort()

    def pause_writing(self) -> None:
        self.writable.clear()
        self.server.unread[self] = self.server.seconds + self.server.stall_seconds

    def resume_writing(self) -> None:
        self.writable.set()
        self.server.unread.pop(self, None)

    def data_received(self, data: bytes) -> None:
        server = self.server
        while data and self._farewell is None:
            if self._is_tunnel:
                return self.on_body(data)
            # The parser keeps a header whole, so it is given no more than the headers may still take.
            fed = data if self._arriving else data[: self._header_room]
            data = data[len(fed) :]
            self._header_room, fault = self._header_room - len(fed), ""
            try:
                self._parser.feed_data(fed)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._after_offer() + fed[upgrade.args[0] :] + data
            except httptools.HttpParserError as error:
                fault = str(error)
            if self._farewell is not None:
                break
            if len(self._headers) > _MOST_HEADERS or (self._header_room <= 0 and not fault):
                most = f"{server.header_bytes:,} bytes in {_MOST_HEADERS} lines"
                message = f"The request's headers are past the limit of {most}."
                self.refuse(_refusal(431, "too_large", message, limits.HEADERS))
            elif fault:
                self.refuse(PplError("usage", "The request is not valid HTTP.", detail=fault))
        if self._header_room < server.header_bytes and self in server.idle and self._farewell is None:
            server.idle[self] = min(server.idle[self], server.seconds + server.header_seconds)
        return None

    def _start_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        # What follows a request with `Connection: close` is ignored, and is no reason to refuse it.
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self._url, self._header_room, self._offers_upgrade = b"", self.server.header_bytes, False
        self._headers: list[tuple[bytes, bytes]] = []

    def _after_offer(self) -> bytes:
        """httptools stops at the headers of a request that offers an upgrade. This gives what to parse next.

        An offer other than WebSocket, as `curl --http2` makes, is ignored by parsing the request without it.
        """
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            self.refuse(PplError("usage", "This server is not a proxy."))
        if self._arriving:
            self._is_tunnel = True
            return b""
        lines = [name + b": " + value for name, value in self._headers if name != b"upgrade"]
        head = b"\r\n".join([b"%b %b HTTP/%b" % (method, self._url, version), *lines, b"\r\n"])
        self._start_parser()
        return head

    def _is_too_far_ahead(self) -> bool:
        """Requests that wait their turn share one request's limit on lines, which bounds their memory."""
        lines = sum(len(each.scope["headers"]) for each in self._exchanges)
        return len(self._exchanges) == _MOST_PIPELINED or lines > _MOST_HEADERS

    def on_url(self, piece: bytes) -> None:
        self._url += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, server, exchanges = self._parser, self.server, self._exchanges
        self._header_room, self._offers_upgrade = server.header_bytes, parser.should_upgrade()
        method, version = parser.get_method(), parser.get_http_version()
        if self._offers_upgrade:
            offer = dict(self._headers).get(b"upgrade", b"").lower()
            if (method, version, offer) != (b"GET", "1.1", b"websocket"):
                return
        if exchanges and self._is_too_far_ahead():
            exchanges[-1].keeps_alive, self._farewell = False, b""
        if self._farewell is not None or len(self._headers) > _MOST_HEADERS:
            raise OverflowError  # This stops the parser.
        # A connection's requests mostly start with the same line.
        if (line := (method, self._url, version)) != self._line:
            url = httptools.parse_url(self._url)
            raw_path = url.path or b"/"
            self._scope |= {
                "http_version": version,
                "method": method.decode(),
                "path": unquote(raw_path.decode("ascii")),
                "raw_path": raw_path,
                "query_string": url.query or b"",
            }
            self._line = line
        scope = self._scope.copy()
        scope["headers"], scope["is_upgrade"] = self._headers, self._offers_upgrade
        # A chunked body's trailers go to this new list, and so never join the headers.
        self._url, self._headers = b"", []
        keeps_alive = version == "1.1" and parser.should_keep_alive() and not self._offers_upgrade
        self._arriving = Exchange(self, scope, keeps_alive)
        if exchanges:
            self._pause_reading()
        exchanges.append(self._arriving)
        server.idle.pop(self, None)
        self._wake()

    def on_body(self, piece: bytes) -> None:
        server, exchange = self.server, self._arriving
        assert exchange
        self._header_room = server.header_bytes
        if not exchange.is_over:
            exchange.add(piece)
            if exchange.untaken > _UNTAKEN_BYTES:
                self._pause_reading()
        elif self in server.idle:
            # A peer that was refused early reads the answer only once it has sent the rest.
            server.idle[self] = server.seconds + _IDLE_SECONDS

    def on_message_complete(self) -> None:
        if self._arriving and not self._offers_upgrade:
            self._arriving.complete()
            self._arriving, self._headers, self._header_room = None, [], self.server.header_bytes
            # A hang-up is seen only while reading.
            if self.is_paused and len(self._exchanges) < 2:
                self.resume_reading()


class _Refusal(PplError):
    """An error with a status of HTTP's own, which no code implies."""

    status_code = 400


def _refusal(status: int, code: Code, message: str, limit: limits.Limit) -> PplError:
    error = _Refusal(code, message, detail=f"{limit.variable} sets this limit.", suggestion=limits.MANUAL)
    error.status_code = status
    return error


def _reply_to(error: PplError) -> bytes:
    """A whole reply, after which the connection closes."""
    body = msgspec.json.encode(error.envelope())
    headers = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
    retry = b"retry-after: 1\r\n" if error.status_code == 503 else b""
    return b"%b\r\n%b%b\r\n%b" % (STATUS_LINES[error.status_code], headers, retry, body)
