"""The rules of the proxy that a build downloads through. They refuse hosts, and add the server's credentials.

uv reads files that users wrote and runs their build scripts, so a secret given to uv is given to them. The
proxy keeps the secrets outside the sandbox.
"""

import contextlib
import socket
import ssl
from collections.abc import Callable, Iterator
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from ppl import hosts
from ppl.build.indexes import Indexes, hosts_refused
from ppl.build.lock import dependency_error
from ppl.outbound.origins import Origin
from ppl.outbound.proxy import Proxy, Refusal, Send, own_proxy
from ppl.sandbox.variables import CERTIFICATE_VARIABLES

# This machine, its link, and the ranges that are set aside for private networks.
_INTERNAL = [
    *map(ip_network, ("0.0.0.0/8", "127.0.0.0/8", "::/127", "169.254.0.0/16", "fe80::/10")),
    *map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")),
]


class _Rules:
    def __init__(self, indexes: Indexes, network: hosts.Network) -> None:
        self._indexes, self._network = indexes, network
        self._redirected_to: set[Origin] = set()
        # By PPL_PACKAGE_HOSTS, and by the runtime's list.
        self.refused: set[str] = set()
        self.unlisted: set[str] = set()
        self.rejected_by: set[str] = set()
        self.failures: set[str] = set()

    def admit(self, origin: Origin) -> None:
        if not self._indexes.allows(urlsplit(origin.url)):
            self.refused.add(origin.netloc)
            raise Refusal("Forbidden")
        # A runtime's list need not name the public hosts that packages come from.
        is_https = (origin.scheme, origin.port) == ("https", 443)
        if not self._is_approved(origin) and (not is_https or any(map(_is_internal, _addresses(origin)))):
            raise self._unlisted(origin)

    def reads(self, origin: Origin) -> bool:
        return True

    def tls(self, origin: Origin) -> ssl.SSLContext:
        return self._indexes.tls(urlsplit(origin.url))

    def exchange(self, origin: Origin, request: httpx2.Request, send: Send) -> httpx2.Response:
        # The credentials may well allow uploads, so only what reads is relayed. Git reads with a POST.
        is_git = request.method == "POST" and request.url.path.endswith("/git-upload-pack")
        if not (is_git or request.method in ("GET", "HEAD")):
            raise Refusal("A build may only download.", 405)
        login = (
            "" if "Authorization" in request.headers else self._indexes.authorization(urlsplit(origin.url))
        )
        if login:
            request.headers["Authorization"] = login
        if not (self._is_approved(origin) or own_proxy(origin)):
            request.extensions["trace"] = partial(self._check_peer, origin, request.extensions["trace"])
        response = send(request)
        if response.has_redirect_location and self._indexes.is_named(urlsplit(origin.url)):
            target = request.url.join(response.headers["Location"])
            self._redirected_to.add(Origin.parse(f"{target.scheme}://{target.netloc.decode()}"))
        if response.status_code == 401 and login:
            self.rejected_by.add(origin.netloc)
        return response

    def failure(self, origin: Origin, error: Exception) -> str:
        self.failures.add(f"Failed to fetch from {origin.netloc}: {error}")
        return "Bad Gateway"

    def _is_approved(self, origin: Origin) -> bool:
        is_index = origin in self._redirected_to or self._indexes.is_named(urlsplit(origin.url))
        return is_index or hosts.allows(self._network, origin.host, origin.port)

    def _check_peer(self, origin: Origin, trace: Callable[..., None], event: str, details: Any) -> None:
        """A name may lead elsewhere now than it did when it was admitted."""
        trace(event, details)
        stream = details["return_value"] if event.endswith("connect_tcp.complete") else None
        if stream and _is_internal(stream.get_extra_info("server_addr")[0]):
            stream.close()
            raise self._unlisted(origin)

    def _unlisted(self, origin: Origin) -> Refusal:
        self.unlisted.add(origin.netloc)
        return Refusal("Forbidden")


def _addresses(origin: Origin) -> list[str]:
    try:
        return [str(each[4][0]) for each in socket.getaddrinfo(origin.host, origin.port)]
    except OSError:  # The server's own proxy may still find it.
        return []


def _is_internal(text: str) -> bool:
    address = ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in _INTERNAL)


@contextlib.contextmanager
def gate(
    indexes: Indexes, folder: Path, failures: list[str], network: hosts.Network = True
) -> Iterator[dict[str, str]]:
    """Gives the variables that send a process through the proxy. The process must be able to read `folder`.

    The client sees only a 502 when a host cannot be reached, so the reason is added to `failures`.
    """
    rules = _Rules(indexes, network)
    with contextlib.closing(Proxy(rules)) as proxy:
        (folder / "gate.pem").write_bytes(proxy.authority.certificate)
        yield {
            **proxy.variables,
            **dict.fromkeys((*CERTIFICATE_VARIABLES, "GIT_SSL_CAINFO"), str(folder / "gate.pem")),
            "SSL_CERT_DIR": "",
            # With this shortcut, a repository on GitHub would need two more of its hosts allowed.
            "UV_NO_GITHUB_FAST_PATH": "1",
            "GIT_HTTP_PROXY_AUTHMETHOD": "basic",
        }
    failures += sorted(rules.failures)
    if rules.refused:
        raise hosts_refused(rules.refused)
    if names := ", ".join(sorted(rules.unlisted)):
        detail = "A person can add a host with `ppl runtime update NAME --network`."
        raise dependency_error(f"The build may not reach {names}, which its runtime does not list.", detail)
    # uv may have gone on to a public index, where anyone can publish under a private package's name.
    if names := ", ".join(sorted(rules.rejected_by)):
        raise dependency_error(f"The server's credentials were rejected by {names}.")
