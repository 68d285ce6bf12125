"""Backends as records."""

from typing import Any

from msgspec import UNSET
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import backend as api
from ppl.api import deployment
from ppl.api.requests import SimilarSearch
from ppl.api.results import Page, Trashed
from ppl.graph.diff import diff
from ppl.graph.edits import Replace
from ppl.graph.model import Graph, Signatures
from ppl.graph.validate import problems_of_typed
from ppl.services import graphs
from ppl.services.backends import edits
from ppl.services.common import lookup
from ppl.services.common.deletion import move_to_trash, serves_deletes
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments import endpoints, suspects
from ppl.services.deployments.eval_runs import evals_of
from ppl.services.deployments.health import conditions, may_read_errors
from ppl.services.deployments.launch import Launch
from ppl.services.graphs import with_names
from ppl.services.records import names, uses
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.records.views import extended, first_few, first_line, lines_of, view
from ppl.store.assets import File, Version
from ppl.store.backends import Backend, LogEntry
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime

_PROBLEMS_SHOWN = 10
_EDITS_SHOWN = _CHANGES_SHOWN = 5
_LONGEST_ERROR = 1000


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.BackendRow:
    backend = add(ctx, lookup.working_team(ctx), request.name, request.display_name, request.description)
    return _row(ctx, backend)


@serves(api.LIST)
def list_backends(ctx: Context, request: SimilarSearch) -> Page[api.BackendRow]:
    live = select(Endpoint.backend_id).join(Deployment).where(Deployment.status.in_(LIVE))
    deployed = set(ctx.db.scalars(live))
    return page(ctx, request, Backend, lambda backend: _lean_row(backend, backend.id in deployed))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Backend:
    backend = lookup.find(ctx, Backend, request.backend)
    return extended(_row(ctx, backend), api.Backend, **_details(ctx, backend, request.revision))


@serves(api.VALIDATE)
def validate(ctx: Context, request: api.Validate) -> api.Valid:
    backend, runtime = lookup.find(ctx, Backend, request.backend), lookup.find(ctx, Runtime, request.runtime)
    launch = Launch(ctx, backend, runtime, backend.revision, backend.graph)
    with suspects.explaining_refusal(ctx, launch):
        typed = launch.check()
    return api.Valid(id=backend.id, revision=backend.revision, valid=True, **graphs.edge_types(typed))


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.BackendRow:
    backend = lookup.owned(ctx, Backend, request.backend)
    ctx.authorize(*uses.effects_of_renaming(ctx.db, backend, request.name, request.display_name))
    names.update(ctx.db, backend, request.name, request.display_name, request.description)
    return _row(ctx, backend)


@serves(api.FORK)
def fork(ctx: Context, request: api.Fork) -> api.BackendRow:
    # The copy stays in the team, whose prereleases, files and secrets it names.
    original = lookup.owned(ctx, Backend, request.backend)
    graph = graphs.at_revision(ctx, original, request.revision)
    copy = add(ctx, original.team_id, request.name, None, original.description)
    edits.append(ctx, copy, Replace(graph=graph), graph, f"fork {original.name}")
    return _row(ctx, copy)


@serves_deletes(api.DELETE, asks=False)
def delete(ctx: Context, request: api.Delete) -> Trashed:
    backend = lookup.owned(ctx, Backend, request.backend)
    effect = Effect(f"delete {backend.name}, which runs on a protected runtime", backend.team_id)
    ctx.authorize(*[effect] if uses.is_used_where_protected(ctx.db, backend.id) else [])
    if sealed := [each.name for each in evals_of(ctx, backend.id) if each.sealed]:
        ctx.authorize(Effect(f"delete {backend.name} with its evals ({', '.join(sealed)})", backend.team_id))
    live = endpoints.live_deployments(ctx, backend) if request.undeploy else []
    unprotected = [each for each in live if not each.endpoint.runtime.protected]
    for runtime_id in dict.fromkeys(each.endpoint.runtime_id for each in unprotected):
        ctx.step(deployment.UNDEPLOY, deployment.OnRuntime(backend=backend.id, runtime=runtime_id))()
    for each in unprotected:
        # Let the delete go ahead while it drains. The trash keeps its code and files long enough.
        uses.record(ctx.db, each.id)
    return move_to_trash(ctx, backend, ask_with=None)


def add(ctx: Context, team_id: str, name: str, display_name: str | None, description: str) -> Backend:
    backend = Backend(
        name=name, display_name=display_name, description=description, team_id=team_id, graph=Graph()
    )
    return lookup.add(ctx, backend)


def _row(ctx: Context, backend: Backend) -> api.BackendRow:
    return _lean_row(backend, bool(endpoints.live_deployments(ctx, backend)))


def _lean_row(backend: Backend, is_deployed: bool) -> api.BackendRow:
    return view(
        api.BackendRow,
        backend,
        status="deployed" if is_deployed else "draft",
        description=first_line(backend.description),
    )


def _details(ctx: Context, backend: Backend, revision: int | None) -> dict[str, Any]:
    """What `backend get` adds to a row: all that the next edit or repair needs to know."""
    graph = graphs.at_revision(ctx, backend, revision)
    revision = backend.revision if revision is None else revision
    versions = graphs.versions_in(ctx, graph.vertices.values())
    signatures = {key: graphs.signature_of(version) for key, version in versions.items()}
    view, typed = graphs.typed_view(ctx, graph, backend.name, signatures)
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
        **graphs.edge_types(typed),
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
        view(
            api.LiveDeployment,
            each,
            runtime=each.endpoint.runtime.name,
            undeployed=undeployed(each),
            health=found[each.id].health,
            cause=found[each.id].cause
            and f"{found[each.id].cause} {suspects.changes_before(ctx, each)}".strip(),
            url=endpoints.url_if_reachable(ctx, each.endpoint),
            site_url=endpoints.site_url_if_reachable(ctx, each),
        )
        for each in live
    ]


def _last_failure(ctx: Context, backend: Backend) -> api.FailedDeploy | None:
    own = select(Deployment).join(Endpoint).where(Endpoint.backend_id == backend.id)
    failed = ctx.db.scalar(own.where(deployments.is_last_failure()).order_by(Deployment.seq.desc()).limit(1))
    if failed is None:
        return None
    text = deployments.failure_text(failed, may_read=may_read_errors(ctx, failed))
    message, _, detail = text.partition("\n")
    error = lines_of(message, detail[-_LONGEST_ERROR:], suspects.changes_before(ctx, failed))
    return view(api.FailedDeploy, failed, runtime=failed.endpoint.runtime.name, error=error)
