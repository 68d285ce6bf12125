"""Deploys as proposals: which revision and runtime are meant, and how that differs from what runs there."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from sqlalchemy import select

from ppl.api import deployment as api
from ppl.api.component import PROMOTE
from ppl.api.proposal import Section
from ppl.api.requests import Request
from ppl.graph.diff import diff
from ppl.graph.model import Graph
from ppl.services import graph_views
from ppl.services.common import uses
from ppl.services.common.labels import with_names
from ppl.services.common.proposable import Previewer, Step, fixes_names, needs_first, previews
from ppl.services.components import proposed as releases
from ppl.services.components import versions
from ppl.services.context import Context
from ppl.services.deployments import deploying, endpoints
from ppl.store.assets import Content
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Runtime

_SIGNS = {"add": "+", "remove": "-", "change": " "}


@fixes_names(api.RESTART, api.UNDEPLOY, api.FORWARD)
def _fix_place(ctx: Context, request: endpoints.Placed) -> Request:
    return _placed(request, *endpoints.place(ctx, request))


@fixes_names(api.ROLLBACK)
def _fix_rollback(ctx: Context, request: api.Rollback) -> Request:
    backend, runtime = endpoints.place(ctx, request)
    return _placed(
        request, backend, runtime, to=deploying.rollback_target(ctx, backend, runtime, request.to).id
    )


@fixes_names(api.DEPLOY, api.REDEPLOY)
def _fix_deploy(ctx: Context, request: api.Deploy) -> Request:
    backend, runtime = endpoints.place(ctx, request, may_guess=not request.source)
    if request.source:
        return _placed(request, backend, runtime, source=deploying.source_of(ctx, backend, request.source).id)
    revision = backend.revision if request.revision is None else request.revision
    return _placed(request, backend, runtime, revision=revision)


@needs_first(api.DEPLOY, api.REDEPLOY)
def _promotions(ctx: Context, request: api.Deploy) -> list[Step]:
    """A protected runtime runs only releases."""
    launch = deploying.launch_of(ctx, *endpoints.place(ctx, request), request)
    waiting = sorted(launch.prereleases, key=lambda each: each.seq) if launch.runtime.protected else []
    return [Step(PROMOTE, releases.promotion_of(version)) for version in waiting]


@previews(api.UNDEPLOY, api.FORWARD)
def _preview_place(previewer: Previewer, request: endpoints.Placed, run: Callable[[], Any]) -> None:
    _note_place(previewer, *endpoints.place(previewer.ctx, request))
    run()


@previews(api.DEPLOY, api.REDEPLOY, api.RESTART, api.ROLLBACK)
def _preview_start(previewer: Previewer, request: endpoints.Placed, run: Callable[[], Any]) -> None:
    ctx = previewer.ctx
    backend, runtime = endpoints.place(ctx, request)
    current = endpoints.newest(ctx, backend, runtime, "running")
    _note_place(previewer, backend, runtime)
    started = run()
    coming = ctx.db.scalars(select(Deployment).filter_by(id=started.id)).one()
    if coming.status != "deploying":  # A rollback only cancelled a deploy.
        return
    previewer.needed |= {*coming.content_ids, *uses.used_by(ctx.db, coming.id)}
    previewer.preview.graph, _ = graph_views.typed_view(ctx, coming.graph, backend.name)
    changes = diff(current.graph if current else Graph(), coming.graph)
    lines = [_SIGNS[each.action] + str(each) for each in changes if each.runtime_id in ("", runtime.id)]
    against = (
        f"against revision {current.revision}, which runs there" if current else "nothing runs there now"
    )
    title = f"Graph of {coming.endpoint.name}, revision {coming.revision} ({against})"
    section = Section(title=title, kind="diff", lines=with_names(ctx, lines) or [" no change"])
    previewer.preview.changes.insert(0, section)
    for name, vertex in coming.graph.vertices.items():
        old, new = _content(ctx, current, name), _content(ctx, coming, name)
        if new and old is not new and (version := versions.by_id(ctx, vertex.version_id)):
            against = "against what runs there" if old else "new there"
            releases.compare(previewer, version.label, against, old, new)


def _placed(request: Any, backend: Backend, runtime: Runtime, **fields: Any) -> Request:
    fixed: Request = replace(request, backend=backend.id, runtime=runtime.id, team="", **fields)
    return fixed


def _note_place(previewer: Previewer, backend: Backend, runtime: Runtime) -> None:
    previewer.replaced.add(uses.place(backend.id, runtime.id))
    previewer.needed |= {backend.id, runtime.id}
    previewer.affects(backend.name)


def _content(ctx: Context, deployment: Deployment | None, vertex_name: str) -> Content | None:
    if deployment is None or (vertex := deployment.graph.vertices.get(vertex_name)) is None:
        return None
    return ctx.db.scalar(select(Content).filter_by(id=deployment.content_ids.get(vertex.version_id)))
