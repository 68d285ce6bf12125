"""One HTTP exchange with a server. Every failure leaves here as a PplError."""

import contextlib
import http.client
import ipaddress
from collections.abc import Iterable, Iterator
from socket import socket
from typing import Any, NamedTuple, cast
from urllib.parse import SplitResult, urlsplit

import msgspec

from ppl import __version__
from ppl.api.session import VERSION_HEADER
from ppl.client.patience import PatientSocket
from ppl.client.proxy import Proxy
from ppl.errors import PplError
from ppl.launcher import ANSWER_SECONDS
from ppl.limits import MB
from ppl.progress import Progress

NDJSON = "application/x-ndjson"
_UNSURE = "so the command may or may not have run."
_AUDIT = "ppl audit list --limit 3"


class Undelivered(PplError):
    """The server cannot have acted on the request."""


class Unanswered(PplError):
    """The request went out, and no whole answer came back."""


class Endpoint(NamedTuple):
    url: str
    # A certificate to trust in place of the system's.
    tls_cert: str = ""
    proxy: Proxy | None = None

    @contextlib.contextmanager
    def post(self, route: str, headers: dict[str, str], body: Iterable[bytes]) -> Iterator["Answer"]:
        with contextlib.closing(self._connection()) as connection:
            try:
                self._begin(connection, "POST", route, headers)
            except (OSError, http.client.HTTPException) as error:
                raise self._unreachable(error) from None
            patient = PatientSocket(connection.sock, self._check_health)
            is_whole = _send(connection, patient, body)
            with http.client.HTTPResponse(cast(socket, patient)) as response:
                try:
                    response.begin()
                except (OSError, http.client.HTTPException) as error:
                    raise (lost(self.url, error) if is_whole else self._unreachable(error)) from None
                answer = Answer(self.url, response)
                if response.status != 200:
                    raise answer.failure(answer.value())
                yield answer

    def _check_health(self) -> None:
        with contextlib.closing(self._connection()) as connection:
            try:
                self._begin(connection, "GET", "/healthz", {})
                with connection.getresponse() as response:
                    if response.status >= 500:
                        raise silence(self.url, f"Its health check gave HTTP {response.status}.")
            except (OSError, http.client.HTTPException) as error:
                # A server that is stopping takes no new connection, but it finishes what it has begun.
                # On this machine, a server that had died would have closed the first connection too.
                if not (isinstance(error, ConnectionError) and is_loopback(address_of(self.url))):
                    raise silence(self.url, f"Its health check failed: {error}") from None

    def _connection(self) -> http.client.HTTPConnection:
        address = address_of(self.url)
        host, port = (self.proxy.host, self.proxy.port) if self.proxy else (address.netloc, None)
        if address.scheme == "http":
            return http.client.HTTPConnection(host, port, timeout=ANSWER_SECONDS)
        import ssl

        trust = ssl.create_default_context(cafile=self.tls_cert or None)
        if self.tls_cert:
            # The record names this very certificate, which is issued for the server's public name.
            trust.check_hostname = False
            trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        connection = http.client.HTTPSConnection(host, port, timeout=ANSWER_SECONDS, context=trust)
        if self.proxy:
            connection.set_tunnel(address.netloc, headers=self.proxy.headers)
        return connection

    def _begin(
        self, connection: http.client.HTTPConnection, method: str, route: str, headers: dict[str, str]
    ) -> None:
        address = address_of(self.url)
        target = address.path + route
        if self.proxy and address.scheme == "http":
            target, headers = f"http://{address.netloc}{target}", headers | self.proxy.headers
        connection.putrequest(method, target, skip_accept_encoding=True)
        for name, value in (headers | {VERSION_HEADER: __version__}).items():
            connection.putheader(name, value)
        connection.endheaders()

    def _unreachable(self, error: Exception) -> Undelivered:
        is_untrusted = getattr(error, "reason", "") == "CERTIFICATE_VERIFY_FAILED"
        problem = "has a certificate that is not trusted" if is_untrusted else "cannot be reached"
        if self.proxy and not is_untrusted:
            problem += f" through the proxy at {self.proxy.host}:{self.proxy.port}"
        return Undelivered(
            "unavailable",
            f"The server at {self.url} {problem}.",
            detail=str(error),
            suggestion="Set SSL_CERT_FILE to the certificate to trust."
            if is_untrusted
            else "ppl server status",
        )


def _send(connection: http.client.HTTPConnection, patient: PatientSocket, body: Iterable[bytes]) -> bool:
    """Whether all of it went out. A server that refuses an upload answers, and stops reading."""
    import select

    try:
        for number, chunk in enumerate(body):
            # Under TLS, session tickets make the socket readable too, so only a broken pipe tells.
            is_plain = not isinstance(connection, http.client.HTTPSConnection)
            if number and is_plain and select.select([connection.sock], [], [], 0)[0]:
                return False
            patient.sendall(chunk)
    except OSError:
        return False
    return True


class Answer:
    def __init__(self, url: str, response: http.client.HTTPResponse) -> None:
        self._url = url
        self._response = response

    def result(self, progress: Progress) -> Any:
        if not self._response.getheader("Content-Type", "").startswith(NDJSON):
            return self.value()
        while True:
            with self._reading():
                line = self._response.readline()
                if not line.endswith(b"\n"):
                    raise http.client.IncompleteRead(line)
            event = self._decoded(line)
            if "result" in event:
                return event["result"]
            if "error" in event:
                raise self.failure(event)
            if said := event.get("progress"):
                progress(said["channel"], said["text"])

    def value(self) -> Any:
        with self._reading():
            return self._decoded(self._response.read())

    def chunks(self) -> Iterator[bytes]:
        with self._reading():
            yield from iter(lambda: self._response.read(MB), b"")
            if self._response.length:
                raise http.client.IncompleteRead(b"", self._response.length)

    def failure(self, envelope: Any) -> PplError:
        try:
            error = PplError.from_envelope(envelope)
        except (KeyError, TypeError):
            return self._foreign()
        theirs = self._response.getheader(VERSION_HEADER, __version__)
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
        status = self._response.status
        detail = f"HTTP {status} {self._response.reason}"
        proxy = f"A proxy on the way to {self._url}"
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
            f"What answers at {self._url} is not a ppl server.",
            detail=detail,
            suggestion="Check the address, and any proxy in front of the server.",
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            raise lost(self._url, error) from None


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
