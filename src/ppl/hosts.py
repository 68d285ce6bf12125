"""Lists of approved hosts: how they are written, and what they allow. Standard library only."""

import ipaddress
import re
from collections.abc import Iterable

# What code may reach: everything, nothing, or some hosts, each written HOST or HOST:PORT.
Network = bool | tuple[str, ...]

# How the log's line begins when a connection was refused.
REFUSED = "[ppl] Refused "
_WEB_PORTS = (80, 443)
_ENTRY = re.compile(r"(?P<host>\[[0-9a-f:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(?=.{1,253}$)([\w-]{1,63}\.)*(?![0-9]+$|0x)[\w-]{1,63}")
_MOST_HOSTS = 100


def read(text: str) -> str:
    """The one spelling of HOST or HOST:PORT. Raises ValueError."""
    advice = "write HOST or HOST:PORT, as in api.example.com, db.internal:5432 or '[::1]:6379'"
    if "*" in text or "/" in text:
        raise ValueError(f"{text!r} is a URL, a pattern or a range, and each host must be named: {advice}")
    try:
        if not (found := _ENTRY.fullmatch(text.strip().lower())):
            raise ValueError
        host, port = found["host"].rstrip(".").encode("idna").decode(), found["port"]
        if not _NAME.fullmatch(host):
            host = str(ipaddress.ip_address(host.strip("[]")))
        if port and not 0 < int(port) < 2**16:
            raise ValueError
    except ValueError:
        raise ValueError(f"{text!r} is not a host: {advice}") from None
    return written(host, port and int(port))


def listed(entries: Iterable[str]) -> tuple[str, ...]:
    """In order and without repeats. Raises ValueError."""
    if len(distinct := sorted(set(entries))) > _MOST_HOSTS:
        raise ValueError(f"at most {_MOST_HOSTS} hosts may be listed")
    return tuple(distinct)


def written(host: str, port: int | str | None = None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def endpoints(entries: Iterable[str]) -> set[tuple[str, int]]:
    """Each host and port that the entries allow. One without a port allows those of HTTP and HTTPS."""
    return {
        (found["host"].strip("[]"), int(port))
        for found in filter(None, map(_ENTRY.fullmatch, entries))
        for port in ([found["port"]] if found["port"] else _WEB_PORTS)
    }


def allows(network: Network, host: str, port: int) -> bool:
    if isinstance(network, bool):
        return network
    return (host.lower().strip("[]").rstrip("."), port) in endpoints(network)


def beyond(entries: Iterable[str], bound: Network) -> list[str]:
    """The entries that allow something which `bound` does not."""
    return [each for each in entries if not all(allows(bound, *pair) for pair in endpoints([each]))]


def within(network: Network, bound: Network) -> Network:
    """What both allow."""
    if isinstance(network, bool):
        return network and bound
    cut = beyond(network, bound)
    parts = [written(*pair) for pair in endpoints(cut) if allows(bound, *pair)]
    return tuple(sorted({*network, *parts}.difference(cut))) or False


def gain(old: Network, new: Network) -> str:
    """What `new` allows and `old` did not, as in "connect to HOST". Empty if there is nothing."""
    if isinstance(new, bool):
        return "use the network" if new and old is not True else ""
    return f"connect to {', '.join(added)}" if (added := beyond(new, old)) else ""


def refusal(host: str, port: int | None = None) -> str:
    """The log's line. With no port, it is the look-up of a name that was refused."""
    what = f"a connection to {written(host, port)}" if port else f"a look-up of {host}"
    return f"{REFUSED}{what}: it is not among the approved hosts."
