"""What a worker's proxy lets through, and how it swaps stand-ins for secrets."""

import base64
import contextlib
import os
import re
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path

import httpx2

from ppl import hosts
from ppl.limits import KB, MB
from ppl.outbound.masking import Mask
from ppl.outbound.origins import Origin, RequestPattern
from ppl.outbound.proxy import Refusal, Send
from ppl.runtime.plan import HeldSecret, WorkerPlan
from ppl.runtime.request_log import RequestLog
from ppl.sandbox.variables import CERTIFICATE_VARIABLES

_COMPLAINTS_PER_SECOND = 100
_LARGEST_REPLAYED_BODY = 16 * MB
# A replay holds each body whole, to note it. So the requests with a larger body than this take turns.
_SMALL_BODY, _LARGE_BODIES_AT_ONCE = 256 * KB, 4
# The only headers that leave an isolated replay. Any other could hold a credential of the candidate's own.
_HARMLESS = re.compile(
    r"(host|accept|content-type|content-length|transfer-encoding|content-encoding|user-agent): .*"
    r"|[\w-]+-version: [\d.v-]{1,12}|[\w-]+-beta: [a-z\d ,=.-]*"
)


class WorkerRules:
    def __init__(
        self,
        plan: WorkerPlan,
        stand_ins: dict[str, str],
        request_log: RequestLog | None,
        log: Callable[[str], object],
    ) -> None:
        """`log` is called from the proxy's threads."""
        self._plan, self._request_log, self._log = plan, request_log, log
        self._is_isolated = bool(plan.replay and plan.replay.is_isolated)
        # Each origin's secrets, by their stand-ins.
        self._secrets: dict[Origin, dict[str, HeldSecret]] = {}
        for key, secret in plan.secrets.items():
            for host in secret.hosts if secret.replay or not self._is_isolated else ():
                self._secrets.setdefault(Origin.parse(host), {})[stand_ins[key]] = secret
        self._mask = Mask(secret.value for secret in plan.secrets.values())
        self._second = self._complaints = 0
        self._tls: ssl.SSLContext | None = None
        self._large_bodies = threading.Semaphore(_LARGE_BODIES_AT_ONCE)

    def admit(self, origin: Origin) -> None:
        is_listed = hosts.allows(self._plan.network, origin.host, origin.port)
        if not (origin in self._secrets if self._is_isolated else is_listed):
            raise self._refusal(str(origin), hosts.refusal(origin.host, origin.port))

    def reads(self, origin: Origin) -> bool:
        if self._request_log and origin not in self._secrets:
            self._request_log.write("sent", str(origin))
        return origin in self._secrets

    def tls(self, origin: Origin) -> ssl.SSLContext:
        if not self._tls:
            self._tls = ssl.create_default_context(cadata=trusted_roots().decode("ascii", "ignore") or None)
            self._tls.load_default_certs()
        return self._tls

    def exchange(self, origin: Origin, request: httpx2.Request, send: Send) -> httpx2.Response:
        headers = request.headers
        headers.encoding = "latin-1"
        if not self._request_log:
            return self._send_with_secrets(origin, request, send)
        is_small = "Transfer-Encoding" not in headers and int(headers.get("Content-Length", 0)) <= _SMALL_BODY
        with contextlib.nullcontext() if is_small else self._large_bodies:
            try:
                self._check_replayed(origin, request, self._request_log)
                return self._send_with_secrets(origin, request, send)
            finally:
                request.stream = httpx2.ByteStream(b"")  # The request is kept until its reply has been read.

    def _send_with_secrets(self, origin: Origin, request: httpx2.Request, send: Send) -> httpx2.Response:
        if not (held := self._secrets.get(origin)):
            return send(request)
        for stand_in, secret in held.items():
            if stand_in in (value := _plain(request.headers.get(secret.header, ""))):
                value = value.replace(stand_in, secret.value, 1)
                request.headers[secret.header] = _encoded(value, request.headers[secret.header])
        # A secret could not be masked in a compressed reply, or in one that is fetched in ranges.
        request.headers["Accept-Encoding"] = "identity"
        for name in ("Range", "Request-Range"):
            request.headers.pop(name, None)
        response = send(request)
        if self._request_log and (response.status_code == 429 or response.is_server_error):
            self._request_log.write("failed", str(origin))
        return self._mask.response(response)

    def failure(self, origin: Origin, error: Exception) -> str:
        if self._request_log:
            self._request_log.write("failed", str(origin))
        # Such an error quotes the header or the bytes that were not valid, escaped and cut anywhere.
        cause = "the request or its reply is not valid HTTP, or was cut short"
        cause = cause if isinstance(error, httpx2.ProtocolError | ValueError) else str(error) or repr(error)
        return self._complain(f"[ppl] Could not reach {origin.netloc}: {cause}")

    def _check_replayed(self, origin: Origin, request: httpx2.Request, log: RequestLog) -> None:
        """Notes the request. In isolation a person must have allowed it, and it loses most headers."""
        name, body = f"{request.method} {origin}{request.url.raw_path.decode()}", bytearray()
        assert isinstance(request.stream, httpx2.SyncByteStream)
        for piece in request.stream:
            body += piece
            if len(body) > _LARGEST_REPLAYED_BODY:
                raise self._refusal(name, f"{hosts.REFUSED}{name}: it is too large for a replay.")
        request.stream = httpx2.ByteStream(content := bytes(body))
        if self._is_isolated:
            held = self._secrets[origin].items()
            header = next((secret.header for key, secret in held if _may_replay(request, key, secret)), "")
            if not header:
                raise self._refusal(name, f"{hosts.REFUSED}{name}: a replay may not make it.", content)
            if not log.spend():
                log.write("over_budget", name, content)
                raise Refusal(f"{hosts.REFUSED}{name}: the replay has used up its budget.")
            for key, value in list(request.headers.items()):
                if key != header.lower() and not _HARMLESS.fullmatch(f"{key}: {value}"):
                    del request.headers[key]
        log.write("sent", name, content)

    def _refusal(self, request: str, text: str, body: bytes = b"") -> Refusal:
        if self._request_log:
            self._request_log.write("refused", request, body)
        return Refusal(self._complain(text))

    def _complain(self, text: str) -> str:
        """Logs it at a bounded rate, since a client may retry without end."""
        if (now := int(time.monotonic())) != self._second:
            self._second, self._complaints = now, 0
        self._complaints += 1
        if self._complaints <= _COMPLAINTS_PER_SECOND:
            self._log(text)
        return text


