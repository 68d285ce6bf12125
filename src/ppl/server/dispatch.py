"""The one way in: who is asking, may they, is it sealed, then the service, and the audit entry."""

import contextlib
import errno
import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ppl import limits
from ppl.access.caller import ANONYMOUS
from ppl.access.profiles import Capability
from ppl.api.decoder import decode
from ppl.api.operation import Operation
from ppl.api.requests import Change, Request
from ppl.api.results import Uploaded
from ppl.errors import PplError
from ppl.server import disk_room, metrics
from ppl.server.authentication import authenticate
from ppl.server.idempotency import IdempotentRequest
from ppl.services import all as _all_services  # noqa: F401
from ppl.services import audit, leases
from ppl.services.context import Context
from ppl.services.work import DryRun, EvidenceNeeded, Peer, Work
from ppl.services.workspace import Workspace
from ppl.store.blobs import UPLOAD_ID
from ppl.suggestions import SealedCommand

_log = logging.getLogger(__name__)
_LONGEST_REFUSED_BODY = 16 * limits.KB
# Anyone may send these, so they must not be able to fill the server's memory. It holds the longest login.
_LONGEST_PUBLIC_BODY = 256 * limits.KB


@dataclass(frozen=True, kw_only=True)
class Incoming:
    operation: Operation[Any, Any]
    token: str = field(repr=False)
    # Narrows this one call to an agent profile.
    profile: str = ""
    peer: Peer
    # Not read until the caller is known.
    body: Iterable[bytes] = field(default=(), repr=False)
    # The body's length, where the sender stated it.
    length: int = 0
    trace_id: str = field(default_factory=lambda: secrets.token_hex(8))


class Dispatcher:
    """Every method raises only PplError."""

    def __init__(self, workspace: Workspace, machine_token: str) -> None:
        self.workspace = workspace
        self._machine_token = machine_token

    def answer(self, incoming: Incoming) -> bytes:
        """Carry out the operation, and give its JSON as an agent sees it."""
        with self.admitted(incoming) as ctx:
            body = _read(incoming)
            with _using_up_uploads(ctx, body):
                request = _decode(ctx, body)
                if not (isinstance(request, Change) and request.idempotency_key and not request.dry_run):
                    return _encode(ctx, _carry_out(ctx, request))
                return _once(ctx, request)

    def result(self, incoming: Incoming) -> Any:
        """The same, for a caller in this process, which wants the value."""
        with self.carried_out(incoming) as (_, result):
            return result

    @contextlib.contextmanager
    def carried_out(self, incoming: Incoming) -> Iterator[tuple[Context, Any]]:
        """The same, for a caller with more to do, whose failure then counts as the request's."""
        with self.admitted(incoming) as ctx:
            yield ctx, _carry_out(ctx, _decode(ctx, _read(incoming)))

    def receive(self, incoming: Incoming) -> Uploaded:
        """Take in content for a request that is to follow."""
        with self.admitted(incoming, has_request=False) as ctx:
            limit = incoming.operation.upload
            assert limit is not None
            if not (ctx.caller.is_admin or set(ctx.caller.roles.values()) - {"viewer"}):
                ctx.caller.require_role(next(iter(ctx.caller.roles), None), "developer")
            limit.check(incoming.length, "The upload")
            chunks = disk_room.within_room(ctx, incoming.body, incoming.length)
            upload = self.workspace.blobs.receive(ctx.caller.user_id, chunks, limit)
            return Uploaded(upload=upload.id, digest=upload.digest, bytes=upload.path.stat().st_size)

    @contextlib.contextmanager
    def admitted(self, incoming: Incoming, *, has_request: bool = True) -> Iterator[Context]:
        work = Work(workspace=self.workspace, trace_id=incoming.trace_id, peer=incoming.peer)
        ctx = Context(ANONYMOUS, incoming.operation, work)
        began, outcome = time.monotonic(), "ok"
        try:
            authenticate(ctx, incoming.token, incoming.profile, self._machine_token)
            disk_room.make_room_for(ctx)
            _admit(ctx, incoming if has_request else None)
            yield ctx
        except Exception as cause:
            error = as_error(cause, incoming.trace_id)
            outcome = error.code
            if ctx.caller.is_agent and isinstance(error.suggestion, SealedCommand):
                error.suggestion = error.suggestion.proposal
            _record_failure(ctx, error)
            raise error from None
        finally:
            seconds = time.monotonic() - began
            metrics.count_request(incoming.operation.name, outcome, seconds)
            facts = {
                "trace_id": incoming.trace_id,
                "operation": incoming.operation.name,
                "user": ctx.caller.user,
                "profile": ctx.caller.profile,
                "outcome": outcome,
                "address": incoming.peer.address,
                "ms": round(seconds * 1000, 1),
            }
            _log.info("request", extra={"facts": facts})


def _admit(ctx: Context, incoming: Incoming | None) -> None:
    try:
        ctx.admit()
    except PplError:
        # The refusal stands whatever the body says. A short one is read, so the audit can name its subject.
        if incoming and ctx.caller.user_id and 0 < incoming.length <= _LONGEST_REFUSED_BODY:
            with contextlib.suppress(PplError, msgspec.DecodeError, UnicodeError, RecursionError):
                audit.name_subject(ctx, msgspec.json.decode(_read(incoming), type=dict[str, Any]))
        raise


