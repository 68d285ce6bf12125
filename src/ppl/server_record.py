"""How a client on this machine finds the server of its home."""

from pathlib import Path

import msgspec

from ppl.home import Home, write_private

ALREADY_RUNS = "A server already runs in this home."


class ServerRecord(msgspec.Struct, kw_only=True):
    """Written once the server answers, and removed when it ends. A crash leaves it behind."""

    pid: int
    url: str
    version: str
    # Whoever can read this file is on the machine: it lets them make the first admin, or stop the server.
    machine_token: str
    # The certificate to trust, when the server speaks TLS.
    tls_cert: str = ""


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
