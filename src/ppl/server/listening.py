"""Where the server listens, and what it takes to listen beyond loopback."""

import contextlib
import ipaddress
import socket
from urllib.parse import urlsplit

from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home
from ppl.server_record import own_urls
from ppl.services import confinement


def check(options: Run) -> None:
    if bool(options.tls_cert) != bool(options.tls_key):
        raise PplError("usage", "--tls-cert and --tls-key go together.", suggestion="ppl server run --help")
    if _is_loopback(options.host):
        return
    if not (options.tls_cert or options.allow_http):
        raise PplError(
            "usage",
            "Beyond loopback, plain HTTP would show passwords and tokens to the network.",
            suggestion="Give --tls-cert and --tls-key, or --allow-http behind a proxy that speaks TLS.",
            fields={"host": "needs TLS or --allow-http"},
        )
    confinement.require("listen beyond loopback", allow_unconfined=options.allow_unconfined)


def listen(home: Home, options: Run) -> tuple[socket.socket, str]:
    """The socket and its URL. With no port given it is the last one, if that is still free."""
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET

    def bind(port: int) -> socket.socket:
        return socket.create_server((options.host, port), family=family, backlog=2048)

    listener = None
    if options.port is None and (earlier := own_urls(home)):
        with contextlib.suppress(OSError):
            listener = bind(urlsplit(earlier[-1]).port or 0)
    try:
        listener = listener or bind(options.port or 0)
    except OSError as error:
        raise PplError(
            "unavailable",
            f"The server cannot listen on port {options.port} of {options.host}.",
            detail=str(error),
            suggestion="Choose another --host or --port.",
        ) from error
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
    scheme = "https" if options.tls_cert else "http"
    return listener, f"{scheme}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
