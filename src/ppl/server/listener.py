"""Where the server and its gateway listen, and the URLs that lead there."""

import contextlib
import socket
from urllib.parse import urlsplit

from msgspec.structs import replace

from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home
from ppl.runtime import address
from ppl.runtime.control import Address, Gateway
from ppl.server.options import site_domain
from ppl.server_record import own_urls

# The addresses that stand for every interface, each with the loopback address that reaches it.
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(home: Home, options: Run, inherited: socket.socket | None = None) -> socket.socket:
    """Opens the API's port. If none is given, it takes the port of the last run while that is free."""
    if inherited:
        host, port = inherited.getsockname()[:2]
        with contextlib.suppress(OSError):
            is_same_host = socket.getaddrinfo(options.host, port, inherited.family)[0][4][0] == host
            if is_same_host and (options.port or port) == port:
                return inherited
        inherited.close()
    if options.port is None and (earlier := own_urls(home)):
        with contextlib.suppress(OSError):
            return address.bind(options.host, urlsplit(earlier[-1]).port or 0)
    try:
        return address.bind(options.host, options.port or 0)
    except OSError as error:
        raise PplError(
            "unavailable",
            f"The server cannot listen on {f'port {options.port}' if options.port else 'any port'}"
            f" of {options.host}.",
            detail=str(error),
            suggestion="Stop what holds the port, or give ppl server run another --host or --port.",
        ) from error


def local_url(options: Run, port: int) -> str:
    """The API's URL for programs on this machine."""
    return _url(options, _EVERYWHERE.get(options.host, options.host), port)


def public_url(options: Run, port: int) -> str:
    """The API's URL as it is shown to people, who may be on other machines."""
    if options.public_url:
        return options.public_url.rstrip("/")
    return _url(options, socket.getfqdn() if options.host in _EVERYWHERE else options.host, port)


def gateway_address(home: Home, options: Run) -> Address:
    wanted = Address(
        host=options.host,
        port=options.gateway_port or 0,
        tls_cert=options.tls_cert,
        tls_key=options.tls_key,
        tls_dir=options.tls_dir,
        public_url=options.gateway_url,
        site_domain=site_domain(options),
    )
    if wanted.port and not Gateway(home).attach():
        # The gateway starts with the first deploy, which is too late to learn that its port is taken.
        address.listen(home, wanted).close()
    if options.public_url and not options.gateway_url and options.host in _EVERYWHERE:
        port = urlsplit(address.base_url(home, replace(wanted, host=_EVERYWHERE[options.host]))).port
        return replace(
            wanted, public_url=_url(options, urlsplit(options.public_url).hostname or "", port or 0)
        )
    return wanted


def _url(options: Run, host: str, port: int) -> str:
    return f"{'https' if options.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
