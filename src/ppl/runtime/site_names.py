"""The host names of sites: a domain that a person chose, or a secret name that comes from a key."""

import re

from ppl.runtime.routes import digest_of

_SECRET_LABEL = re.compile(r"site-[0-9a-f]{32}(?=\.)")
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
# A browser reads a host whose last label is a number as an IP address.
_NAME = re.compile(rf"(?:{_LABEL}\.)*(?![0-9]+$|0x[0-9a-f]*$){_LABEL}")


def secret_label(key: str) -> str:
    """The first label of a site's host. It changes with the key, and does not give the key away."""
    return "site-" + digest_of(f"site {key}")[:32]


def secret_label_in(host: str) -> str:
    """It counts under any parent domain, so a site can also be opened through a tunnel to localhost."""
    found = _SECRET_LABEL.match(host)
    return found[0] if found else ""


def tidy(host: str) -> str:
    return host.strip().lower().removesuffix(".")


def of_header(header: str) -> str:
    """The name in a Host header, without its port."""
    return tidy(header.partition(":")[0])


def fault(host: str) -> str:
    """Why a person may not choose this name, if there is a reason."""
    if not host.isascii():
        return "must be written in ASCII, in its xn-- form"
    if not _NAME.fullmatch(host):
        return "must be a host's name such as shop.example.com, and no IP address, URL, port or wildcard"
    return "has the form of a site_url's host" if secret_label_in(host) else ""
