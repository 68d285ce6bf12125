"""Where a request goes, its login, and the patterns that a person writes to allow some."""

import base64
import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from ppl import hosts

_PORTS = {"http": 80, "https": 443}
_REQUEST = re.compile(r"(GET|HEAD|POST|PUT|PATCH|DELETE) +(/[!-~]*)")
# What `*` stands for in a path. Without % and ; it cannot hide a slash or `..` from the proxy.
_IN_SEGMENT = r"[\w.:@~-]+"


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Origin":
        """From HOST[:PORT], which means HTTPS unless it starts with http://. Raises ValueError."""
        scheme, _, entry = text.strip().lower().removesuffix("/").rpartition("://")
        if (scheme := scheme or "https") not in _PORTS:
            raise ValueError(text)
        url = urlsplit(f"//{hosts.read(entry)}")
        return cls(scheme, url.hostname or "", url.port or _PORTS[scheme])

    @property
    def netloc(self) -> str:
        return hosts.written(self.host, None if self.port == _PORTS[self.scheme] else self.port)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.netloc}"

    def __str__(self) -> str:
        return self.url.removeprefix("https://")


class RequestPattern(NamedTuple):
    """Such as `POST /v1/models/*:predict?version=*`. A query may hold only the keys that it names."""

    method: str
    target: str

    @classmethod
    def parse(cls, text: str) -> "RequestPattern":
        """Raises ValueError."""
        method, _, target = text.strip().partition(" ")
        if not (found := _REQUEST.fullmatch(f"{method.upper()} {target}")):
            raise ValueError(text)
        return cls(found[1], found[2])

    def __str__(self) -> str:
        return f"{self.method} {self.target}"

    def matches(self, method: str, target: str) -> bool:
        (path, _, query), (wanted_path, _, wanted_query) = target.partition("?"), self.target.partition("?")
        wanted = dict(parse_qsl(wanted_query, keep_blank_values=True))
        return (
            method == self.method
            and bool(re.fullmatch(_IN_SEGMENT.join(map(re.escape, wanted_path.split("*"))), path, re.A))
            # Some servers also split a query at semicolons.
            and ";" not in query
            and all(
                key in wanted and fnmatchcase(value, wanted[key])
                for key, value in parse_qsl(query, keep_blank_values=True)
            )
        )


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