def _may_replay(request: httpx2.Request, stand_in: str, secret: HeldSecret) -> bool:
    """The secret's header must hold the stand-in and at most a scheme, so that it names no other account."""
    target = request.url.raw_path.decode()
    is_alone = re.fullmatch(
        f"([A-Za-z-]{{1,16}} )?:?{stand_in}:?", _plain(request.headers.get(secret.header, ""))
    )
    return bool(is_alone) and any(
        RequestPattern.parse(x).matches(request.method, target) for x in secret.replay
    )


def _plain(header: str) -> str:
    """With a Basic login decoded."""
    with contextlib.suppress(ValueError):
        if header.startswith("Basic "):
            return "Basic " + base64.b64decode(header[6:], validate=True).decode("latin-1")
    return header


def _encoded(plain: str, original: str) -> str:
    if _plain(original) == original:
        return plain
    return "Basic " + base64.b64encode(plain[6:].encode("latin-1")).decode()


def trusted_roots() -> bytes:
    """The authorities that this machine trusts, and those that its operator has named."""
    system = ssl.get_default_verify_paths()
    named = (os.environ.get(name) for name in CERTIFICATE_VARIABLES)
    files = [Path(path) for path in dict.fromkeys([system.cafile, *named]) if path]
    if system.capath and not system.cafile:
        files += Path(system.capath).glob("*.[0-9]")
    return b"\n".join(file.read_bytes() for file in files if file.is_file())
