"""An HTTP proxy on loopback for one client: a worker, or one step of a build.

To add a credential it has to end TLS itself. Connections to other hosts pass through unread:

    client  --TLS, the proxy's certificate-->  proxy  --verified TLS, credentials-->  host
    client  ------------------------------ a tunnel ------------------------------->  host

Bodies are streamed both ways, and no request is sent twice: retrying is left to the client. Redirects go
back to the client too, so that each host along the way is judged by itself.
"""

import contextlib
import http.client
import re
import secrets
import select
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import lru_cache
from http.server import BaseHTTPRequestHandler
from itertools import chain
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit
from weakref import WeakSet

import httpx2

from ppl.limits import KB
from ppl.outbound.authority import Authority
from ppl.outbound.origins import Origin, basic

Send = Callable[[httpx2.Request], httpx2.Response]

_NOT_RELAYED = {
    *(b"connection", b"expect", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection"),
    *(b"te", b"trailer", b"transfer-encoding", b"upgrade"),
}
_CONNECT_SECONDS = 30
_TIMEOUT = httpx2.Timeout(900, connect=_CONNECT_SECONDS).as_dict()
# For the client's connections, and apart from them for those that have not given the password yet.
_MOST_CONNECTIONS = 512
_SWEEP_MILLISECONDS = 1000
# Only Linux tells of a hang-up while there are bytes still to be read.
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)
_PIECE = 64 * KB
_TARGET = re.compile(r"(https?://[^/?]*)?(.*)")


class Refusal(Exception):
    """Becomes the reply. Its text is also the reason phrase, which clients quote in their errors."""

    def __init__(self, text: str, status: int = 403) -> None:
        super().__init__(text)
        self.status = status


