"""A proxy on loopback that a build downloads through. It refuses hosts, and adds the server's credentials.

uv reads files that users wrote and runs their build scripts, so a secret given to uv is given to them. The
gate keeps the secrets outside the sandbox. To add a header it has to end TLS itself, with a certificate
authority that lasts for one step of one build:

    uv, git, build scripts  --TLS, the gate's certificate-->  gate  --TLS, credentials-->  allowed host

Redirects go back to the client, so that each host along the way is judged by itself.
"""

import contextlib
import datetime
import functools
import http.client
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
from urllib.parse import SplitResult, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ppl.build.indexes import Indexes, basic, hosts_refused
from ppl.errors import PplError
from ppl.limits import KB, MB
from ppl.sandbox.variables import CERTIFICATE_VARIABLES

_NOT_RELAYED = {
    "connection",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
}
_PATIENCE_SECONDS = 300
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
        # Loading the trusted certificates is slow, and uv opens dozens of connections at once.
        self._tls, self._loading = functools.cache(indexes.tls), threading.Lock()

    def connect(self, origin: SplitResult) -> http.client.HTTPConnection:
        """A connection to the host, through the server's own proxy if it has one."""
        proxies = {} if urllib.request.proxy_bypass(origin.netloc) else urllib.request.getproxies()
        written = proxies.get(origin.scheme) or proxies.get("all", "")
        proxy = urlsplit(written if "://" in written else f"http://{written}")
        address = f"{proxy.hostname}:{proxy.port or 80}" if written else origin.netloc
        connection = http.client.HTTPConnection(address, timeout=_PATIENCE_SECONDS)
        if origin.scheme == "https":
            with self._loading:
                context = self._tls(origin)
            connection = http.client.HTTPSConnection(address, timeout=_PATIENCE_SECONDS, context=context)
        if written:
            login = basic(unquote(proxy.username or ""), unquote(proxy.password or ""))
            connection.set_tunnel(
                origin.netloc, headers={"Proxy-Authorization": login} if proxy.username else {}
            )
        return connection

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or talks nonsense sees its connection close, and reports that itself."""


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
    if server.rejected_by:
        raise PplError(
            "build_failed",
            f"The server's credentials were rejected by {', '.join(sorted(server.rejected_by))}.",
            suggestion="ppl docs get concepts/dependencies",
        )


class _Relay(BaseHTTPRequestHandler):
    server: _Gate
    protocol_version = "HTTP/1.1"
    timeout = _PATIENCE_SECONDS
    disable_nagle_algorithm = True
    # The origin that this connection is a tunnel to, if it is one.
    tunnel = ""

    def handle(self) -> None:
        self.upstream: dict[SplitResult, http.client.HTTPConnection] = {}
        try:
            super().handle()
        finally:
            for connection in self.upstream.values():
                connection.close()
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
        try:
            response = self._forward(url, headers, self.rfile.read(size) or None)
        except (OSError, http.client.HTTPException) as error:
            self.server.failures.add(f"Failed to fetch from {url.netloc}: {error}")
            self.send_error(502)
            return
        if response.status == 401 and login:
            self.server.rejected_by.add(url.netloc)
        with response:
            self._answer(response)

    do_HEAD = do_POST = do_GET

    def _forward(
        self, url: SplitResult, headers: dict[str, str], body: bytes | None
    ) -> http.client.HTTPResponse:
        origin = url._replace(path="", query="", fragment="")
        target = url._replace(scheme="", netloc="").geturl()
        # The host may have closed a connection that was kept, which shows only when it is used.
        if kept := self.upstream.get(origin):
            with contextlib.suppress(OSError, http.client.HTTPException):
                kept.request(self.command, target, body, headers)
                return kept.getresponse()
            kept.close()
        self.upstream[origin] = connection = self.server.connect(origin)
        connection.request(self.command, target, body, headers)
        return connection.getresponse()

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

    def _answer(self, response: http.client.HTTPResponse) -> None:
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _NOT_RELAYED:
                self.send_header(name, value)
        is_chunked = response.length is None
        if is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while chunk := response.read(256 * KB):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")
        # If the host stopped short, closing is how the client learns of it.
        self.close_connection |= bool(response.length)

    def log_message(self, format: str, *args: Any) -> None:
        pass
