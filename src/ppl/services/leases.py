"""Opening, joining and ending leases. `records/boundary.py` keeps what is in one apart from the rest."""

import re
import shlex
import time
from concurrent import futures
from typing import Any

import msgspec
from sqlalchemy import Text, func, select, type_coerce, update
from sqlalchemy.orm import Session

from ppl.api import lease as api
from ppl.api.component import Publish
from ppl.api.fields import Duration, seconds_in
from ppl.api.requests import Request
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.deletion import trash
from ppl.services.components import origins, versions
from ppl.services.context import Context, serves
from ppl.services.records import boundary, names, releases, uses
from ppl.services.records.views import DAY, extended, few_of, view
from ppl.services.workspace import Workspace
from ppl.store.applications import Application
from ppl.store.assets import Component, Content, File, Version
from ppl.store.backends import Backend, LogEntry
from ppl.store.base import ID_PATTERN
from ppl.store.deployments import LIVE, CallerKey, Deployment
from ppl.store.evals import Eval
from ppl.store.leases import Lease, LeaseStatus
from ppl.store.oversight import AuditEntry, Use
from ppl.store.volumes import Volume

_LONGEST_SECONDS = 30 * DAY
_STOP_WAIT_SECONDS = 10
_TRASHABLE = (Application, Backend, Component, File, Volume)
# These mean the same in any lease, and must still work once the one in PPL_LEASE has ended.
_UNBOUND_NOUNS = ("agent", "audit", "docs", "lease", "proposal", "server", "session", "token")


def join(ctx: Context, request: Request) -> None:
    """Put the request inside the lease that it names."""
    name = ctx.operation.name
    if not request.lease or (name.split()[0] in _UNBOUND_NOUNS and name != "proposal create"):
        return
    ctx.request = request
    with ctx.reading():
        lease = _own(ctx, request.lease)
    boundary.require_active(lease)
    ctx.work.boundary.lease_id = lease.id


@serves(api.CREATE)
@serves(api.RUN)
def create(ctx: Context, request: api.Create) -> api.LeaseRow:
    lease = Lease(
        team_id=lookup.working_team(ctx),
        user_id=ctx.caller.user_id,
        created_by=ctx.caller.user,
        status="active",
        expires_at=_deadline(request.ttl),
    )
    lease.name = lease.display_name = names.usable(request.name) if request.name else lease.id
    namesakes = select(Lease).filter_by(name=lease.name, team_id=lease.team_id, status="active")
    if taken := ctx.db.scalar(namesakes.where(Lease.expires_at > time.time())):
        message = f"There is already a lease named {shlex.quote(lease.name)}."
        raise PplError("conflict", message, suggestion=f"ppl lease get {taken.id}", fields={"name": "taken"})
    ctx.db.add(lease)
    lookup.about(ctx, lease)
    return _row(lease)


@serves(api.LIST)
def list_leases(ctx: Context, request: api.ListLeases) -> Page[api.LeaseRow]:
    return lookup.page(ctx, request, Lease, _row, *[] if request.all else [Lease.status == "active"])


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Lease:
    lease = _find(ctx, request.lease)
    return _whole(lease, _listed(_held(ctx.db, lease.id)))


@serves(api.EXTEND)
def extend(ctx: Context, request: api.Extend) -> api.LeaseRow:
    lease = _subject(ctx, request)
    boundary.require_active(lease)
    lease.expires_at = max(lease.expires_at, _deadline(request.ttl))
    return _row(lease)


@serves(api.COMMIT)
def commit(ctx: Context, request: api.End) -> api.Lease:
    lease = _subject(ctx, request)
    if lease.status == "committed":
        return _whole(lease, [])
    boundary.require_active(lease)
    listed = _listed(held := _held(ctx.db, lease.id))
    joined = _keep(ctx, held, "Rename the lease's own, and commit again.")
    # What has ended or was deleted in it is from now on like anything else that has.
    for kind in (*_TRASHABLE, Eval, Deployment, CallerKey):
        ctx.db.execute(update(kind).filter_by(lease_id=lease.id).values(lease_id=""))
    lease.status, lease.expires_at = "committed", time.time()
    return _whole(lease, [msgspec.structs.replace(each, id=joined.get(each.id, each.id)) for each in listed])


