"""A POST with `Prefer: respond-async` (RFC 7240) makes a job, which is read or cancelled at `jobs/ID`."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec

from ppl.errors import PplError
from ppl.runtime.gateway.adapters import adapts
from ppl.runtime.gateway.files import storable
from ppl.runtime.gateway.replies import JSON, NOT_STORED, Headers, respond
from ppl.runtime.gateway.request import Request, in_thread_if_large

if TYPE_CHECKING:
    from ppl.runtime.gateway.jobs.runner import Runner
    from ppl.runtime.job_store import Report

_RESPOND_ASYNC = re.compile(rb"(?:^|,)[ \t]*+respond-async[ \t]*+(?:$|[,;])", re.IGNORECASE)
_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*+"?')
_FROM_PROXIES = {b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto"}
LONGEST_IDEMPOTENCY_KEY = 255


def is_asked_for(request: Request) -> bool:
    return any(name == b"prefer" and prefers_async(value) for name, value in request.scope["headers"])


def prefers_async(header: bytes) -> bool:
    return bool(_RESPOND_ASYNC.search(_QUOTED.sub(b'""', header)))


async def accept(request: Request) -> None:
    runner, owner = _runner_and_owner(request)
    key = request.headers.get(b"idempotency-key", b"").strip() or None
    if key and len(key) > LONGEST_IDEMPOTENCY_KEY:
        raise PplError("usage", f"An Idempotency-Key may have up to {LONGEST_IDEMPOTENCY_KEY} characters.")
    body, is_json = await request.input()
    given = await in_thread_if_large(partial(storable, is_json=is_json), body)
    # A retry finds its job even if a redeploy has since changed the input type.
    report = await runner.accepted_before(owner, key, given) if key else None
    if report is None:
        boundary = request.call.deployment.boundary
        # A wrong input is refused now, while the caller is still listening.
        await boundary.inputs(body, boundary.takes_raw and not is_json)
        report = await runner.add(owner, key, given)
    headers = [(b"location", _location(request, report.id)), (b"preference-applied", b"respond-async")]
    await _reply(request, 202, report, headers)


@adapts("GET", "jobs/*")
async def read(request: Request) -> None:
    runner, owner = _runner_and_owner(request)
    await _reply(request, 200, await runner.report(owner, request.path.removeprefix("jobs/")))


@adapts("DELETE", "jobs/*")
async def cancel(request: Request) -> None:
    runner, owner = _runner_and_owner(request)
    await _reply(request, 200, await runner.cancel(owner, request.path.removeprefix("jobs/")))


def _runner_and_owner(request: Request) -> tuple["Runner", str]:
    holder = request.call.holder
    assert holder, "every request came in by a key"
    return request.jobs.of(holder.endpoint_id), holder.key.digest


def _location(request: Request, job_id: str) -> bytes:
    """A whole URL, which any client can follow, unless a proxy hides what the caller typed."""
    scope, host = request.scope, request.headers.get(b"host", b"")
    path = quote(f"{scope['path'].rstrip('/')}/jobs/{job_id}")
    if (public_url := request.jobs.public_url) and not request.is_at_site:
        return f"{public_url}{path}".encode()
    if host and _FROM_PROXIES.isdisjoint(request.headers):
        return b"%b://%b%b" % (scope["scheme"].encode(), host, path.encode())
    last = scope["path"].rpartition("/")[2]
    return quote(f"{last}/jobs/{job_id}".lstrip("/")).encode()


async def _reply(request: Request, status: int, report: "Report", headers: Headers = ()) -> None:
    body: dict[str, Any] = {"id": report.id, "status": report.status}
    if report.result:
        body["output" if report.status == "succeeded" else "error"] = msgspec.Raw(report.result)
    pause = [(b"retry-after", b"1")] if report.status in ("queued", "running") else []
    await respond(request.send, status, JSON, msgspec.json.encode(body), [NOT_STORED, *pause, *headers])
