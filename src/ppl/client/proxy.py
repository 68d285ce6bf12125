"""The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` choose for a server."""

import base64
import contextlib
import os
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from ppl.errors import PplError


class Proxy(NamedTuple):
    host: str
    port: int
    # Its credentials, if it has any.
    headers: dict[str, str]


def proxy_for(server: SplitResult) -> Proxy | None:
    variable = f"{server.scheme.upper()}_PROXY"
    # Importing urllib.request is slow, and most users have no proxy.
    if variable not in map(str.upper, os.environ):
        return None
    from urllib import request

    url = request.getproxies().get(server.scheme)
    if not url or request.proxy_bypass(server.netloc):
        return None
    with contextlib.suppress(ValueError):
        address = urlsplit(url if "://" in url else f"http://{url}")
        if address.scheme == "http" and address.hostname and address.hostname.encode("idna"):
            login = unquote(f"{address.username}:{address.password or ''}").encode()
            headers = {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}
            return Proxy(address.hostname, address.port or 80, headers if address.username else {})
    # The value may hold a password, so it is not shown.
    raise PplError(
        "usage",
        f"{variable} does not name a proxy that ppl can use.",
        suggestion=f"Write it as http://HOST:PORT, or add {server.hostname} to NO_PROXY.",
    )
