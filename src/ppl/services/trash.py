"""Moving records of several kinds to the trash, looking into it, and taking things back out."""

from sqlalchemy import select

from ppl.access.profiles import Capability
from ppl.access.seals import Effect
from ppl.api import trash as api
from ppl.api.deletion import DELETE, AllDeleted, Delete
from ppl.api.requests import Change, Listing
from ppl.api.results import Page
from ppl.api.table import TABLE
from ppl.errors import PplError
from ppl.services import application, cleanup, collection, domain, graphs
from ppl.services.common import lookup
from ppl.services.common.deletion import KEPT_SECONDS, Deletion, record_of
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.records import uses
from ppl.services.records.names import namesake
from ppl.services.records.views import counted, moment, view
from ppl.store.applications import Application
from ppl.store.assets import Component, File
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Endpoint
from ppl.store.domains import Domain
from ppl.store.evals import Eval
from ppl.store.leases import Leasable, Lease
from ppl.store.oversight import TrashEntry
from ppl.store.people import Owned
from ppl.store.volumes import Volume

_MAY_DELETE = {
    "application": Capability.CHANGE_APPLICATION,
    "backend": Capability.DELETE_BACKEND,
    "component": Capability.DELETE_COMPONENT,
    "domain": Capability.ADMINISTER,
    "file": Capability.DELETE_FILE,
    "volume": Capability.DELETE_BACKEND,
}
# A kind uses only kinds that come after it.
_KINDS = (Application, Backend, Component, File)


@serves(api.LIST)
def list_trash(ctx: Context, request: Listing) -> Page[api.TrashRow]:
    return page(ctx, request, TrashEntry, _row)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.TrashRow:
    return _row(lookup.find(ctx, TrashEntry, request.item))


@serves(api.RESTORE)
def restore(ctx: Context, request: api.Restore) -> api.Restored:
    entry = lookup.subject(ctx, TrashEntry, request.item)
    record = record_of(ctx.db, entry)
    ctx.capability = _MAY_DELETE[entry.kind]
    ctx.authorize(*_effects_of_restoring(ctx, record))
    ctx.caller.require_role(record.team_id, "developer")
    if isinstance(record, Domain):
        domain.serve(ctx, record)
    _leave_ended_lease(ctx, record)
    _require_free_name(ctx, record)
    record.trashed_at = None
    ctx.db.delete(entry)
    if isinstance(record, Backend):
        graphs.save(ctx, record, record.graph)
        _say_where_it_ran(ctx, record)
    if isinstance(record, Application) and record.release:
        application.serve(ctx, record, application.current_release(ctx, record))
    return api.Restored(id=record.id, name=record.name, kind=record.noun)


@serves(api.EMPTY)
def empty(ctx: Context, request: Change) -> api.Emptied:
    team_id = lookup.working_team(ctx)
    entries = ctx.db.scalars(select(TrashEntry).filter_by(team_id=team_id)).all()
    names = ", ".join(f"{entry.kind} {entry.name}" for entry in entries[:50])
    ctx.authorize(Effect(f"delete for good what is in the trash ({len(entries)})", team_id, detail=names))
    purged = collection.purge_all(ctx.db, entries)
    ctx.then(lambda: collection.collect(ctx.workspace, purged))
    return api.Emptied(deleted=len(entries))


def _leave_ended_lease(ctx: Context, record: Owned) -> None:
    """What a rollback put in the trash comes back wherever the request is: in its lease, or in none."""
    if not isinstance(record, Leasable) or not record.lease_id:
        return
    if not ctx.db.scalar(select(Lease.id).filter_by(id=record.lease_id, status="active")):
        for exam in ctx.db.scalars(select(Eval).filter_by(backend_id=record.id)).all():
            exam.lease_id = ctx.lease_id
        record.lease_id = ctx.lease_id


def _require_free_name(ctx: Context, trashed: Owned) -> None:
    if not (other := namesake(ctx.db, trashed, ctx.lease_id)):
        return
    if isinstance(trashed, Volume):
        raise PplError(
            "conflict",
            f"Another volume has become {trashed.label}.",
            detail="Undeploy what uses it and move it to the trash. Copy it first to keep both.",
            suggestion=f"ppl volume get {other.id}",
        )
    raise PplError(
        "conflict",
        f"Another {trashed.noun} has taken the name {trashed.name}.",
        suggestion=f"ppl {trashed.noun} update {other.id} --name NEW_NAME",
    )


