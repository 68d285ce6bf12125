"""Reaching a running graph: calls, logs and its URL."""

import time
from collections.abc import Callable

import msgspec

from ppl.api import deployment as api
from ppl.api.calls import Batch, BatchResult, CallResult, TraceRow, null
from ppl.api.fields import seconds_in
from ppl.errors import PplError
from ppl.graph.apply import vertex_named
from ppl.limits import KB
from ppl.runtime.control import CallFailed
from ppl.runtime.logs import read_log
from ppl.services import graphs
from ppl.services.common import lookup
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.deployments import canaries, endpoints, suspects, web_apps
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments.key import active_keys
from ppl.services.deployments.log_folding import folded
from ppl.services.records.views import extended, lines_of, moment
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment
from ppl.suggestions import WithFlag

_AGENT_LOG_BYTES = 32 * KB
# How far back repeats are counted.
_FOLDED_LINES = 5000


@serves_slowly(api.CALL)
def call(ctx: Context, request: api.Call) -> Callable[[], CallResult]:
    with ctx.reading():
        backend, runtime = endpoints.place(ctx, request, may_guess=True)
        ctx.authorize(*endpoints.effects_of_reaching(backend, runtime, "call"))
        running = endpoints.running(ctx, backend, runtime)
        canary = canaries.beside(ctx, running)
    is_http = bool(request.path or request.method or request.header)
    if is_http and not running.is_web_app:
        message = f"{backend.name} is no web app, so it takes no --path, --method or --header."
        raise PplError("usage", message, suggestion="ppl docs get concepts/web-apps")
    ctx.workspace.rollouts.require_up(running.id)
    if request.batch:
        result = _call_each(ctx, running, request.batch)
        if canary:
            ctx.warn(f"The canary {canary.id} may have answered some of the inputs.")
        return lambda: result
    body = ctx.upload(request.upload).path.read_bytes() if request.upload else bytes(request.data)
    if is_http:
        body = web_apps.request_value(request, body)
    is_file = bool(request.upload) and not is_http
    if ctx.work.dry_run:
        return lambda: CallResult(output=null(), output_type="")

    def canary_notes(answered_by: str) -> list[str]:
        return [f"The canary {canary.id} answered."] if canary and canary.id == answered_by else []

    try:
        answer = ctx.workspace.gateway.call(
            running.id,
            body,
            is_file,
            request.trace,
            ctx.work.trace_id,
            request.filename if is_file else "",
            running.endpoint_id,
        )
    except CallFailed as error:
        if error.code == "component_error":
            # The traceback is in the detail already, so what is missing is the source.
            error.suggestion = f"ppl backend pull {backend.id}"
            _add_suspects(ctx, error.deployment_id, error)
        elif error.code == "type_mismatch" and running.is_web_app:
            error.message = f"{backend.name} is a web app, so a call names a path."
            error.suggestion = WithFlag("--path", "/")
        elif error.code == "type_mismatch" and body == b"null":
            error.suggestion = WithFlag("--data", "JSON")
        error.detail = lines_of(error.detail, *canary_notes(error.deployment_id))
        raise
    ctx.warn(*canary_notes(answer.deployment_id))
    if is_http and (status := web_apps.status_in(answer.output)) >= 500:
        lines = f"ppl backend logs {backend.id} --runtime {runtime.id} --trace-id {ctx.work.trace_id}"
        ctx.warn(f"The app answered with the status {status}. Its log may say why: {lines}")
    result = CallResult(
        output=answer.output, output_type=answer.output_type, filename=answer.filename or msgspec.UNSET
    )
    if request.trace:
        components = _components(ctx, answer.deployment_id)
        result.trace = [extended(row, TraceRow, component=components[row.vertex]) for row in answer.trace]
    return lambda: result


def _call_each(ctx: Context, running: Deployment, batch: Batch) -> CallResult:
    """Every batch passes the seals, but a run gets only one audit entry in each hour."""
    endpoint = running.endpoint
    vouched = f"{ctx.caller.token_id} {ctx.caller.profile} {endpoint.id} {time.time() // 3600}"
    receipt = ctx.workspace.vault.fingerprint(vouched.encode())
    ctx.is_audited = batch.receipt != receipt
    rows = [] if ctx.work.dry_run else [row.encode() for row in batch.rows]
    answer = ctx.workspace.gateway.call_each(running.id, rows, endpoint.id)
    answered = BatchResult(
        lines=[line.decode() for line in answer.lines],
        # A dry run leaves no audit entry, so it earns no receipt.
        receipt="" if ctx.work.dry_run else receipt,
        input_type=answer.input_type,
        validates=answer.validates,
        backend_id=endpoint.backend_id,
        runtime_id=endpoint.runtime_id,
    )
    return CallResult(output=null(), output_type=answer.output_type, batch=answered)


def _components(ctx: Context, deployment_id: str) -> dict[str, str]:
    """What each vertex runs."""
    with ctx.reading():
        vertices = deployments.find(ctx, deployment_id).graph.vertices
        labels = {key: version.label for key, version in graphs.versions_in(ctx, vertices.values()).items()}
    return {name: labels.get(vertex.version_id, vertex.runs) for name, vertex in vertices.items()}


