"""A proxy on loopback that a build downloads through. It refuses hosts, and adds the server's credentials.

uv reads files that users wrote and runs their build scripts, so a secret given to uv is given to them. The
gate keeps the secrets outside the sandbox. To add a header it has to end TLS itself, with a certificate
authority that lasts for one step of one build:

    uv, git, build scripts  --TLS, the gate's certificate-->  gate  --TLS, credentials-->  allowed host

Redirects go back to the client, so that each host along the way is judged by itself. Answers are streamed,
and no request is sent twice: retrying is left to the client.
"""

import contextlib
import datetime
import ipaddress
import secrets
import socketserver
import ssl
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import httpx2
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ppl.build.indexes import Indexes, basic, hosts_refused
from ppl.build.lock import dependency_error
from ppl.limits import MB
from ppl.sandbox.variables import CERTIFICATE_VARIABLES

_NOT_RELAYED = {
    "connection",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
}
_TIMEOUT_SECONDS = 300
_LARGEST_REQUEST = 1 * MB


class Authority:
    """Signs a certificate for any host. Python 3.13 and later demand every extension that is set here."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string("CN=ppl build")
        only_signs_certificates = x509.KeyUsage(
            key_cert_sign=True,
            crl_sign=False,
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        self.certificate = self._signed(
            self._name,
            self._key,
            x509.BasicConstraints(ca=True, path_length=0),
            only_signs_certificates,
            x509.SubjectKeyIdentifier.from_public_key(self._key.public_key()),
        )

    def identity(self, host: str) -> bytes:
        """A private key and the host's certificate, as PEM."""
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._signed(
            x509.Name.from_rfc4514_string("CN=host"),
            key,
            x509.SubjectAlternativeName([name]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate

    def context(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self.identity(host))
            context.load_cert_chain(file.name)
        return context

    def _signed(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + 7 * day
        )
        for each in extensions:
            builder = builder.add_extension(each, isinstance(each, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


class _Gate(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, indexes: Indexes) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.indexes = indexes
        self.authority = Authority()
        # Other programs on this machine can reach the port too.
        self.password = secrets.token_hex(16)
        self.refused: set[str] = set()
        self.rejected_by: set[str] = set()
        self.failures: set[str] = set()
        self._transports: dict[tuple[str, str], httpx2.HTTPTransport] = {}
        self._creating = threading.Lock()

    def transport(self, url: SplitResult) -> httpx2.HTTPTransport:
        """The connections to a host. Unlike a client, a transport adds no header and keeps no cookie."""
        # Loading the trusted certificates is slow, and uv opens dozens of connections at once.
        with self._creating:
            if (origin := (url.scheme, url.netloc)) not in self._transports:
                self._transports[origin] = httpx2.HTTPTransport(
                    self.indexes.tls(url), proxy=_own_proxy(url), limits=httpx2.Limits(max_connections=None)
                )
            return self._transports[origin]

    def server_close(self) -> None:
        super().server_close()
        with self._creating:
            for transport in self._transports.values():
                transport.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or talks nonsense sees its connection close, and reports that itself."""


def _own_proxy(url: SplitResult) -> str | None:
    """The proxy through which the server itself reaches the host, if any."""
    proxies = {} if urllib.request.proxy_bypass(url.netloc) else urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@contextlib.contextmanager
def gate(indexes: Indexes, folder: Path, failures: list[str]) -> Iterator[dict[str, str]]:
    """Gives the variables that send a process through the gate. The process must be able to read `folder`.

    The client sees only a 502 when a host cannot be reached, so the reason is added to `failures`.
    """
    with _Gate(indexes) as server:
        (folder / "gate.pem").write_bytes(server.authority.certificate)
        address = f"http://build:{server.password}@127.0.0.1:{server.server_address[1]}"
        proxies = {"http_proxy": address, "https_proxy": address, "all_proxy": address, "no_proxy": ""}
        trusted = (*CERTIFICATE_VARIABLES, "GIT_SSL_CAINFO")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield {
                **proxies,
                **{name.upper(): value for name, value in proxies.items()},
                **dict.fromkeys(trusted, str(folder / "gate.pem")),
                "SSL_CERT_DIR": "",
                # With this shortcut, a repository on GitHub would need two more of its hosts allowed.
                "UV_NO_GITHUB_FAST_PATH": "1",
                "GIT_HTTP_PROXY_AUTHMETHOD": "basic",
            }
        finally:
            server.shutdown()
    failures += sorted(server.failures)
    if server.refused:
        raise hosts_refused(server.refused)
    # uv may have gone on to a public index, where anyone can publish under a private package's name.
    if hosts := ", ".join(sorted(server.rejected_by)):
        raise dependency_error(f"The server's credentials were rejected by {hosts}.")


class _Relay(BaseHTTPRequestHandler):
    server: _Gate
    protocol_version = "HTTP/1.1"
    timeout = _TIMEOUT_SECONDS
    disable_nagle_algorithm = True
    # The origin that this connection is a tunnel to, if it is one.
    tunnel = ""

    def finish(self) -> None:
        super().finish()
        # The server closes only the plain socket, which a tunnel has replaced.
        self.request.close()

    def do_CONNECT(self) -> None:
        if url := self._admitted(f"https://{self.path.removesuffix(':443')}"):
            self.send_response_only(200)
            self.end_headers()
            context = self.server.authority.context(url.hostname or "")
            self.request = context.wrap_socket(self.request, server_side=True)
            self.setup()
            self.tunnel, self.close_connection = url.geturl(), False

    def do_GET(self) -> None:
        if not (url := self._admitted(self.tunnel + self.path)):
            return
        # The credentials may well allow uploads, so only what reads is relayed. Git reads with a POST.
        size = int(self.headers["Content-Length"] or 0)
        if not 0 <= size <= _LARGEST_REQUEST or (
            self.command == "POST" and not url.path.endswith("/git-upload-pack")
        ):
            self.send_error(405)
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _NOT_RELAYED}
        if login := "" if "Authorization" in self.headers else self.server.indexes.authorization(url):
            headers["Authorization"] = login
        timeout, body = httpx2.Timeout(_TIMEOUT_SECONDS).as_dict(), self.rfile.read(size)
        try:
            request = httpx2.Request(
                self.command, url.geturl(), headers=headers, content=body, extensions={"timeout": timeout}
            )
            response = self.server.transport(url).handle_request(request)
        # The last two are for a proxy setting that httpx2 cannot use.
        except (httpx2.TransportError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
            self.server.failures.add(f"Failed to fetch from {url.netloc}: {error}")
            self.send_error(502)
            return
        if response.status_code == 401 and login:
            self.server.rejected_by.add(url.netloc)
        with contextlib.closing(response):
            self._answer(response)

    do_HEAD = do_POST = do_GET

    def _admitted(self, address: str) -> SplitResult | None:
        """The address, unless it was refused."""
        url = urlsplit(address)
        expected = basic("build", self.server.password).encode()
        if not self.tunnel and not secrets.compare_digest(
            self.headers.get("Proxy-Authorization", "").encode(), expected
        ):
            self.send_error(407)
        elif url.scheme not in ("http", "https") or not url.hostname or {"@", "%"} & set(url.netloc):
            self.send_error(400)
        elif not self.server.indexes.allows(url):
            self.server.refused.add(url.netloc)
            self.send_error(403)
        else:
            return url
        return None

    def _answer(self, response: httpx2.Response) -> None:
        """If the host stops short this raises, and the client learns of it when its connection closes."""
        self.send_response_only(response.status_code)
        response.headers.encoding = "latin-1"  # As http.server writes them.
        for name, value in response.headers.multi_items():
            if name not in _NOT_RELAYED:
                self.send_header(name, value)
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        if is_chunked := has_body and "content-length" not in response.headers:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in response.iter_raw():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass
