"""What `backend get` adds to a row: all that the next edit or repair needs to know."""

from typing import Any

from msgspec import UNSET
from sqlalchemy import select

from ppl.api import backend as api
from ppl.graph.diff import diff
from ppl.graph.model import Graph, Signatures
from ppl.graph.validate import problems_of_typed
from ppl.services import graph_views, graphs
from ppl.services.backends import edits
from ppl.services.common import lookup, uses
from ppl.services.common.clock import moment
from ppl.services.common.labels import with_names
from ppl.services.common.runtimes import LOCAL_RUNTIME
from ppl.services.common.views import first_few
from ppl.services.context import Context
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments import endpoints, suspects
from ppl.services.deployments.health import conditions
from ppl.store.assets import File, Version
from ppl.store.backends import Backend, LogEntry
from ppl.store.deployments import Deployment, Endpoint, Runtime

_PROBLEMS_SHOWN = 10
_EDITS_SHOWN = _CHANGES_SHOWN = 5
_LONGEST_ERROR = 1000


def details(ctx: Context, backend: Backend, revision: int | None) -> dict[str, Any]:
    graph = graphs.at_revision(ctx, backend, revision)
    revision = backend.revision if revision is None else revision
    versions = graphs.versions_in(ctx, graph.vertices.values())
    signatures = {key: graphs.signature_of(version) for key, version in versions.items()}
    view, typed = graph_views.typed_view(ctx, graph, backend.name, signatures)
    bound = {file for vertex in view.vertices for file in vertex.files.values()}
    names = {file.id: file.name for file in ctx.db.scalars(select(File).where(File.id.in_(bound)))}
    for vertex in view.vertices:
        if version := versions.get(vertex.version_id or ""):
            _add_choices(ctx, vertex, version, signatures)
        vertex.file_names = {
            slot: names[file] for slot, file in vertex.files.items() if file in names
        } or UNSET
    live = endpoints.live_deployments(ctx, backend)
    places = [each.endpoint.runtime_id for each in live] or [lookup.find(ctx, Runtime, LOCAL_RUNTIME).id]
    problems = dict.fromkeys(
        problem.message
        for place in dict.fromkeys(places)
        for problem in problems_of_typed(graph, signatures, backend.name, place, typed)
    )
    log = select(LogEntry).where(LogEntry.backend_id == backend.id, LogEntry.number <= revision)
    latest = ctx.db.scalars(log.order_by(LogEntry.number.desc()).limit(_EDITS_SHOWN)).all()
    return {
        "revision": revision,
        "vertex_count": len(view.vertices),
        "description": backend.description,
        "vertices": view.vertices,
        "edges": view.edges,
        "deployments": _live(ctx, backend, live, graph),
        "used_by": uses.described_dependants(ctx.db, ctx.caller, backend.id),
        "problems": first_few(list(problems), _PROBLEMS_SHOWN),
        "empty_slots": suspects.empty_slots(ctx, graph, signatures, backend.team_id),
        "last_edit": edits.log_row(latest[0]) if latest else None,
        "earlier_edits": [f"{each.number}, by {each.user_name}: {each.summary}" for each in latest[1:]],
        "last_failure": _last_failure(ctx, backend),
        **graph_views.edge_types(typed),
    }


def _add_choices(ctx: Context, vertex: api.VertexView, version: Version, signatures: Signatures) -> None:
    declared = signatures[version.id].parameters.items()
    unset = {
        key: each.default for key, each in declared if not each.required and key not in vertex.parameters
    }
    if unset:
        vertex.defaults = unset
    component = version.component
    # Another team's prereleases are not the caller's to know of.
    if component.version_count > version.number and ctx.caller.has_role(component.team_id, "viewer"):
        vertex.newest_version = component.version_count


def _live(ctx: Context, backend: Backend, live: list[Deployment], graph: Graph) -> list[api.LiveDeployment]:
    # An earlier revision is replayed from the log, so deployments that share one share the work.
    revisions = {each.revision for each in live}
    changes = {number: diff(graphs.at_revision(ctx, backend, number), graph) for number in revisions}

    def undeployed(deployment: Deployment) -> list[str]:
        layers = ("", deployment.endpoint.runtime_id)
        there = [each.brief for each in changes[deployment.revision] if each.runtime_id in layers]
        return first_few(with_names(ctx, there), _CHANGES_SHOWN)

    found = conditions(ctx, live) if live else {}
    return [
        api.LiveDeployment(
            id=each.id,
            runtime=each.endpoint.runtime.name,
            status=each.status,
            revision=each.revision,
            undeployed=undeployed(each),
            health=found[each.id].health,
            cause=found[each.id].cause
            and f"{found[each.id].cause} {suspects.changes_before(ctx, each)}".strip(),
            url=endpoints.url_if_reachable(ctx, each.endpoint),
        )
        for each in live
    ]


def _last_failure(ctx: Context, backend: Backend) -> api.FailedDeploy | None:
    own = select(Deployment).join(Endpoint).where(Endpoint.backend_id == backend.id)
    failed = ctx.db.scalar(own.where(deployments.is_last_failure()).order_by(Deployment.seq.desc()).limit(1))
    if failed is None:
        return None
    message, _, detail = deployments.failure_text(failed).partition("\n")
    lines = [message, detail[-_LONGEST_ERROR:], suspects.changes_before(ctx, failed)]
    return api.FailedDeploy(
        id=failed.id,
        runtime=failed.endpoint.runtime.name,
        revision=failed.revision,
        error="\n".join(filter(None, lines)),
        created_at=moment(failed.created_at),
    )
