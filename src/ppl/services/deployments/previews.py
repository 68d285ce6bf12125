"""Deploys as proposals: which revision and runtime are meant, and how that differs from what runs there."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace
from sqlalchemy import select

from ppl.api import deployment as api
from ppl.api.component import PROMOTE
from ppl.api.proposal import Section
from ppl.api.requests import Request
from ppl.api.runs import PAUSE, RESUME
from ppl.graph.model import Vertex
from ppl.services import graphs
from ppl.services.common.facts import Built, Files, Shown, Stored
from ppl.services.common.proposable import Previewer, Step, fixes_names, needs_first, previews
from ppl.services.components import publication
from ppl.services.context import Context
from ppl.services.deployments import comparison, deploys, endpoints, volumes
from ppl.services.deployments.launch import Launch
from ppl.services.records import uses
from ppl.services.replays import storage as replays
from ppl.store.assets import File
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Runtime

_SIGNS = {"add": "+", "remove": "-", "change": " "}


@fixes_names(api.RESTART, api.UNDEPLOY, api.FORWARD, PAUSE, RESUME)
def _fix_place(ctx: Context, request: endpoints.Placed) -> Request:
    return _placed(request, *endpoints.place(ctx, request))


@fixes_names(api.ROLLBACK)
def _fix_rollback(ctx: Context, request: api.Rollback) -> Request:
    backend, runtime = endpoints.place(ctx, request)
    target = deploys.rollback_target(ctx, backend, runtime, request.to)
    return _placed(request, backend, runtime, to=target.id)


@fixes_names(api.DEPLOY, api.REDEPLOY)
def _fix_deploy(ctx: Context, request: api.Deploy) -> Request:
    backend, runtime = endpoints.place(ctx, request, may_guess=not request.source)
    if request.source:
        return _placed(request, backend, runtime, source=deploys.source_of(ctx, backend, request.source).id)
    revision = backend.revision if request.revision is None else request.revision
    return _placed(request, backend, runtime, revision=revision)


@needs_first(api.DEPLOY, api.REDEPLOY)
def _promotions(ctx: Context, request: api.Deploy) -> list[Step]:
    """A protected runtime runs only releases."""
    launch = deploys.launch_of(ctx, *endpoints.place(ctx, request), request)
    waiting = sorted(launch.prereleases, key=lambda each: each.seq) if launch.runtime.protected else []
    return [Step(PROMOTE, publication.promotion_of(version)) for version in waiting]


@previews(api.UNDEPLOY, api.FORWARD, PAUSE, RESUME)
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
    old = Launch.like(ctx, current, runtime) if current else None
    new = Launch.like(ctx, coming, runtime)
    previewer.needed |= {*coming.content_ids, *new.used_ids}
    previewer.facts.graph, _ = graphs.typed_view(ctx, new.graph, backend.name, new.signatures)
    previewer.facts.parts[:0] = map(Shown, _graph_sections(old, new))
    if domains := endpoints.domains_reaching(ctx, coming.endpoint):
        lines = [f"{each.name}, with {'a' if each.require_key else 'no'} key" for each in domains]
        previewer.add("Domains at which it is served", lines)
    previewer.gain(*comparison.gains(old, new))
    previewer.gain(*volumes.gains(ctx, old, new))
    if current and ctx.work.rehearsing:
        candidate = replays.ProposedPlan(plan=new.plan(coming.id), setup_timeout=coming.setup_timeout)
        previewer.replay = replays.prepare(ctx.workspace.vault, coming.endpoint, candidate)
    for name, vertex in new.graph.vertices.items():
        if not vertex.builtin:
            _compare_vertex(previewer, name, old, new)


def _graph_sections(old: Launch | None, new: Launch) -> Iterator[Section]:
    backend = new.backend
    against = f"against revision {old.revision}, which runs there" if old else "nothing runs there now"
    title = f"Graph of {backend.name}@{new.runtime.name}, revision {new.revision} ({against})"
    if lines := [_SIGNS[each.action] + str(each) for each in comparison.changes(old, new)]:
        yield Section(title=title, kind="diff", lines=lines)
    else:
        yield Section(title=title, kind="text", lines=["No change to the graph that runs there."])
    if old and (lines := comparison.overridden(old, new)):
        yield Section(title="Edits that change nothing on this runtime", kind="text", lines=lines)
    if backend.display_name != backend.name:
        yield Section(
            title=f"How people see {backend.name}", kind="text", lines=[f"Label: {backend.display_name}"]
        )
    if new.description:
        title = f"What callers are told that {backend.name} does"
        yield Section(title=title, kind="text", lines=new.description.splitlines())


def _compare_vertex(previewer: Previewer, name: str, old: Launch | None, new: Launch) -> None:
    vertex = new.graph.vertices[name]
    before = old.counterpart(name, vertex) if old else Vertex()
    was, now = old.contents.get(before.version_id) if old else None, new.contents[vertex.version_id]
    if was is not now:
        label = new.versions[vertex.version_id].label
        against = "against what runs there" if was else "new there"
        publication.compare(previewer, label, against, Built.of(was) if was else None, Built.of(now))
    for slot, file_id in vertex.files.items():
        if before.files.get(slot) != file_id:
            bound = old.files.get(before.files.get(slot, "")) if old else None
            was_bound, now_bound = _stored(bound) if bound else None, _stored(new.files[file_id])
            previewer.facts.parts.append(Files(title=f"{name}.{slot}", old=was_bound, new=now_bound))


def _stored(file: File) -> Stored:
    return Stored(name=file.filename, digest=file.digest, is_folder=file.is_folder)


def _placed(request: Any, backend: Backend, runtime: Runtime, **fields: Any) -> Request:
    fixed: Request = replace(request, backend=backend.id, runtime=runtime.id, team="", **fields)
    return fixed


def _note_place(previewer: Previewer, backend: Backend, runtime: Runtime) -> None:
    previewer.replaced.add(uses.place(backend.id, runtime.id))
    previewer.needed |= {backend.id, runtime.id}
    previewer.affects(backend.id)
