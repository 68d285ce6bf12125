"""The address of a cluster's head. Nothing here uses the network, not even to look up a name."""

import contextlib
import ipaddress
import re
import socket

import psutil

from ppl.errors import PplError

_ADDRESS = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>(?:\w[\w-]{0,62}\.)*\w[\w-]{0,62})\.?):(?P<port>\d{1,5})", re.A
)

_Host = str | ipaddress.IPv4Address | ipaddress.IPv6Address


def canonical(address: str) -> str:
    """Only HOST:PORT passes. Given `local`, `auto` or a URL, Ray would start a cluster or pick one itself."""
    host, port = _parse(address)
    return f"[{host}]:{port}" if isinstance(host, ipaddress.IPv6Address) else f"{host}:{port}"


def host_and_port(address: str) -> tuple[str, int]:
    host, port = _parse(address)
    return str(host), port


def are_same(first: str, second: str) -> bool:
    """Ray listens on every interface, so on one port all the names of this machine are one cluster."""
    (host, port), (other_host, other_port) = _parse(first), _parse(second)
    return port == other_port and (host == other_host or (_is_here(host) and _is_here(other_host)))


def _parse(address: str) -> tuple[_Host, int]:
    match = _ADDRESS.fullmatch(address.strip().lower())
    if match and 0 < (port := int(match["port"])) < 2**16:
        with contextlib.suppress(ValueError, OSError):
            if match["v6"]:
                ip = ipaddress.IPv6Address(match["v6"])
                return ip.ipv4_mapped or ip, port
            if re.fullmatch(r"\d+|0x[0-9a-f]+", match["name"].rpartition(".")[2]):
                # The resolver reads 127.1 and 0x7f000001 as addresses too.
                return ipaddress.IPv4Address(socket.inet_aton(match["name"])), port
            return match["name"], port
    raise PplError(
        "invalid",
        f"{address!r} is not the address of a Ray cluster.",
        detail="Give the HOST:PORT that `ray start --head` printed, such as head.example.com:6379.",
        suggestion="ppl docs get concepts/ray",
        fields={"ray": "must be HOST:PORT"},
    )


def _is_here(host: _Host) -> bool:
    if isinstance(host, str):
        return host in ("localhost", socket.gethostname().lower()) or host.endswith(".localhost")
    own = {each.address for interface in psutil.net_if_addrs().values() for each in interface}
    return host.is_loopback or host.is_unspecified or str(host) in own
