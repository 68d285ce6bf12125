"""Reading deployments and their health."""

import time
from typing import Any

from msgspec import UNSET, convert
from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import aliased

from ppl.api import deployment as api
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.formats.cron import in_words, next_due
from ppl.runtime.reports import Failure, VertexHealth
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.deployments import canaries, endpoints
from ppl.services.deployments.health import Condition, conditions, may_read_errors
from ppl.services.records.views import extended, moment, moment_if_any, view
from ppl.services.rollouts.clusters import node_id
from ppl.services.rollouts.transitions import logs_command
from ppl.store.assets import Content
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Endpoint, Runtime


@serves(api.LIST)
def list_deployments(ctx: Context, request: api.ListDeployments) -> Page[api.ListedDeployment]:
    narrowed = [lookup.named_or_in_scope(ctx, Backend, request.backend)]
    if request.runtime:
        narrowed.append(Endpoint.runtime_id == lookup.find(ctx, Runtime, request.runtime).id)
    in_state = [Deployment.status == request.status] if request.status else []
    found = page(ctx, request, Deployment, lambda each: each, _of_endpoints(*narrowed), *in_state)
    serving = conditions(ctx, [each for each in found.items if each.is_serving])
    rows = [extended(row(each), api.ListedDeployment, health=None) for each in found.items]
    for each in rows:
        if condition := serving.get(each.id):
            each.health, each.trouble_began_at = condition.health, moment_if_any(condition.since) or UNSET
    return Page(found.count, rows)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Deployment:
    deployment = find(ctx, request.deployment)
    condition = conditions(ctx, [deployment], withhold_errors=request.withhold_errors)[deployment.id]
    may_read = may_read_errors(ctx, deployment) and not request.withhold_errors
    whole = extended(
        row(deployment),
        api.Deployment,
        created_by=deployment.created_by,
        profile=deployment.profile,
        error=failure_text(deployment, may_read=may_read),
        trouble_began_at=moment_if_any(condition.since) or UNSET,
        health=condition.health,
        cause=condition.cause,
        suggestion=condition.suggestion,
        open_calls=condition.open_calls,
        recent=convert(condition.recent, api.RecentCalls, from_attributes=True),
        vertices=_vertices(ctx, deployment, condition),
        review_url=f"{ctx.workspace.url}/review/deployments/{deployment.id}",
        canary=canaries.view(canaries.beside(ctx, deployment) or deployment),
    )
    if deployment.is_serving:
        whole.url = endpoints.url_if_reachable(ctx, deployment.endpoint)
        whole.site_url = endpoints.site_url_if_reachable(ctx, deployment)
    if deployment.status == "running" and deployment.has_trigger:
        whole.trigger = _trigger(deployment, condition)
    return whole


def _trigger(deployment: Deployment, condition: Condition) -> api.Trigger:
    schedule, source = deployment.schedule, condition.source
    trigger = api.Trigger(
        runs=in_words(schedule) if schedule else "continuously", paused=deployment.is_paused
    )
    if schedule and not deployment.is_paused:
        trigger.next_run_at = moment(next_due(schedule, time.time()))
    if source:
        trigger.values, trigger.dropped = source.values, source.dropped
    return trigger


def _vertices(ctx: Context, deployment: Deployment, condition: Condition) -> list[api.VertexHealth]:
    contents = select(Content.version_id, Content.digest).where(
        Content.id.in_(deployment.content_ids.values())
    )
    digests = dict(ctx.db.execute(contents).all())
    vertices = []
    for name, vertex in deployment.graph.vertices.items():
        report = condition.vertices.get(name) or VertexHealth(name=name, status="starting")
        error = condition.last_errors.get(name)
        vertices.append(
            view(
                api.VertexHealth,
                report,
                name=name,
                status=_vertex_status(deployment, condition, name),
                health=condition.health_of(name),
                version_id=vertex.version_id or None,
                digest=digests.get(vertex.version_id),
                node_ids=[node_id(node) for node in report.node_ids],
                memory=report.memory,
                network=report.network,
                last_error=error_view(error) if error else None,
            )
        )
    return vertices


def _vertex_status(deployment: Deployment, condition: Condition, name: str) -> str:
    if deployment.failure and deployment.status in ("running", "failed"):
        return "failed" if name == condition.vertex else "stopped"
    if report := condition.vertices.get(name):
        return report.status
    if deployment.status == "running":
        return "stopped" if condition.has_no_gateway else "starting"
    return "starting" if deployment.status == "deploying" else "stopped"


def error_view(failure: Failure) -> api.CallError:
    return api.CallError(
        time=moment(failure.time), code=failure.code, error=failure.text, trace_id=failure.call_id
    )


def find(ctx: Context, reference: str) -> Deployment:
    seen = select(Deployment).join(Endpoint).join(Backend).where(lookup.in_team(ctx, Backend))
    found = ctx.db.scalar(seen.where(Deployment.id == reference))
    if found is None and not reference.startswith(f"{Deployment.prefix}_"):
        backend_name, at, runtime_name = reference.rpartition("@")
        backend = lookup.find(ctx, Backend, backend_name if at else reference)
        runtime = endpoints.chosen_runtime(ctx, backend, runtime_name if at else "")
        found = endpoints.current(ctx, backend, runtime)
    if found is None:
        raise lookup.missing("deployment", reference)
    return found


def failure_text(deployment: Deployment, *, may_read: bool) -> str:
    """What the code itself said belongs to its logs, so it is only for those who `may_read` them."""
    if deployment.failure is None:
        return ""
    # A withdrawn canary's failure holds only counts.
    if not (may_read or deployment.was_withdrawn):
        return f"It did not start. A person can see why: {logs_command(deployment)}"
    return failure_in_full(deployment.failure)


def failure_in_full(failure: dict[str, Any]) -> str:
    error = PplError.from_envelope(failure)
    return f"{error.message}\n{error.detail}".strip()


def row(deployment: Deployment) -> api.DeploymentRow:
    return view(
        api.DeploymentRow,
        deployment,
        name=deployment.endpoint.name,
        backend_id=deployment.endpoint.backend_id,
        runtime_id=deployment.endpoint.runtime_id,
    )


def visible(ctx: Context) -> ColumnElement[bool]:
    return _of_endpoints(lookup.in_scope(ctx, Backend))


def _of_endpoints(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return Deployment.endpoint_id.in_(select(Endpoint.id).join(Backend).where(*conditions))


def is_last_failure() -> ColumnElement[bool]:
    """It did not start, and nothing has been deployed there since."""
    later = aliased(Deployment)
    is_followed = exists().where(later.endpoint_id == Deployment.endpoint_id, later.seq > Deployment.seq)
    return (Deployment.status == "failed") & ~is_followed