class Rules(Protocol):
    """What one client may do. Its methods are called from many threads."""

    def admit(self, origin: Origin) -> None:
        """Raises Refusal for a host that the client may not reach."""

    def reads(self, origin: Origin) -> bool:
        """Whether the proxy ends the client's TLS, so that the requests come to `exchange`."""

    def tls(self, origin: Origin) -> ssl.SSLContext: ...

    def exchange(self, origin: Origin, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Raises Refusal, or gives a response whose body is still to be read."""

    def failure(self, origin: Origin, error: Exception) -> str:
        """Hears that a host could not be reached, and gives the words for the client."""


class Proxy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.authority = Authority()
        self.identity = lru_cache(self.authority.context)
        self.tls = lru_cache(rules.tls)
        # Other programs on this machine can reach the port too.
        self._password = secrets.token_hex(16)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=_MOST_CONNECTIONS)
        self.port: int = self._listener.getsockname()[1]
        # Loading the trusted certificates is slow, and a client may open dozens of connections at once.
        self.loading = threading.Lock()
        self._counting = threading.Lock()
        self._strangers: dict[socket.socket, None] = {}
        # Each with the connections to hosts that were made for it.
        self._clients: dict[socket.socket, WeakSet[socket.socket]] = {}
        self._is_open = True
        threading.Thread(target=self._accept, name="proxy", daemon=True).start()

    @property
    def variables(self) -> dict[str, str]:
        """Those that send a process through the proxy."""
        address = f"http://ppl:{self._password}@127.0.0.1:{self.port}"
        proxies = {"http_proxy": address, "https_proxy": address, "all_proxy": address, "no_proxy": ""}
        return proxies | {name.upper(): value for name, value in proxies.items()}

    def close(self) -> None:
        with self._counting:
            self._is_open = False
            _hang_up(self._listener, *self._strangers, *self._clients, *chain(*self._clients.values()))

    def _serve(self, connection: socket.socket) -> None:
        """Answers an accepted connection in a thread of its own, and closes it."""
        with self._counting:
            self._strangers[connection] = None
            # Dropping the oldest keeps strangers from locking the client out.
            if len(self._strangers) > _MOST_CONNECTIONS:
                _hang_up(oldest := next(iter(self._strangers)))
                del self._strangers[oldest]
        threading.Thread(target=self._relay, args=[connection], name="proxy", daemon=True).start()

    def sign_in(self, connection: socket.socket, authorization: str) -> None:
        if not secrets.compare_digest(authorization.encode(), basic("ppl", self._password).encode()):
            raise Refusal("This proxy needs its password.", 407)
        with self._counting:
            if not self._is_open or len(self._clients) - (connection in self._clients) >= _MOST_CONNECTIONS:
                raise Refusal(f"ppl's proxy takes {_MOST_CONNECTIONS} connections from a worker.", 503)
            self._strangers.pop(connection, None)
            self._clients.setdefault(connection, WeakSet())

    def tie(self, connection: socket.socket, to_host: socket.socket) -> None:
        """If the client hangs up, so will the proxy, and the host can stop working on the answer."""
        with self._counting:
            self._clients[connection].add(to_host)

    def _accept(self) -> None:
        arrivals = select.poll()
        arrivals.register(self._listener, select.POLLIN)
        with self._listener:
            while self._is_open:
                try:
                    if arrivals.poll(_SWEEP_MILLISECONDS):
                        self._serve(self._listener.accept()[0])
                except (OSError, RuntimeError):  # It is closing, or has no descriptors or threads for now.
                    time.sleep(0.1)
                self._sweep()

    def _sweep(self) -> None:
        """A thread that waits for a host cannot see that its client has gone."""
        with self._counting:
            watch, tied = select.poll(), {each.fileno(): hosts for each, hosts in self._clients.items()}
            for descriptor in tied:
                watch.register(descriptor, _HUNG_UP)
            for descriptor, _ in watch.poll(0):
                _hang_up(*tied[descriptor])

    def _relay(self, connection: socket.socket) -> None:
        # A client that hangs up or talks nonsense sees its connection close, and reports that itself.
        with connection, contextlib.suppress(OSError, ValueError, httpx2.HTTPError, httpx2.StreamError):
            try:
                _Relay(self, connection)
            finally:
                with self._counting:
                    self._strangers.pop(connection, None)
                    self._clients.pop(connection, None)


class _Relay(BaseHTTPRequestHandler):
    """One connection of the client's, with a connection of its own to the host."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, proxy: Proxy, connection: socket.socket) -> None:
        self._proxy, self._rules, self._socket = proxy, proxy.rules, connection
        # The host whose place the proxy has taken on this connection, if any.
        self._tunnel: Origin | None = None
        self._kept: tuple[Origin, httpx2.HTTPTransport] | None = None
        self._has_unread_body = False
        with contextlib.ExitStack() as self._resources, contextlib.ExitStack() as self._to_host:
            super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def do_CONNECT(self) -> None:
        with self._refusing():
            if self._tunnel:
                raise Refusal("A tunnel cannot hold another.", 400)
            origin = self._admitted(f"https://{self.path}")
            if not self._rules.reads(origin):
                self._pass_through(origin)
                return
            with self._proxy.loading:
                context = self._proxy.identity(origin.host)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            # Wrapping takes a socket's descriptor, and the proxy needs the first one to hang up.
            secured = context.wrap_socket(self._socket.dup(), server_side=True)
            self.finish()
            self.request = self._resources.enter_context(secured)
            self.setup()
            self._tunnel, self.close_connection = origin, False

    def do_GET(self) -> None:
        with self._refusing():
            [(address, target)] = _TARGET.findall(self.path)[:1]
            if bool(address) == bool(self._tunnel) or not (target or "/").startswith(("/", "?")):
                raise Refusal("The request's target is not valid.", 400)
            origin = self._tunnel or self._admitted(address)
            request = self._request(origin, target)
            with self._reaching(origin):
                response = self._rules.exchange(origin, request, self._transport(origin).handle_request)
            self.close_connection |= self._has_unread_body
            with contextlib.closing(response):
                self._answer(response)

    # TRACE is left out, since its answer is the request.
    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def _admitted(self, address: str) -> Origin:
        self._proxy.sign_in(self._socket, self.headers.get("Proxy-Authorization", ""))
        self._rules.admit(origin := _origin(address))
        return origin

    def _request(self, origin: Origin, target: str) -> httpx2.Request:
        # One server may hold many sites, and would hand the credentials to the one that Host names.
        if any(_origin(f"{origin.scheme}://{host}") != origin for host in self.headers.get_all("Host", ())):
            raise Refusal(f"The Host header must name {origin.netloc}.", 421)
        if "websocket" in self.headers.get("Upgrade", "").lower():
            raise Refusal(f"ppl's proxy cannot carry a WebSocket to {origin.netloc}.", 501)
        lengths = self.headers.get_all("Content-Length", [])
        codings = [each.lower() for each in self.headers.get_all("Transfer-Encoding", [])]
        # A host that read another length than the proxy did would find a second request in the body.
        if len(lengths + codings) > 1 or not all(map(str.isdecimal, lengths)) or set(codings) - {"chunked"}:
            raise Refusal("The request's length is not valid.", 400)
        pairs = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self.headers.items()]
        headers = [(b"Host", origin.netloc.encode()), *(x for x in pairs if x[0].lower() not in _NOT_RELAYED)]
        headers += [(b"Transfer-Encoding", b"chunked")] * len(codings)
        self._has_unread_body = bool(codings or any(map(int, lengths)))
        body = _Stream(self._body(None if codings else sum(map(int, lengths))))
        try:
            return httpx2.Request(
                self.command,
                origin.url + target,
                headers=headers,
                stream=body,
                extensions={"timeout": _TIMEOUT, "trace": self._trace},
            )
        except httpx2.InvalidURL:
            raise Refusal("The request's target is not valid.", 400) from None

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._proxy.tie(self._socket, details["return_value"].get_extra_info("socket"))

    def _body(self, length: int | None) -> Iterator[bytes]:
        """`length` is None for a body in chunks."""
        if length is None:
            while size := int(self.rfile.readline(_PIECE).partition(b";")[0], 16):
                yield from self._pieces(size)
                self.rfile.readline(2)
            while self.rfile.readline(_PIECE).strip():  # Trailers are dropped.
                pass
        yield from self._pieces(length or 0)
        self._has_unread_body = False

    def _pieces(self, size: int) -> Iterator[bytes]:
        while size:
            if size < 0 or not (piece := self.rfile.read1(min(size, _PIECE))):
                raise Refusal("The request's body was cut short.", 400)
            size -= len(piece)
            yield piece

    def _transport(self, origin: Origin) -> httpx2.HTTPTransport:
        """Unlike a client, a transport adds no header, keeps no cookie and follows no redirect."""
        if not self._kept or self._kept[0] != origin:
            # Only the last host's is kept, since one connection may ask for plain HTTP from any number.
            self._to_host.close()
            with self._proxy.loading:
                tls = self._proxy.tls(origin)
            limits = httpx2.Limits(keepalive_expiry=60)
            transport = httpx2.HTTPTransport(tls, proxy=own_proxy(origin), limits=limits)
            self._kept = origin, self._to_host.enter_context(transport)
        return self._kept[1]

    def _answer(self, response: httpx2.Response) -> None:
        """If the host stops short this raises, and the client learns of it when its connection closes."""
        self.send_response_only(response.status_code)
        for name, value in response.headers.raw:
            if name.lower() not in _NOT_RELAYED:
                self.send_header(name.decode("latin-1"), value.decode("latin-1"))
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        if is_chunked := has_body and "content-length" not in response.headers:
            self.send_header("Transfer-Encoding", "chunked")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        for chunk in filter(None, response.iter_raw()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _pass_through(self, origin: Origin) -> None:
        with self._reaching(origin):
            host = self._to_host.enter_context(_connect(origin))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        back = threading.Thread(target=_pump, args=[host.recv, self._socket], name="proxy", daemon=True)
        back.start()
        _pump(self.rfile.read1, host)
        back.join()

    @contextlib.contextmanager
    def _reaching(self, origin: Origin) -> Iterator[None]:
        try:
            yield
        # The last two are for a proxy setting that httpx2 cannot use.
        except (httpx2.TransportError, http.client.HTTPException, OSError, ValueError, ImportError) as error:
            raise Refusal(self._rules.failure(origin, error), 502) from None

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            text = re.sub("[^ -~]", "?", str(refusal))
            self.send_response_only(refusal.status, text)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(text)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Stream(httpx2.SyncByteStream):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        return self._pieces


def _origin(address: str) -> Origin:
    try:
        return Origin.parse(address)
    except ValueError:
        raise Refusal("The request's host is not valid.", 400) from None


def own_proxy(origin: Origin) -> str | None:
    """The proxy through which this machine itself reaches the host, if any."""
    proxies = {} if urllib.request.proxy_bypass(origin.netloc) else urllib.request.getproxies()
    proxy = proxies.get(origin.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _connect(origin: Origin) -> socket.socket:
    own = urlsplit(own_proxy(origin) or "")
    first = (own.hostname, own.port) if own.hostname else (origin.host, origin.port)
    connection = http.client.HTTPConnection(*first, timeout=_CONNECT_SECONDS)
    if own.hostname:
        login = basic(unquote(own.username or ""), unquote(own.password or ""))
        connection.set_tunnel(
            origin.host, origin.port, {"Proxy-Authorization": login} if own.username else {}
        )
    connection.connect()
    connected: socket.socket = connection.sock
    connected.settimeout(None)
    return connected


def _pump(read: Callable[[int], bytes], sink: socket.socket) -> None:
    """One direction of a tunnel. Its end also ends the other."""
    with contextlib.suppress(OSError):
        while data := read(_PIECE):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(*connections: socket.socket) -> None:
    """Unlike closing a socket, this wakes the thread that is reading it."""
    for each in connections:
        with contextlib.suppress(OSError):
            # A TLS socket's own method drops the encryption first, while another thread may be sending.
            socket.socket.shutdown(each, socket.SHUT_RDWR)