@serves(api.ROLLBACK)
def rollback(ctx: Context, request: api.End) -> api.Lease:
    lease = _subject(ctx, request)
    if lease.status == "committed":
        boundary.require_active(lease)
    held = _held(ctx.db, lease.id)
    if lease.status == "active":
        with ctx.work.boundary.lifted(ctx.db):
            _discard(ctx.db, lease, held, "rolled_back", ctx.caller.user)

    def wait() -> None:
        rollouts = ctx.workspace.rollouts
        rollouts.publish_routes()
        stopping = [rollouts.tear_down(each.id) for each in held if isinstance(each, Deployment)]
        futures.wait([task.outcome for task in stopping], _STOP_WAIT_SECONDS)

    if _has_routes(held):
        ctx.then(wait)
    return _whole(lease, _listed(held))


def expire(workspace: Workspace) -> None:
    """Roll back the leases whose time is up. `Rollouts.reconcile` then stops their deployments."""
    due = select(Lease).where(Lease.status == "active", Lease.expires_at <= time.time())
    with workspace.database.reading() as db:
        if db.scalar(due.limit(1)) is None:
            return
    held = []
    with workspace.database.writing() as db:
        for lease in db.scalars(due).all():
            own = _held(db, lease.id)
            _discard(db, lease, own, "expired", "server")
            held += own
            nobody = dict.fromkeys(("user_id", "token_id", "profile", "trace_id"), "")
            db.add(
                AuditEntry(
                    **nobody,
                    user_name="server",
                    operation=api.ROLLBACK.command,
                    target=f"{lease.name} ({lease.id})",
                    team_id=lease.team_id,
                    outcome="ok",
                    detail="Its time ran out.",
                )
            )
    if _has_routes(held):
        workspace.rollouts.publish_routes()


def needed_by(ctx: Context, request: Request) -> list[Any]:
    """What the request's lease holds of the records that a proposed command names, and of all they use."""
    needed: list[Any] = []
    waiting = re.findall(ID_PATTERN, msgspec.json.encode(request).decode()) if ctx.lease_id else []
    while waiting:
        row = boundary.by_id(ctx.db, waiting.pop())
        record = boundary.whole_of(ctx.db, row)
        if isinstance(row, Deployment):
            # Its code and files are needed again, but not the volumes that it has on its own runtime.
            vertices = row.graph.vertices.values()
            waiting += [used for each in vertices for used in (each.component_id, *each.files.values())]
        if boundary.lease_of(record) == ctx.lease_id and record not in needed:
            needed += [record, *ctx.db.scalars(select(Eval).filter_by(backend_id=record.id))]
            waiting += uses.used_by(ctx.db, record.id)
    return needed


def keep_for(ctx: Context, request: Request) -> Request:
    """Take what a proposed command needs out of the lease. Gives the command, naming what was kept."""
    needed = needed_by(ctx, request)
    kept = few_of([f"{each.kind} {each.name}" for each in _listed(needed)], 10)
    ctx.warn(f"The proposal needs these, so they have left the lease and are kept: {kept}.")
    advice = "To propose a change to that one, file it with --lease ''. To keep both, rename the lease's own."
    text = msgspec.json.encode(request).decode()
    for old, new in _keep(ctx, needed, advice).items():
        text = text.replace(old, new)
    return msgspec.json.decode(text, type=type(request))


def _keep(ctx: Context, records: list[Any], advice: str) -> dict[str, str]:
    """Gives, for each component that has joined the permanent one of its name, the id of that one."""
    ctx.work.boundary.check(ctx.db)
    joined = {}
    with ctx.work.boundary.lifted(ctx.db):
        for record in records:
            other = names.namesake(ctx.db, record, "") if isinstance(record, (*_TRASHABLE, Eval)) else None
            if other is None:
                record.lease_id = ""
            elif isinstance(other, Component) and _is_same_project(ctx, record, other):
                joined[record.id] = other.id
                _merge(ctx.db, record, other)
            else:
                raise _name_taken(record, advice)
    return joined


def _is_same_project(ctx: Context, leased: Component, permanent: Component) -> bool:
    own, other = (versions.require_by_id(ctx, each.version_id) for each in (leased, permanent))
    sent = Publish(package="", entry=own.content.manifest.entry, marks=leased.marks or [])
    return own.content.digest == other.content.digest or origins.is_same_project(ctx, other, sent)


