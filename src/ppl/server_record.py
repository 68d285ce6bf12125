"""How a client on this machine finds the server of its home, and what one server leaves for the next."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from ppl.errors import PplError
from ppl.home import Home, write_private

ALREADY_RUNS = "A server already runs in this home."
NEEDS_UPGRADE = "Only a person may upgrade a workspace that guards production or a secret."


class ServerRecord(msgspec.Struct, kw_only=True):
    """Written once the server answers, and removed when it ends. A crash leaves it behind."""

    pid: int
    url: str
    version: str
    # Whoever can read this file is on the machine: it lets them make the first admin, or stop the server.
    machine_token: str
    # The certificate to trust, when the server speaks TLS.
    tls_cert: str = ""
    # Whether it knows `server restart`, which came after 0.2.0.
    can_restart: bool = False


class Asker(msgspec.Struct, kw_only=True):
    """Whoever was allowed a restart or an upgrade, for the audit log."""

    user_id: str = ""
    user: str = ""
    token_id: str = ""
    profile: str


class Launch(msgspec.Struct):
    python: str
    # Those of `server run`.
    options: dict[str, Any]
    # Those that a guarded home stores.
    variables: dict[str, str]
    is_embedded: bool


class Order(msgspec.Struct, kw_only=True):
    """A restart that has been authorized. Releases read each other's, so a new field needs a default."""

    # Only a server under this interpreter may carry it out.
    python: str
    asker: Asker
    # The one to try now, and then the ways back. With none, it only allows an upgrade.
    launches: list[Launch] = []
    # The envelope of the error with which the first launch failed.
    failure: dict[str, Any] | None = None
    # The descriptors that the process has kept through its `exec`.
    lock: int | None = None
    port: int | None = None


def write_order(home: Home, order: Order) -> None:
    write_private(order_path(home), msgspec.json.encode(order))


def read_order(home: Home) -> Order | None:
    try:
        order = msgspec.json.decode(order_path(home).read_bytes(), type=Order)
    except FileNotFoundError:
        return None
    return order if os.path.dirname(order.python) == os.path.dirname(sys.executable) else None


def order_path(home: Home) -> Path:
    return home.run / "restart.json"


def server_command(*arguments: str, python: str = sys.executable) -> list[str]:
    # -P keeps a folder called ppl in the working directory from standing in for the package.
    return [python, "-P", "-m", "ppl.server", *arguments]


def error_in(output: str) -> PplError | None:
    """A server that cannot start prints its error last."""
    with contextlib.suppress(msgspec.DecodeError, KeyError, TypeError):
        return PplError.from_envelope(msgspec.json.decode(output.rpartition("\n")[2]))
    return None


def lock_path(home: Home) -> Path:
    """The server holds this file lock for as long as it lives."""
    return home.run / "server.lock"


def record_path(home: Home) -> Path:
    return home.run / "server.json"


def read_record(home: Home) -> ServerRecord | None:
    try:
        return msgspec.json.decode(record_path(home).read_bytes(), type=ServerRecord)
    except FileNotFoundError:
        return None


def write_record(home: Home, record: ServerRecord) -> None:
    write_private(record_path(home), msgspec.json.encode(record))


def own_urls(home: Home) -> list[str]:
    """Every address that this home's server has had, the latest last. A login to any of them is embedded."""
    path = home.run / "urls"
    return path.read_text().split() if path.exists() else []


def remember_url(home: Home, url: str) -> None:
    earlier = [known for known in own_urls(home) if known != url]
    write_private(home.run / "urls", "\n".join([*earlier, url]).encode())