def _read(incoming: Incoming) -> bytes:
    takes_data = "data" in incoming.operation.request.__struct_fields__
    limit, body = limits.CALL_BODY if takes_data else limits.REQUEST, bytearray()
    limit.check(incoming.length, "The request")
    for chunk in incoming.body:
        body += chunk
        limit.check(len(body), "The request")
        if incoming.operation.capability is Capability.PUBLIC and len(body) > _LONGEST_PUBLIC_BODY:
            raise PplError("too_large", f"The request is past the limit of {_LONGEST_PUBLIC_BODY:,} bytes.")
    return bytes(body)


def _decode(ctx: Context, body: bytes) -> Request:
    try:
        request: Request = decode(ctx.operation, body)
    except PplError:
        ctx.check()
        raise
    ctx.work.confirmed, ctx.work.confirming = request.yes, request.confirming
    ctx.work.dry_run = DryRun() if isinstance(request, Change) and request.dry_run else None
    ctx.work.boundary.reaches_into_leases = ctx.operation.capability is Capability.ADMINISTER
    leases.join(ctx, request)
    disk_room.require_room_for_change(ctx, len(body))
    return request


def _carry_out(ctx: Context, request: Request, before_commit: Callable[[Any], None] | None = None) -> Any:
    change = ctx.prepare(request)
    if not ctx.changes:
        with ctx.reading():
            return change()
    try:
        return ctx.work.commit(change, before_commit)
    except EvidenceNeeded as needed:
        needed.gather()
    ctx.effects, ctx.work.afterwards = [], []
    return ctx.work.commit(ctx.prepare(request), before_commit)


def _once(ctx: Context, request: Change) -> bytes:
    idempotent = IdempotentRequest(ctx, request)
    with idempotent.turn():
        if (first := idempotent.first_answer()) is not None:
            return first
        ctx.work.on_failure.append(lambda error: idempotent.forget())
        answer = _encode(
            ctx, _carry_out(ctx, request, lambda result: idempotent.remember(_encode(ctx, result)))
        )
        if ctx.work.afterwards:
            with ctx.work.writing():
                idempotent.remember(answer)
        return answer


def _encode(ctx: Context, result: Any) -> bytes:
    # A mutation that changed nothing, such as `mode` with no profile, answers like a read.
    if ctx.operation.kind != "mutation" or (ctx.operation.changes_with and not ctx.changes):
        return msgspec.json.encode(result)
    fields = msgspec.structs.asdict(result).items()
    data = {name: value for name, value in fields if value is not msgspec.UNSET}
    data["warnings"] = list(dict.fromkeys(ctx.work.warnings))
    if ctx.work.dry_run:
        data = ctx.work.dry_run.answer(data)
    return msgspec.json.encode({"ok": True, "data": data})


@contextlib.contextmanager
def _using_up_uploads(ctx: Context, body: bytes) -> Iterator[None]:
    will_be_retried = False
    try:
        yield
    except PplError as error:
        will_be_retried = error.code in ("confirmation_required", "login_required")
        raise
    finally:
        if ctx.operation.upload and not will_be_retried:
            for match in UPLOAD_ID.finditer(body.decode("latin-1")):
                ctx.workspace.blobs.discard(ctx.caller.user_id, match[0])


def as_error(cause: Exception, trace_id: str) -> PplError:
    if isinstance(cause, PplError):
        error = cause
    elif isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        error = PplError(
            "unavailable",
            "The server cannot write to its home.",
            detail=cause.strerror or "",
            suggestion="ppl docs get troubleshooting/server",
        )
    else:
        _log.error("bug", exc_info=cause, extra={"facts": {"trace_id": trace_id}})
        error = PplError(
            "internal",
            "The server met a fault of its own.",
            detail=f"{type(cause).__name__}. The server's log has the traceback, under this trace_id.",
            suggestion="ppl docs get troubleshooting/server",
        )
    error.trace_id = trace_id
    return error


def _record_failure(ctx: Context, error: PplError) -> None:
    """Audit a failed change or any refusal. A stranger's is only logged, or anyone could fill the disk."""
    is_refusal = error.status_code in (401, 403)
    if not ctx.caller.user or not (is_refusal or (ctx.changes and not ctx.work.dry_run)):
        return
    # A person who is asked to confirm has not been refused.
    if error.code == "rate_limited" or (error.code == "confirmation_required" and not ctx.caller.is_agent):
        return
    # What a component said may come from a protected deployment, and agents read the audit log.
    detail = "" if error.code in ("component_error", "deploy_failed", "type_mismatch") else error.message
    try:
        with ctx.work.writing():
            audit.record_failure(ctx, error.code, detail)
            for action in ctx.work.on_failure:
                action(error)
    except PplError:
        _log.exception("a failure could not be audited", extra={"facts": {"trace_id": error.trace_id}})
