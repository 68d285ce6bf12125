"""Opens PostgreSQL connections. It needs the `postgres` extra, so it is imported only when they are used."""

import contextlib
import os
import re
import ssl
import time
from typing import Any, TypeVar
from urllib.parse import quote_from_bytes, unquote_to_bytes

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout

from ppl.errors import PplError

T = TypeVar("T")

# The URL may replace these. Without them, a database that vanishes holds each request for many minutes.
_DEFAULTS = {
    "application_name": "ppl",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "25000",
}
_SILENCE_SECONDS = 2
# A URL up to the @ after its password. Digits and then a separator are a port, not a password.
_SCHEME_AND_LOGIN = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(?:([^:/?\[]*):(?!\d+[,/?])([^@]*)@)?")
_HOST_AND_PORT = re.compile(r"(?:^|&)host=([^&:]+):(\d+)(?=&|$)")


def settings_of(url: str) -> dict[str, Any]:
    """Reads a URL or a string of key=value pairs with libpq. Its errors quote the URL, so none is shown."""
    with contextlib.suppress(psycopg.ProgrammingError, ValueError):
        given = conninfo_to_dict(_as_libpq_spells_it(url.strip()))
        # A mistyped URL can leave its password where the port belongs, and errors show the port.
        if re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            return _DEFAULTS | given | _system_authorities(given) | {"client_encoding": "utf8"}
    raise PplError(
        "usage",
        "PPL_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE.",
        detail="Write an @ in the password as %40, and use only parameters that libpq knows."
        " For SQLite, leave the variable unset.",
        suggestion="ppl docs get concepts/shared-server",
    )


def _as_libpq_spells_it(url: str) -> str:
    """Allows SQLAlchemy's forms too: `+DRIVER`, a bare `/` or `%` in the password, and `host=NAME:PORT`."""
    if not (start := _SCHEME_AND_LOGIN.match(url)):
        return url
    user, password, rest = start[1], start[2], url[start.end() :]
    place, _, query = rest.partition("?")
    if hosts := _HOST_AND_PORT.findall(query):
        names, ports = (",".join(each) for each in zip(*hosts, strict=True))
        rest += f"&host={names}&port={ports}"
    if password is None:
        return f"postgresql://{rest}"
    if "@" in place:
        raise ValueError("The rest of the password would be taken for the host, which errors show.")
    user, password = (quote_from_bytes(unquote_to_bytes(each), safe="") for each in (user, password))
    return f"postgresql://{user}:{password}@{rest}"


def _system_authorities(given: dict[str, Any]) -> dict[str, str]:
    """Finds the system's certificates for libpq, whose bundled OpenSSL does not know where they are."""
    named = given.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = given.get("sslmode") or os.environ.get("PGSSLMODE")
    has_own = named or "service" in given or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    is_wanted = mode in (None, "verify-full") if named == "system" else mode == "verify-full" and not has_own
    file = ssl.get_default_verify_paths().cafile
    return {"sslrootcert": file, "sslmode": "verify-full"} if is_wanted and file else {}


class WatchedConnection(psycopg.Connection[Any]):
    """Gives up on a paused database, which TCP's timeouts miss because its kernel still answers.

    A statement may take any time, as long as the database accepts another connection meanwhile.
    """

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes `steps` when the socket is ready, and ten times a second while it is not."""
        last_heard = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                ready = yield awaited
                if ready:
                    last_heard = time.monotonic()
                elif time.monotonic() - last_heard > _SILENCE_SECONDS:
                    self._require_an_answer()
                    last_heard = time.monotonic()
                awaited = steps.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def _require_an_answer(self) -> None:
        try:
            psycopg.connect(self.info.dsn, password=self.info.password).close()
        except ConnectionTimeout:
            self.close()
            raise ConnectionTimeout("the database has stopped answering") from None
        except psycopg.OperationalError:
            pass  # A refusal, such as for too many connections, is an answer too.
