"""Checks the options of `server run`, and keeps them for a start that has none."""

import contextlib
import ipaddress
import os
import shlex
import ssl
from urllib.parse import urlsplit

import msgspec

from ppl.api.server import Run
from ppl.errors import PplError
from ppl.home import Home, write_private
from ppl.runtime import site_names
from ppl.services.common import confinement

_FILE = "server-options.json"


def check(options: Run) -> None:
    faults = {
        "public_url": _url_fault(options.public_url, may_have_path=False),
        "gateway_url": _url_fault(options.gateway_url, may_have_path=True),
        "gateway_port": "is the API's port" if options.port and options.port == options.gateway_port else "",
        "site_domain": options.site_domain and site_names.fault(site_domain(options)),
        "tls_dir": options.tls_dir and _folder_fault(options),
        "host": _host_fault(options),
    } | _tls_faults(options.tls_cert, options.tls_key)
    if faults := {name: fault for name, fault in faults.items() if fault}:
        name, fault = next(iter(faults.items()))
        raise PplError(
            "usage",
            f"{_flag(name)} {fault}.",
            suggestion="ppl docs get concepts/shared-server",
            fields=faults,
        )
    if not is_loopback(options.host):
        confinement.require("listen beyond loopback", allow_unconfined=options.allow_unconfined)


def parsed(given: bytes) -> Run:
    try:
        return msgspec.json.decode(given, type=Run)
    except msgspec.ValidationError as error:
        raise PplError("usage", "The new server does not take these options.", detail=str(error)) from None


def site_domain(options: Run) -> str:
    return site_names.tidy(options.site_domain).removeprefix("*.")


def remember(home: Home, options: Run) -> None:
    write_private(home.root / _FILE, msgspec.json.encode(_lasting(options)))


def changes(home: Home, options: Run) -> list[str]:
    """The flags in which `options` differ from those of the last `server run`."""
    old, new = _last(home), _lasting(options)
    return [_flag(name) for name in Run.__struct_fields__ if getattr(old, name) != getattr(new, name)]


def last_command(home: Home) -> str:
    return _command(_last(home))


def recalled(home: Home) -> Run:
    """The options of the last `server run`. A server that starts by itself uses them, to keep its URLs."""
    path, options = home.root / _FILE, _last(home)
    if not is_loopback(options.host):
        raise PplError(
            "unavailable",
            "This home's server is stopped, and one that faces the network does not start by itself.",
            detail=f"Start its service, or run it as before. To use the home privately, delete {path}.",
            suggestion=_command(options),
        )
    try:
        check(options)
    except PplError as error:
        error.detail = f"The option is from this home's last `ppl server run`. To forget it, delete {path}."
        raise
    return options


def _last(home: Home) -> Run:
    path = home.root / _FILE
    return msgspec.json.decode(path.read_bytes(), type=Run) if path.exists() else Run()


def _lasting(options: Run) -> Run:
    return msgspec.structs.replace(options, port=options.port or None, team="", yes=False)


def _command(options: Run) -> str:
    words = ["ppl", "server", "run"]
    for name, value in msgspec.to_builtins(options).items():
        words += [_flag(name)] if value is True else [_flag(name), str(value)]
    return shlex.join(words)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _host_fault(options: Run) -> str:
    if not (options.host and options.host.isascii()):
        return "must be an address or a host's name"
    if is_loopback(options.host) or options.tls_cert or options.allow_http:
        return ""
    return (
        "is beyond loopback, where plain HTTP shows passwords: give --tls-cert and --tls-key, or --allow-http"
    )


def _url_fault(url: str, *, may_have_path: bool) -> str:
    if not url:
        return ""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and not set(url) & set(" @?#")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return "" if may_have_path or not parts.path.strip("/") else "cannot have a path"
    return "must be an address such as https://ppl.example.com:7700"


def _folder_fault(options: Run) -> str:
    if not options.tls_cert:
        return "must go with --tls-cert, which serves every other name"
    is_readable = os.path.isdir(options.tls_dir) and os.access(options.tls_dir, os.R_OK | os.X_OK)
    return "" if is_readable else f"{options.tls_dir} is no folder that the server can read"


def _tls_faults(cert: str, key: str) -> dict[str, str]:
    if not (cert and key):
        return (
            {"tls_key": "must go with --tls-cert"} if cert else {"tls_cert": key and "must go with --tls-key"}
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_verify_locations(cert)
    except OSError as error:
        return {"tls_cert": _file_fault(cert, error, "is not a PEM certificate")}
    try:
        # With no password, OpenSSL would wait for one on the terminal.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        return {
            "tls_key": _file_fault(key, error, "is not the certificate's own PEM key, without a passphrase")
        }
    return {}


def _file_fault(path: str, error: OSError, if_readable: str) -> str:
    return f"{path} {if_readable if isinstance(error, ssl.SSLError) else f'cannot be read: {error.strerror}'}"
