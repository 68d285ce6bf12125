"""The rules of the proxy that a build downloads through. They refuse hosts, and add the server's credentials.

uv reads files that users wrote and runs their build scripts, so a secret given to uv is given to them. The
proxy keeps the secrets outside the sandbox.
"""

import contextlib
import ssl
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from ppl import hosts
from ppl.build.indexes import Indexes, hosts_refused
from ppl.build.lock import dependency_error
from ppl.outbound.origins import Origin
from ppl.outbound.proxy import Proxy, Refusal, Send
from ppl.sandbox.variables import CERTIFICATE_VARIABLES


class _Rules:
    def __init__(self, indexes: Indexes, network: hosts.Network) -> None:
        self._indexes, self._network = indexes, network
        self.refused: set[str] = set()
        self.rejected_by: set[str] = set()
        self.failures: set[str] = set()

    def admit(self, origin: Origin) -> None:
        url = urlsplit(origin.url)
        # A runtime's list need not name the public hosts that packages come from.
        is_index = (origin.scheme, origin.port) == ("https", 443) or self._indexes.is_named(url)
        if not (
            self._indexes.allows(url) and (is_index or hosts.allows(self._network, origin.host, origin.port))
        ):
            self.refused.add(origin.netloc)
            raise Refusal("Forbidden")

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
        response = send(request)
        if response.status_code == 401 and login:
            self.rejected_by.add(origin.netloc)
        return response

    def failure(self, origin: Origin, error: Exception) -> str:
        self.failures.add(f"Failed to fetch from {origin.netloc}: {error}")
        return "Bad Gateway"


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
    # uv may have gone on to a public index, where anyone can publish under a private package's name.
    if names := ", ".join(sorted(rules.rejected_by)):
        raise dependency_error(f"The server's credentials were rejected by {names}.")
