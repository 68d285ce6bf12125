"""Runs the table's operations on a server."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from ppl.access.profiles import AgentProfile, Capability, hinted_profile
from ppl.api import file
from ppl.api.operation import Operation
from ppl.api.session import PROFILE_HEADER, TERMINAL_HEADER
from ppl.api.table import TABLE
from ppl.client import embedded, transfer
from ppl.client.login import Login, current_login, locked, stored_login
from ppl.client.transfer import Meter, unmetered
from ppl.client.transport import NDJSON, Answer, Server, Unanswered, Undelivered, proxy_for, refuse_plain_http
from ppl.errors import PplError
from ppl.home import Home
from ppl.launcher import terminal
from ppl.progress import Progress, silent
from ppl.server_record import own_urls

if TYPE_CHECKING:
    from ppl.archive.rules import Rules

T = TypeVar("T")
_ATTEMPTS = 4


class _Post(NamedTuple):
    route: str
    headers: dict[str, str]
    # Called anew for each attempt.
    body: Callable[[], Iterable[bytes]]


class Client:
    """With no arguments it uses the CLI's login: `PPL_SERVER` and `PPL_TOKEN`, or else the stored one.

    `profile` narrows every call to an agent profile, like `--agent`. `lease` puts every call in that lease,
    and is PPL_LEASE by default. Failures raise `PplError`.
    """

    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        profile: AgentProfile | None = None,
        lease: str | None = None,
        allow_http: bool = False,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        self.home = Home(Path(home).absolute()) if home else Home.from_environment()
        self.profile = profile
        self.lease = os.environ.get("PPL_LEASE", "") if lease is None else lease
        # Whether a call may start this home's own server.
        self.starts_server = True
        self.uses_stored_login = server is None and token is None and "PPL_TOKEN" not in os.environ
        if server is None and token is None:
            self.login = current_login(self.home)
        else:
            token = token or ""
            self.login = Login(server=(server or "").rstrip("/"), token=token, profile=hinted_profile(token))
        # A stored login's address was accepted when it was made.
        is_accepted = self.uses_stored_login and bool(self.login.token)
        self._allow_http = allow_http or is_accepted or os.environ.get("PPL_ALLOW_HTTP") == "1"

    @property
    def is_embedded(self) -> bool:
        """Whether the server is this home's own, which starts when it is needed."""
        return not self.login.server or self.login.server in own_urls(self.home)

    def call(self, operation: str, /, *, progress: Progress = silent, **request: Any) -> Any:
        """Run `operation`, such as "component list". Gives its answer, or for a mutation the `data`."""
        found = _served(operation)
        body = self.send(found, request, progress)
        return body["data"] if found.kind == "mutation" else body

    def send(
        self, operation: Operation[Any, Any], request: Mapping[str, Any], progress: Progress = silent
    ) -> Any:
        """The whole body of the answer, as the server gave it."""
        headers = {"Accept": NDJSON} if operation.long else {}
        post = _json_post(operation.route, self._in_lease(request), headers)
        return self._exchange(
            operation, post, lambda answer: answer.result(progress), repeatable=operation.is_read(request)
        )

    def upload(
        self,
        operation: str,
        path: str | os.PathLike[str],
        *,
        meter: Meter = unmetered,
        rules: "Rules | None" = None,
    ) -> str:
        """Send a file, or pack and send a folder. Gives the id that one request of `operation` may name."""
        found = _served(operation)
        if found.upload is None:
            raise PplError("usage", f"{operation} takes no upload.")
        self._require_login(found)
        # A stored folder is data and goes whole. Any other is source, and its ignore files count.
        is_source = found is not file.UPLOAD
        with transfer.opened(Path(path), found.upload, ignore=is_source, rules=rules) as (stream, size):
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
            post = _Post(f"{found.route}/upload", headers, lambda: transfer.chunks(stream, size, meter))
            return str(self._exchange(found, post, Answer.value, repeatable=True)["upload"])

    def download(
        self,
        operation: str,
        destination: str | os.PathLike[str] | None = None,
        /,
        *,
        replace: bool = False,
        meter: Meter = unmetered,
        **request: Any,
    ) -> dict[str, Any]:
        """Save the content of `operation`, by default under its own name. Gives its record with `path`."""
        record = self.call(operation, **request)
        path = destination_of(record, destination)
        transfer.check_vacant(path, is_folder=record.get("is_folder", False), replace=replace)
        self.fetch(_served(operation), request, record, path, meter)
        return {**record, "path": str(path)}

    def fetch(
        self,
        operation: Operation[Any, Any],
        request: Mapping[str, Any],
        record: Mapping[str, Any],
        path: Path,
        meter: Meter = unmetered,
    ) -> None:
        """Save at `path` the content that `record`, the answer to `request`, describes."""

        def metered(chunks: Iterable[bytes]) -> Iterator[bytes]:
            done = 0
            for chunk in chunks:
                meter(done := done + len(chunk), record.get("bytes"))
                yield chunk

        self._exchange(
            operation,
            _json_post(f"{operation.route}/content", self._in_lease(request), {}),
            lambda answer: transfer.save(
                metered(answer.chunks),
                path,
                digest=record.get("digest", ""),
                is_folder=record.get("is_folder", False),
                # What only an administrator may fetch holds secrets.
                mode=0o600 if operation.capability is Capability.ADMINISTER else 0o666,
            ),
            repeatable=True,
        )

    def _exchange(
        self, operation: Operation[Any, Any], post: _Post, read: Callable[[Answer], T], *, repeatable: bool
    ) -> T:
        self._require_login(operation)
        attempt = 0
        while True:
            server = self._server(is_retry=attempt > 0)
            attempt += 1
            try:
                with server.post(post.route, self._headers() | post.headers, post.body()) as answer:
                    return read(answer)
            except PplError as error:
                # An idle embedded server may close just as a request arrives.
                is_safe = isinstance(error, Undelivered) or (repeatable and isinstance(error, Unanswered))
                again = (is_safe and self.is_embedded) or (error.code == "not_logged_in" and self._renewed())
                if not again or attempt == _ATTEMPTS:
                    raise

    def _server(self, *, is_retry: bool) -> Server:
        if self.is_embedded:
            find = embedded.running if is_retry else embedded.recorded
            record = find(self.home) or (embedded.start(self.home) if self.starts_server else None)
            if record is None:
                raise Undelivered("unavailable", "The server is not running.", suggestion="ppl server start")
            return Server(record.url, record.tls_cert)
        if not self._allow_http:
            refuse_plain_http(self.login.server)
        return Server(self.login.server, proxy=proxy_for(self.login.server))

    def _renewed(self) -> bool:
        """Whether `ppl mode`, running alongside, has stored a token in place of the one just refused."""
        if not self.uses_stored_login:
            return False
        with contextlib.suppress(OSError), locked(self.home, "login"):
            earlier, latest = self.login, current_login(self.home)
            if latest.server == earlier.server and latest.token not in ("", earlier.token):
                self.login = latest
                return True
        return False

    def _require_login(self, operation: Operation[Any, Any]) -> None:
        token = self.login.token
        if not (token.isascii() and token.isprintable()):
            raise PplError("not_logged_in", "The token holds characters that no token has.")
        if not token and operation.capability is not Capability.PUBLIC:
            raise PplError(
                "not_logged_in",
                self._why_no_token(),
                detail="A person logs in, then hands over to an agent with ppl mode or ppl agent run.",
                suggestion="ppl login" + (f" --server {self.login.server}" if not self.is_embedded else ""),
            )

    def _why_no_token(self) -> str:
        if os.environ.get("PPL_TOKEN") == "":
            return "PPL_TOKEN is set, but empty."
        if self.uses_stored_login and os.path.exists(self.home.login) and not stored_login(self.home).token:
            return f"The stored login, {self.home.login}, is damaged or cannot be read."
        return "You are not logged in."

    def _in_lease(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**request, "lease": self.lease} if self.lease and request.get("lease") is None else request

    def _headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.login.token}"} if self.login.token else {}
        headers[TERMINAL_HEADER] = terminal()
        return headers | ({PROFILE_HEADER: self.profile} if self.profile else {})


def destination_of(record: Mapping[str, Any], destination: str | os.PathLike[str] | None) -> Path:
    """A file lands inside a folder that exists. The server's name for it never leads anywhere else."""
    name = Path(record.get("name", "")).name.removeprefix("..") or "download"
    path = Path(destination or name).absolute()
    return path / name if destination and path.is_dir() and record.get("is_folder") is False else path


def _served(name: str) -> Operation[Any, Any]:
    for operation in TABLE.values():
        if operation.served and name in (operation.name, operation.command):
            return operation
    raise PplError("usage", f"No server runs an operation called {name!r}.", suggestion="ppl schema")


def _json_post(route: str, request: Mapping[str, Any], headers: dict[str, str]) -> _Post:
    content = msgspec.json.encode(request)
    sized = {"Content-Type": "application/json", "Content-Length": str(len(content))}
    return _Post(route, headers | sized, lambda: [content])
