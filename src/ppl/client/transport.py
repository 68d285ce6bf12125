"""One HTTP exchange with a server. Every failure leaves here as a PplError.

httpx2 is imported only where it is used, since that is slow and many commands reach no server.
"""

import contextlib
import ipaddress
import selectors
import socket
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import msgspec

from ppl import __version__
from ppl.api.session import VERSION_HEADER
from ppl.errors import PplError
from ppl.launcher import ANSWER_SECONDS, QUIET_SECONDS
from ppl.progress import Progress

if TYPE_CHECKING:
    import httpx2

NDJSON = "application/x-ndjson"
_UNSURE = "so the command may or may not have run."
_AUDIT = "ppl audit list --limit 3"


class Undelivered(PplError):
    """The server cannot have acted on the request."""


class Unanswered(PplError):
    """The request went out, and no whole answer came back."""


class Server(NamedTuple):
    url: str
    # A certificate to trust in place of the system's.
    tls_cert: str = ""
    proxy: str | None = None

    @contextlib.contextmanager
    def post(self, route: str, headers: dict[str, str], body: Iterable[bytes]) -> Iterator["Answer"]:
        import httpx2

        watchdog = _Watchdog(self)
        try:
            with (
                contextlib.closing(watchdog),
                self._client() as client,
                client.stream(
                    "POST",
                    self.url + route,
                    headers=headers,
                    content=watchdog.sending(body),
                    timeout=httpx2.Timeout(None, connect=ANSWER_SECONDS),
                    extensions={"trace": watchdog.trace},
                ) as response,
            ):
                answer = Answer(self.url, response, watchdog.receiving(response.iter_bytes()))
                if response.status_code != 200:
                    raise answer.failure(answer.value())
                yield answer
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            if watchdog.fault:
                raise silence(self.url, watchdog.fault) from None
            raise (lost(self.url, error) if watchdog.is_sent else self._unreachable(error)) from None

    def health_fault(self) -> str:
        """Why its health check fails, if it does."""
        import httpx2

        try:
            with self._client() as client:
                status = client.get(f"{self.url}/healthz", timeout=ANSWER_SECONDS).status_code
        except httpx2.RequestError as error:
            # A server that is stopping takes no new connection, but it finishes what it has begun.
            # On this machine, a server that had died would have closed the first connection too.
            is_stopping = is_loopback(address_of(self.url)) and not isinstance(error, httpx2.TimeoutException)
            return "" if is_stopping else f"Its health check failed: {error}"
        return f"Its health check gave HTTP {status}." if status >= 500 else ""

    def _client(self) -> "httpx2.Client":
        import ssl

        import httpx2

        if address_of(self.url).scheme == "http":
            # Loading the system's certificates is slow, and plain HTTP needs none.
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        else:
            trust = ssl.create_default_context(cafile=self.tls_cert or None)
        if self.tls_cert:
            # The record names this very certificate, which is issued for the server's public name.
            trust.check_hostname = False
            trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        headers = {VERSION_HEADER: __version__, "Accept-Encoding": "identity"}
        return httpx2.Client(headers=headers, verify=trust, proxy=self.proxy, trust_env=False)

    def _unreachable(self, error: Exception) -> Undelivered:
        problem, suggestion = "cannot be reached", "ppl server status"
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            problem = "has a certificate that is not trusted"
            suggestion = "Set SSL_CERT_FILE to the certificate to trust."
        elif self.proxy:
            problem += f" through the proxy at {urlsplit(self.proxy).netloc.rpartition('@')[2]}"
        message = f"The server at {self.url} {problem}."
        return Undelivered("unavailable", message, detail=str(error), suggestion=suggestion)


class _Watchdog:
    """Cuts a silent connection once the server fails its health check.

    A build or a wait for approval may be silent for hours, so no fixed timeout suits every command.
    """

    def __init__(self, server: Server) -> None:
        self.fault = ""
        self.is_sent = False
        self._server = server
        self._socket: socket.socket | None = None
        self._chunks_moved = 0
        self._closed = threading.Event()

    def trace(self, event: str, details: dict[str, Any]) -> None:
        """httpx2 calls this at each stage of a request."""
        if event == "connection.connect_tcp.complete":
            # A copy, since TLS takes the original over.
            self._socket = details["return_value"].get_extra_info("socket").dup()
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def sending(self, body: Iterable[bytes]) -> Iterator[bytes]:
        is_plain = address_of(self._server.url).scheme == "http"
        for chunk in body:
            # A server that refuses an upload answers early. The next write then fails, and httpx2 goes on to
            # read the answer. Under TLS, session tickets make the socket readable too, so it tells nothing.
            if is_plain and self._chunks_moved and self._is_readable():
                self._shut(socket.SHUT_WR)
            yield chunk
            self._chunks_moved += 1
        self.is_sent = True

    def receiving(self, body: Iterable[bytes]) -> Iterator[bytes]:
        # An early answer shows as well that the request has arrived.
        self.is_sent = True
        for chunk in body:
            self._chunks_moved += 1
            yield chunk

    def close(self) -> None:
        self._closed.set()
        if self._socket:
            self._socket.close()

    def _watch(self) -> None:
        seen = self._chunks_moved
        while not self._closed.wait(QUIET_SECONDS):
            fault = self._server.health_fault() if seen == self._chunks_moved else ""
            # A busy line may delay the check itself, so the silence has to outlast it.
            if fault and seen == self._chunks_moved:
                self.fault = fault
                self._shut(socket.SHUT_RDWR)
                return
            seen = self._chunks_moved

    def _is_readable(self) -> bool:
        assert self._socket
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(0))

    def _shut(self, how: int) -> None:
        with contextlib.suppress(OSError):
            if self._socket:
                self._socket.shutdown(how)