def _merge(db: Session, leased: Component, permanent: Component) -> None:
    """Its versions keep their ids, and become the newest prereleases of the permanent component."""
    before = releases.default_manifest(db, permanent)
    for version in db.scalars(
        select(Version).filter_by(component_id=leased.id).order_by(Version.number)
    ).all():
        permanent.version_count += 1
        version.number, version.component = permanent.version_count, permanent
    db.execute(update(Content).filter_by(component_id=leased.id).values(component_id=permanent.id))
    for column in (Backend.graph, Deployment.graph, LogEntry.edit):
        text = type_coerce(column, Text)
        rewritten = {column: func.replace(text, leased.id, permanent.id)}
        db.execute(update(column.class_).where(text.contains(leased.id, autoescape=True)).values(rewritten))
    for owner_id in db.scalars(select(Use.owner_id).filter_by(used_id=leased.id)).all():
        uses.record(db, owner_id, uses.used_by(db, owner_id) - {leased.id} | {permanent.id})
    names.remove(db, leased)
    releases.update_default(db, permanent, before)


def _name_taken(record: Any, advice: str) -> PplError:
    message = f"The lease's {record.noun} {record.name} cannot be kept, since one outside has that name."
    suggestion = f"ppl {record.noun} update {record.id} --name NEW_NAME --lease {record.lease_id}"
    if isinstance(record, Volume):
        advice = "Deploy with a volume of another name, and delete this one. `ppl volume copy` can fill that."
        suggestion = f"ppl volume copy {record.id} --name NEW_NAME --lease {record.lease_id}"
    return PplError("conflict", message, detail=advice, suggestion=suggestion, fields={"name": "taken"})


def _discard(db: Session, lease: Lease, held: list[Any], status: LeaseStatus, user: str) -> None:
    for record in held:
        if isinstance(record, Deployment):
            record.status = "tearing_down"
            uses.record(db, record.id)
        elif isinstance(record, CallerKey):
            record.is_revoked = True
        elif isinstance(record, _TRASHABLE):  # An eval goes wherever its backend does.
            trash(db, record, user)
    lease.status, lease.expires_at = status, min(lease.expires_at, time.time())


def _held(db: Session, lease_id: str) -> list[Any]:
    present = select(Backend.id).filter_by(trashed_at=None)
    queries = (
        *(select(kind).filter_by(trashed_at=None) for kind in _TRASHABLE),
        select(Eval).where(Eval.backend_id.in_(present)),
        select(Deployment).where(Deployment.status.in_(LIVE)),
        select(CallerKey).filter_by(is_revoked=False),
    )
    return [record for query in queries for record in db.scalars(query.filter_by(lease_id=lease_id))]


def _has_routes(held: list[Any]) -> bool:
    return any(isinstance(each, Application | CallerKey | Deployment) for each in held)


def _find(ctx: Context, reference: str | None) -> Lease:
    """A name means the newest lease that has it, since an ended lease's name can be used again."""
    if not reference:
        message = "Name the lease, or set PPL_LEASE."
        raise PplError("usage", message, suggestion="ppl lease list", fields={"lease": "missing"})
    named = (Lease.id == reference) | ((Lease.name == names.tidy(reference)) & lookup.in_team(ctx, Lease))
    found = ctx.db.scalars(
        select(Lease).where(named, lookup.visible(ctx, Lease)).order_by(Lease.seq.desc())
    ).all()
    if len(active := [each.id for each in found if each.state == "active"]) > 1:
        raise lookup.ambiguous("lease", reference, active)
    if not found:
        raise lookup.missing("lease", reference)
    return next((each for each in found if each.id in active), found[0])


def _own(ctx: Context, reference: str | None) -> Lease:
    lease = _find(ctx, reference)
    is_maker = lease.user_id == ctx.caller.user_id
    if not ctx.caller.has_role(lease.team_id, "developer" if is_maker else "maintainer"):
        message = f"Only {lease.created_by}, who made it, or a maintainer may use the lease {lease.name}."
        raise PplError("forbidden", message, suggestion="ppl lease create")
    return lease


def _subject(ctx: Context, request: api.End) -> Lease:
    lookup.about(ctx, _find(ctx, request.lease))
    return _own(ctx, request.lease)


def _deadline(ttl: Duration) -> float:
    if not 0 < seconds_in(ttl) <= _LONGEST_SECONDS:
        message = "A lease lasts from a second to 30 days at a time."
        raise PplError("invalid", message, fields={"ttl": "from 1s to 30d"})
    return time.time() + seconds_in(ttl)


def _listed(records: list[Any]) -> list[api.Held]:
    return [
        api.Held(
            id=each.id, kind=each.noun, name=(each.endpoint if isinstance(each, Deployment) else each).name
        )
        for each in records
    ]


def _row(lease: Lease) -> api.LeaseRow:
    return view(api.LeaseRow, lease, status=lease.state)


def _whole(lease: Lease, records: list[api.Held]) -> api.Lease:
    return extended(_row(lease), api.Lease, records=records)