def _add_suspects(ctx: Context, deployment_id: str, error: PplError) -> None:
    """These lines go first, so that the detail still ends with the exception."""
    named = [
        f"{vertex} runs {component}."
        for vertex, component in _components(ctx, deployment_id).items()
        if error.message.startswith(f"Vertex {vertex} ") or f"\n  {vertex}: " in error.detail
    ]
    with ctx.reading():
        changes = suspects.changes_before(ctx, deployments.find(ctx, deployment_id))
    error.detail = lines_of(" ".join(named), changes, error.detail)


@serves(api.FORWARD)
def forward(ctx: Context, request: api.Forward) -> api.Forwarded:
    backend, runtime = endpoints.place(ctx, request)
    endpoint = endpoints.find(ctx, backend, runtime)
    applications = endpoints.applications_reaching(ctx, endpoint) if endpoint and request.rotate else []
    # An application's URL also reaches the backend. It can have no grace period, so a rotation with --grace
    # leaves it unchanged.
    closing = applications if runtime.closed_to_agents and not request.grace else []
    keys = active_keys(ctx, endpoint) if endpoint and request.rotate else []
    # An agent knows the URL of a key that it made before the runtime was closed to it.
    ending = [key for key in keys if key.made_by_agent and runtime.closed_to_agents]
    if request.rotate:
        detail = f"The present URL stops working {f'in {request.grace}' if request.grace else 'at once'}."
        detail += "".join(f"\nSo does that of the application {each.name}." for each in closing)
        detail += "".join(f"\nSo does that of the key {key.name}, which an agent made." for key in ending)
        ctx.authorize(
            *endpoints.effects_of_changing(backend, runtime, f"replace the URL of {backend.name}", detail)
        )
    else:
        ctx.authorize(*endpoints.effects_of_reaching(backend, runtime, "get the URL of"))
    if request.grace and not request.rotate:
        raise PplError("usage", "--grace goes with --rotate.", fields={"grace": "needs --rotate"})
    if endpoint is None:
        raise endpoints.not_deployed(backend, runtime)
    if request.rotate:
        # A rotation also bounds the grace of earlier ones, so one with none shuts every old key out.
        now = time.time()
        until = now + (seconds_in(request.grace) if request.grace else 0)
        ends = {key: min(end, until) for key, end in (endpoint.old_keys | {endpoint.key: until}).items()}
        endpoint.old_keys = {key: end for key, end in ends.items() if end > now}
        endpoint.key = endpoints.new_key()
        for each in applications:
            if closing:
                each.key = endpoints.new_key()
                ctx.warn(f"The application {each.name} has a new URL too: ppl application get {each.id}")
            elif not each.trashed_at:
                rotate = f"ppl application update {each.id} --rotate"
                ctx.warn(f"The application {each.name} still reaches it, by a URL of its own: {rotate}")
        for key in ending:
            key.expires_at, key.is_revoked = min(key.expires_at or until, until), not request.grace
            ctx.warn(f"The key {key.name}, which an agent made, ends with the old URL: ppl key get {key.id}")
        if len(keys) > len(ending):
            listed = f"ppl key list {backend.id} --runtime {runtime.id}"
            ctx.warn(f"Callers with keys of their own still reach it: {listed}")
        ctx.then(ctx.workspace.rollouts.publish_routes)
    url = "" if request.rotate and ctx.work.dry_run else ctx.workspace.gateway.url(endpoint.key)
    current = endpoints.current(ctx, backend, runtime)
    site_url = endpoints.site_url_if_reachable(ctx, current) if current and url else msgspec.UNSET
    return api.Forwarded(url=url, site_url=site_url, warnings=ctx.work.warnings or msgspec.UNSET)


@serves(api.LOGS)
def logs(ctx: Context, request: api.Logs) -> list[api.LogLine]:
    backend = lookup.subject(ctx, Backend, request.backend)
    deployment = deployments.find(ctx, request.deployment) if request.deployment else None
    if deployment:
        backend, runtime = deployment.endpoint.backend, deployment.endpoint.runtime
    else:
        runtime = endpoints.chosen_runtime(ctx, backend, request.runtime)
    ctx.authorize(*endpoints.effects_of_reaching(backend, runtime, "read the logs of"))
    if (deployment := deployment or endpoints.current(ctx, backend, runtime)) is None:
        raise endpoints.not_deployed(backend, runtime)
    if request.vertex:
        vertex_named(deployment.graph, request.vertex, backend.name)
    folds = request.after is None and not request.unfolded
    tail = request.tail if request.after is None else None
    found = read_log(
        ctx.workspace.home,
        deployment.id,
        request.vertex or None,
        max(tail, _FOLDED_LINES) if folds and tail else tail,
        request.after or 0,
        request.trace_id.strip().lower(),
    )
    counted = list(folded(found))[-request.tail :] if folds else [(line, 1) for line in found]
    lines = [
        api.LogLine(
            number=line.seq,
            time=moment(line.time),
            vertex=line.vertex,
            text=line.text,
            trace_id=line.call_id or msgspec.UNSET,
            repeats=count if count > 1 else msgspec.UNSET,
        )
        for line, count in counted
    ]
    return _tail_within(lines, _AGENT_LOG_BYTES) if ctx.caller.is_agent else lines


def _tail_within(lines: list[api.LogLine], room: int) -> list[api.LogLine]:
    room -= len("[]\n")
    for kept, line in enumerate(reversed(lines)):
        room -= len(msgspec.json.encode(line)) + len(",")
        if room < 0:
            # JSON can take six bytes for a character.
            return lines[len(lines) - kept :] or [msgspec.structs.replace(line, text=line.text[-4 * KB :])]
    return lines