class Answer(NamedTuple):
    url: str
    response: "httpx2.Response"
    chunks: Iterator[bytes]

    def result(self, progress: Progress) -> Any:
        if not self.response.headers.get("Content-Type", "").startswith(NDJSON):
            return self.value()
        for event in map(self._decoded, _lines(self.chunks)):
            if "result" in event:
                return event["result"]
            if "error" in event:
                raise self.failure(event)
            if said := event.get("progress"):
                progress(said["channel"], said["text"])
        raise lost(self.url, "The answer ended before its result.")

    def value(self) -> Any:
        return self._decoded(b"".join(self.chunks))

    def failure(self, envelope: Any) -> PplError:
        try:
            error = PplError.from_envelope(envelope)
        except (KeyError, TypeError):
            return self._foreign()
        theirs = self.response.headers.get(VERSION_HEADER, __version__)
        if theirs != __version__ and error.code in ("usage", "not_found"):
            releases = (
                f"This client is ppl {__version__} and the server is ppl {theirs}, which may differ here."
            )
            error.detail = f"{error.detail}\n{releases}".strip()
        return error

    def _decoded(self, content: bytes) -> Any:
        try:
            return msgspec.json.decode(content)
        except (msgspec.DecodeError, UnicodeError):
            raise self._foreign() from None

    def _foreign(self) -> PplError:
        """For an answer that ppl did not write. An error page is most likely a proxy's."""
        status = self.response.status_code
        detail = f"HTTP {status} {self.response.reason_phrase}"
        proxy = f"A proxy on the way to {self.url}"
        if status >= 500:
            problem = "gave up waiting for the server" if status == 504 else "got no answer from the server"
            return Unanswered(
                "unavailable", f"{proxy} {problem}, {_UNSURE}", detail=detail, suggestion=_AUDIT
            )
        if status == 413:
            message = f"{proxy} refused the request as too large, so the command did not run."
            return PplError(
                "too_large", message, detail=detail, suggestion="Raise its limit on a request's size."
            )
        if status == 407:
            message = f"{proxy} wants a login, so the command did not run."
            return PplError(
                "unavailable",
                message,
                detail=detail,
                suggestion="Write its address as http://USER:PASSWORD@HOST:PORT.",
            )
        return PplError(
            "unavailable",
            f"What answers at {self.url} is not a ppl server.",
            detail=detail,
            suggestion="Check the address, and any proxy in front of the server.",
        )


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines only. `iter_lines` would give a torn one, and end one at a U+2028 in a JSON string."""
    parts: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end])
            parts.clear()
        parts.append(rest)


def lost(url: str, cause: object) -> Unanswered:
    message = f"The connection to {url} broke before the answer came, {_UNSURE}"
    return Unanswered("unavailable", message, detail=str(cause), suggestion=_AUDIT)


def silence(url: str, cause: str) -> PplError:
    """Not `Unanswered`, since sending a read again would only repeat the wait."""
    message = f"No answer comes from {url}, {_UNSURE}"
    return PplError("unavailable", message, detail=cause, suggestion="ppl docs get troubleshooting/server")


def address_of(url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        address = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and not {" ", "@"} & set(url)
        if is_plain and address.scheme in ("http", "https") and address.hostname and address.port != 0:
            address.hostname.encode("idna")
            return address
    raise PplError(
        "usage",
        f"{url[:200]!r} is not a server's address.",
        suggestion="Write it as https://HOST:PORT, or as http://127.0.0.1:PORT for this machine.",
    )


def with_scheme(host: str) -> str:
    """The address that someone who typed only HOST:PORT most likely means."""
    return f"http://{host}" if is_loopback(address_of(f"http://{host}")) else f"https://{host}"


def is_loopback(address: SplitResult) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address.hostname or "").is_loopback
    return address.hostname == "localhost"


def refuse_plain_http(url: str) -> None:
    address = address_of(url)
    if address.scheme == "https" or is_loopback(address):
        return
    raise PplError(
        "usage",
        f"{url} is plain HTTP to another machine, which shows passwords and tokens to the network.",
        suggestion="Use https://, or accept that with ppl login --allow-http or PPL_ALLOW_HTTP=1.",
    )


def proxy_for(url: str) -> str | None:
    """The one that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` choose for a server."""
    from urllib import request

    server = address_of(url)
    proxy = request.getproxies().get(server.scheme)
    # A proxy's loopback is not ours, and plain HTTP to it would show the token to the network.
    if not proxy or is_loopback(server) or request.proxy_bypass(server.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with contextlib.suppress(ValueError):
        address = urlsplit(proxy)
        if address.scheme == "http" and (address.hostname or "").encode("idna") and address.port != 0:
            return proxy
    # The value may hold a password, so it is not shown.
    raise PplError(
        "usage",
        f"{server.scheme.upper()}_PROXY does not name a proxy that ppl can use.",
        suggestion=f"Write it as http://HOST:PORT, or add {server.hostname} to NO_PROXY.",
    )
