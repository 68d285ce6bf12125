"""Where the gateway listens."""

import contextlib
import random
import socket
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from ppl.errors import PplError
from ppl.home import Home, write_private

# Below the range that the kernel lends to outgoing connections, so none takes the port during a restart.
_PORTS = range(20_000, 32_000)


class Address(Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    # With 0, a port is chosen once and kept in the home.
    port: int = 0
    tls_cert: str = ""
    tls_key: str = ""
    tls_dir: str = ""
    # What callers type, where a proxy or a DNS name stands in front.
    public_url: str = ""
    # A domain whose every subdomain leads to the gateway. Without one, sites are under localhost.
    site_domain: str = ""


def base_url(home: Home, address: Address) -> str:
    if address.public_url:
        return address.public_url.rstrip("/")
    host = socket.getfqdn() if address.host in ("0.0.0.0", "::") else address.host
    scheme = "https" if address.tls_cert else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port_of(home, address)}"


def site_url(home: Home, address: Address, label: str) -> str:
    if not address.site_domain:
        # A name under localhost leads to this machine, and not to a proxy in front of it.
        address = replace(address, public_url="")
    return domain_url(home, address, f"{label}.{address.site_domain or 'localhost'}")


def domain_url(home: Home, address: Address, host: str) -> str:
    base = urlsplit(base_url(home, address))
    is_usual_port = (base.scheme, base.port) in (("http", 80), ("https", 443)) or not base.port
    return f"{base.scheme}://{host}{'' if is_usual_port else f':{base.port}'}"


def listen(home: Home, address: Address) -> socket.socket:
    port = port_of(home, address)
    try:
        return bind(address.host, port)
    except OSError as error:
        move = "give the gateway another port" if address.port else f"delete {_port_file(home)}"
        raise PplError(
            "unavailable",
            f"The gateway cannot listen on port {port} of {address.host}.",
            detail=str(error),
            suggestion=f"Stop the program that holds the port, or {move}, which changes every backend's URL.",
        ) from error


def bind(host: str, port: int) -> socket.socket:
    """Opens the gateway's port or the API's. The host `::` takes IPv4 callers too."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")


def _port_file(home: Home) -> Path:
    return home.root / "gateway.port"


def port_of(home: Home, address: Address) -> int:
    if address.port:
        return address.port
    kept = _port_file(home)
    if not kept.exists():
        from filelock import FileLock

        with FileLock(home.run / "gateway.port.lock"):
            if not kept.exists():
                write_private(kept, b"%d\n" % _free_port(address.host))
    return int(kept.read_bytes())


def _free_port(host: str) -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with contextlib.suppress(OSError), bind(host, port):
            return port
    raise PplError("unavailable", f"The gateway found no port to listen on at {host}.")