def _say_where_it_ran(ctx: Context, backend: Backend) -> None:
    ran = select(Deployment).join(Endpoint).where(Endpoint.backend_id == backend.id, Deployment.has_run)
    if last := ctx.db.scalar(ran.order_by(Deployment.seq.desc()).limit(1)):
        ctx.warn(
            f"It is not deployed. Revision {last.revision} last ran on {last.endpoint.runtime.name}, "
            "and a deploy there gets the same URL."
        )


def _effects_of_restoring(ctx: Context, record: Owned) -> list[Effect]:
    if isinstance(record, Component) and record.release_count:
        return [Effect(f"bring back the released component {record.name}", record.team_id)]
    if isinstance(record, Volume) and record.is_sealed:
        return [Effect(f"bring back the volume {record.label}", record.team_id)]
    if isinstance(record, Application):
        return application.effects_of(ctx, record, f"bring back the application {record.name}")
    if isinstance(record, Domain):
        return [domain.effect_of_opening(ctx, record)]
    return []


def _row(entry: TrashEntry) -> api.TrashRow:
    return view(
        api.TrashRow,
        entry,
        status="trashed",
        deleted_at=moment(entry.created_at),
        expires_at=moment(entry.created_at + KEPT_SECONDS),
    )


@serves(DELETE)
def delete(ctx: Context, request: Delete) -> AllDeleted:
    """`ppl delete`: finds each name's kind, and deletes what uses a record before that record."""
    if not (request.names or request.unused):
        message = "Name what to delete, or give --unused."
        raise PplError("usage", message, suggestion="ppl unused", fields={"names": "missing"})
    unused = cleanup.Survey(ctx, lookup.working_team(ctx), request.undeploy).unused if request.unused else []
    records = list(dict.fromkeys([*(_find(ctx, name) for name in request.names), *unused]))
    records.sort(key=lambda record: (*_KINDS, Volume).index(type(record)))
    listed = [f"{record.noun} {record.name} ({record.id})" for record in records]
    if records:
        ctx.ask(f"move {counted(len(records), 'record')} to the trash", "\n".join(listed))
    were_used = set().union(*(uses.used_by(ctx.db, record.id) for record in records))
    with Deletion(ctx) as deletion:
        for record in records:
            flags = {"undeploy": request.undeploy} if isinstance(record, Backend) else {}
            deletion.delete(TABLE[f"{record.noun} delete"], record.id, **flags)
    ctx.authorize()
    return AllDeleted(deleted=deletion.deleted, now_unused=_unused_among(ctx, were_used))


def _unused_among(ctx: Context, ids: set[str]) -> list[str]:
    return [
        f"{kind.noun}:{record.name}"
        for kind in _KINDS
        for record in ctx.db.scalars(
            select(kind)
            .where(kind.id.in_(ids), kind.trashed_at.is_(None), uses.is_unused(kind))
            .order_by(kind.seq)
        )
        if ctx.caller.has_role(record.team_id, "developer")
    ]


def _find(ctx: Context, reference: str) -> Owned:
    noun, _, name = reference.partition(":")
    # A bare name never means a volume, so that its data goes only when that is spelt out.
    if kind := next((kind for kind in (*_KINDS, Volume) if kind.noun == noun and name), None):
        return lookup.find(ctx, kind, name)
    found, misses = [], []
    for kind in _KINDS:
        try:
            found.append(lookup.find(ctx, kind, reference))
        except PplError as error:
            if error.code != "not_found":
                raise
            misses.append(error)
    if len(found) > 1:
        spellings = " or ".join(f"{record.noun}:{record.name}" for record in found)
        message = f"{len(found)} kinds have a record named {found[0].name}, so write {spellings}."
        raise PplError("ambiguous", message, fields={"names": f"write {spellings}"})
    if not found:
        nearest = next((miss for miss in misses if miss.detail), None)
        raise lookup.missing(
            "application, backend, component or file",
            reference,
            detail=nearest.detail if nearest else "",
            suggestion=nearest.suggestion if nearest else "ppl status",
        )
    return found[0]
