"""What the server's environment says about packages: its indexes, their credentials and the allowed hosts."""

import fnmatch
import netrc
import os
import re
import ssl
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from ppl.build.lock import dependency_error, without_login
from ppl.errors import PplError
from ppl.outbound.origins import basic

HOSTS_VARIABLE = "PPL_PACKAGE_HOSTS"
DEFAULT_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")

_LOCATIONS = (*DEFAULT_INDEX_VARIABLES, "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_SETTINGS = re.compile(
    r"UV_(INDEX_STRATEGY|TORCH_BACKEND|OFFLINE|INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|HTTP_\w+|CONCURRENT_\w+"
    r"|EXCLUDE_NEWER|LINK_MODE)|SSL_CERT_FILE|GIT_SSL_CAINFO"
)
_FROM_PIP = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
}
# An index may be written as NAME=URL.
_LOCATION = re.compile(r"(?:([\w.-]+)=)?([^,\s]+)")


class Indexes:
    def __init__(self) -> None:
        settings = _settings()
        # What uv is given. It holds no credentials, which only the gate adds.
        self.variables = {name: without_login(value) for name, value in settings.items()}
        self._named = [
            (name, urlsplit(url))
            for each in _LOCATIONS
            for name, url in _LOCATION.findall(settings.get(each, ""))
        ]
        self._patterns = os.environ.get(HOSTS_VARIABLE, "").lower().replace(",", " ").split()
        self._client_certificate = os.environ.get("SSL_CLIENT_CERT") or os.environ.get("PIP_CLIENT_CERT")
        self._netrc = _netrc() if self._patterns or any(url.hostname for _, url in self._named) else None

    @property
    def folders(self) -> list[Path]:
        """Those of the indexes that are on this machine's disk."""
        urls = [url for _, url in self._named if url.scheme in ("", "file") and url.path.startswith("/")]
        return [Path(unquote(url.path)) for url in urls]

    @property
    def need_a_gate(self) -> bool:
        has_logins = any(self.authorization(url) for _, url in self._named)
        return bool(self._patterns or self._client_certificate or has_logins)

    def has(self, location: str) -> bool:
        """Whether it is one of the server's own indexes."""
        return _place(urlsplit(location)) in [_place(url) for _, url in self._named]

    def allows(self, url: SplitResult) -> bool:
        return not self._patterns or self.is_named(url)

    def authorization(self, url: SplitResult) -> str:
        """The Authorization header for a request, if the server has a login for that host."""
        for name, index in self._named:
            prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
            user = unquote(index.username or "") or os.environ.get(f"{prefix}_USERNAME", "")
            password = unquote(index.password or "") or os.environ.get(f"{prefix}_PASSWORD", "")
            if (user or password) and _origin(index) == _origin(url):
                return basic(user, password)
        if self._netrc and self._is_own_host(url):
            login = self._netrc.authenticators(url.hostname or "")
        elif self._netrc and url.scheme == "https" and self.is_named(url):
            # A host that is merely allowed gets only its own entry, and never the file's default.
            login = self._netrc.hosts.get(url.hostname or "")
        else:
            login = None
        return basic(login[0], login[2] or "") if login else ""

    def tls(self, url: SplitResult) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.variables.get("SSL_CERT_FILE"))
        insecure = [each.rpartition("://")[2] for each in self.variables.get("UV_INSECURE_HOST", "").split()]
        if url.hostname in insecure or url.netloc in insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self._client_certificate and self.is_named(url):
            context.load_cert_chain(self._client_certificate)
        return context

    def _is_own_host(self, url: SplitResult) -> bool:
        return any(index.hostname and _origin(index) == _origin(url) for _, index in self._named)

    def is_named(self, url: SplitResult) -> bool:
        _, host, port = _origin(url)
        return self._is_own_host(url) or any(
            fnmatch.fnmatchcase(spelling, pattern)
            for pattern in self._patterns
            for spelling in (host, f"{host}:{port}")
        )


def hosts_refused(hosts: set[str]) -> PplError:
    detail = f"A person can allow a host by adding it to {HOSTS_VARIABLE} on the server."
    return dependency_error(f"This server takes no packages from {', '.join(sorted(hosts))}.", detail)


def _settings() -> dict[str, str]:
    settings = {ours: os.environ.get(theirs, "") for theirs, ours in _FROM_PIP.items()}
    # pip passes over a folder that is not there, where uv would fail.
    links = os.environ.get("PIP_FIND_LINKS", "").split()
    settings["UV_FIND_LINKS"] = ",".join(link for link in links if "://" in link or os.path.exists(link))
    for name, value in os.environ.items():
        if value and (name in _LOCATIONS or _SETTINGS.fullmatch(name)):
            settings[name] = value
    return {name: value for name, value in settings.items() if value}


def _netrc() -> netrc.netrc | None:
    path = os.environ.get("NETRC", os.path.expanduser("~/.netrc"))
    try:
        return netrc.netrc(path)
    except FileNotFoundError:
        return None
    except (netrc.NetrcParseError, OSError, UnicodeError):
        # The parser's own message would quote the file.
        raise PplError("unavailable", f"The server cannot read its credentials in {path}.") from None


def _origin(url: SplitResult) -> tuple[str, str, int]:
    return url.scheme, url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def _place(url: SplitResult) -> tuple[str, str]:
    return url.netloc.rpartition("@")[2].lower(), unquote(url.path).rstrip("/")
