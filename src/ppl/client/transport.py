"""One HTTP exchange with a server. Every failure leaves here as a PplError."""

import contextlib
import http.client
import ipaddress
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, urlsplit

import msgspec

from ppl import __version__
from ppl.api.session import VERSION_HEADER
from ppl.errors import PplError
from ppl.limits import MB
from ppl.progress import Progress

NDJSON = "application/x-ndjson"
_CONNECT_SECONDS = 10


class Undelivered(PplError):
    """The server cannot have acted on the request."""


class Unanswered(PplError):
    """The request went out, and no whole answer came back."""


@dataclass(frozen=True)
class Endpoint:
    url: str
    # A certificate to trust besides the system's.
    tls_cert: str = ""

    @contextlib.contextmanager
    def post(self, route: str, headers: dict[str, str], body: Iterable[bytes]) -> Iterator["Answer"]:
        with contextlib.closing(self._connect()) as connection:
            connection.putrequest("POST", address_of(self.url).path + route, skip_accept_encoding=True)
            for name, value in (headers | {VERSION_HEADER: __version__}).items():
                connection.putheader(name, value)
            is_whole = _send(connection, body)
            try:
                response = connection.getresponse()
            except (OSError, http.client.HTTPException) as error:
                raise (lost(self.url, error) if is_whole else self._unreachable(error)) from None
            with response:
                answer = Answer(self.url, response)
                if response.status != 200:
                    raise answer.failure(answer.value())
                yield answer

    def _connect(self) -> http.client.HTTPConnection:
        address = address_of(self.url)
        connection = http.client.HTTPConnection(address.netloc, timeout=_CONNECT_SECONDS)
        try:
            if address.scheme == "https":
                import ssl

                trust = ssl.create_default_context()
                if self.tls_cert:
                    # The record names this very certificate, which is issued for the server's public name.
                    trust = ssl.create_default_context(cafile=self.tls_cert)
                    trust.check_hostname = False
                    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
                connection = http.client.HTTPSConnection(
                    address.netloc, timeout=_CONNECT_SECONDS, context=trust
                )
            connection.connect()
        except OSError as error:
            connection.close()
            raise self._unreachable(error) from None
        # A build or a wait may be silent for as long as it takes.
        connection.sock.settimeout(None)
        return connection

    def _unreachable(self, error: Exception) -> Undelivered:
        is_untrusted = getattr(error, "reason", "") == "CERTIFICATE_VERIFY_FAILED"
        problem = "has a certificate that is not trusted" if is_untrusted else "cannot be reached"
        return Undelivered(
            "unavailable",
            f"The server at {self.url} {problem}.",
            detail=str(error),
            suggestion="Set SSL_CERT_FILE to the certificate to trust."
            if is_untrusted
            else "ppl server status",
        )


def _send(connection: http.client.HTTPConnection, body: Iterable[bytes]) -> bool:
    """Whether all of it went out. A server that refuses an upload answers, and stops reading."""
    import select

    try:
        connection.endheaders()
        for number, chunk in enumerate(body):
            # Under TLS, session tickets make the socket readable too, so only a broken pipe tells.
            is_plain = not isinstance(connection, http.client.HTTPSConnection)
            if number and is_plain and select.select([connection.sock], [], [], 0)[0]:
                return False
            connection.send(chunk)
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
        return PplError(
            "unavailable",
            f"What answers at {self._url} is not a ppl server.",
            detail=f"HTTP {self._response.status} {self._response.reason}",
            suggestion="Check the address, and any proxy in front of the server.",
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            raise lost(self._url, error) from None


def lost(url: str, cause: object) -> Unanswered:
    return Unanswered(
        "unavailable",
        f"The connection to {url} broke before the answer came, so the command may or may not have run.",
        detail=str(cause),
        suggestion="ppl audit list --limit 3",
    )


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
    return f"http://{host}" if _is_loopback(address_of(f"http://{host}")) else f"https://{host}"


def _is_loopback(address: SplitResult) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address.hostname or "").is_loopback
    return address.hostname == "localhost"


def refuse_plain_http(url: str) -> None:
    address = address_of(url)
    if address.scheme == "https" or _is_loopback(address):
        return
    raise PplError(
        "usage",
        f"{url} is plain HTTP to another machine, which shows passwords and tokens to the network.",
        suggestion="Use https://, or accept that with ppl login --allow-http or PPL_ALLOW_HTTP=1.",
    )
