"""Backends as records."""

from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import backend as api
from ppl.api import deployment
from ppl.api.requests import SimilarSearch
from ppl.api.results import Page, Trashed
from ppl.graph.edits import Replace
from ppl.graph.model import Graph
from ppl.services import graph_views, graphs
from ppl.services.backends import edits, overview
from ppl.services.common import lookup, naming, uses
from ppl.services.common.clock import moment
from ppl.services.common.deleting import move_to_trash, serves_deletes
from ppl.services.common.paging import page
from ppl.services.common.views import extended, first_line
from ppl.services.context import Context, serves
from ppl.services.deployments import endpoints, planning, suspects
from ppl.store.backends import Backend
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.BackendRow:
    return _row(
        ctx, add(ctx, lookup.working_team(ctx), request.name, request.display_name, request.description)
    )


@serves(api.LIST)
def list_backends(ctx: Context, request: SimilarSearch) -> Page[api.BackendRow]:
    live = select(Endpoint.backend_id).join(Deployment).where(Deployment.status.in_(LIVE))
    deployed = set(ctx.db.scalars(live))
    return page(ctx, request, Backend, lambda backend: _lean_row(backend, backend.id in deployed))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Backend:
    backend = lookup.find(ctx, Backend, request.backend)
    return extended(_row(ctx, backend), api.Backend, **overview.details(ctx, backend, request.revision))


@serves(api.VALIDATE)
def validate(ctx: Context, request: api.Validate) -> api.Valid:
    backend, runtime = lookup.find(ctx, Backend, request.backend), lookup.find(ctx, Runtime, request.runtime)
    launch = planning.Launch(ctx, backend, runtime, backend.revision, backend.graph)
    with suspects.explaining_refusal(ctx, launch):
        typed = launch.check()
    return api.Valid(id=backend.id, revision=backend.revision, valid=True, **graph_views.edge_types(typed))


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.BackendRow:
    backend = lookup.owned(ctx, Backend, request.backend)
    ctx.authorize(*uses.effects_of_renaming(ctx.db, backend, request.name, request.display_name))
    naming.update(ctx.db, backend, request.name, request.display_name, request.description)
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
    live = endpoints.live_deployments(ctx, backend) if request.undeploy else []
    unprotected = [each for each in live if not each.endpoint.runtime.protected]
    for runtime_id in dict.fromkeys(each.endpoint.runtime_id for each in unprotected):
        ctx.step(deployment.UNDEPLOY, deployment.OnRuntime(backend=backend.id, runtime=runtime_id))()
    for each in unprotected:
        # It still finishes its calls, but the trash keeps all that it reads for far longer.
        uses.record(ctx.db, each.id)
    return move_to_trash(ctx, backend, ask_with=None)


def add(ctx: Context, team_id: str, name: str, display_name: str | None, description: str) -> Backend:
    backend = Backend(
        name=name, display_name=display_name, description=description, team_id=team_id, graph=Graph()
    )
    lookup.about(ctx, naming.add(ctx.db, backend))
    return backend


def _row(ctx: Context, backend: Backend) -> api.BackendRow:
    return _lean_row(backend, bool(endpoints.live_deployments(ctx, backend)))


def _lean_row(backend: Backend, is_deployed: bool) -> api.BackendRow:
    return api.BackendRow(
        id=backend.id,
        name=backend.name,
        display_name=backend.display_name,
        status="deployed" if is_deployed else "draft",
        team_id=backend.team_id,
        revision=backend.revision,
        vertex_count=backend.vertex_count,
        created_at=moment(backend.created_at),
        description=first_line(backend.description),
    )
