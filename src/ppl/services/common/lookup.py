"""Finding a record by id or name, and listing records, among those that the caller may see."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from sqlalchemy import ColumnElement, exists, func, or_, select, true
from sqlalchemy.orm import aliased

from ppl.access.roles import Role
from ppl.api.requests import AGENT_PAGE, Limited, Listing, Search, SimilarSearch
from ppl.api.results import Match, Page
from ppl.errors import PplError
from ppl.services.context import Context
from ppl.services.records import names, uses
from ppl.services.records.views import moment
from ppl.store import search
from ppl.store.assets import Component
from ppl.store.base import Named, Record
from ppl.store.leases import Leasable, Lease
from ppl.store.oversight import Proposal, TrashEntry
from ppl.store.people import Owned, Team
from ppl.store.volumes import Volume
from ppl.suggestions import WithFlag

N = TypeVar("N", bound=Named)
W = TypeVar("W", bound=Owned)
R = TypeVar("R", bound=Record)
Row = TypeVar("Row")

# A statement can bind only so many values.
_LOADED_AT_ONCE = 1000
# Who can make a missing record, for the kinds that an agent cannot.
_MAKERS = {
    "runtime": "An admin can make one with `ppl runtime create NAME`, which an agent can propose.",
    "team": "An admin can make one with `ppl team create NAME`, which an agent can propose.",
    "secret": "Only a person who is a maintainer can make one, with `ppl secret create NAME`.",
}
_MATCHES: dict[float, Match] = {search.EXACT: "exact", search.SUBSTRING: "substring"}


def visible(ctx: Context, kind: type[Record]) -> ColumnElement[bool]:
    """A team's records are its own. Only a released component is seen by everyone."""
    seen: ColumnElement[bool] = true()
    if issubclass(kind, Owned | TrashEntry | Proposal | Lease) and not ctx.caller.is_admin:
        seen = kind.team_id.in_(ctx.caller.roles)
        if kind is Component:
            seen = (Component.release_count > 0) | seen
    return seen & kind.trashed_at.is_(None) if issubclass(kind, Owned) else seen


def in_scope(ctx: Context, kind: type[Record]) -> ColumnElement[bool]:
    """What is visible, narrowed by `--team` and by the request's lease."""
    return in_team(ctx, kind) & in_lease(ctx, kind)


def in_lease(ctx: Context, kind: Any) -> ColumnElement[bool]:
    """What is in no lease, and the records of the request's lease, which hide others of their names."""
    if not (issubclass(kind, Owned) and issubclass(kind, Leasable)):
        return true()
    outside: ColumnElement[bool] = kind.lease_id == ""
    if not ctx.lease_id:
        return outside
    own = aliased(kind)
    keys = ["name", "team_id", *["runtime_id"] * (kind is Volume)]
    is_hidden = exists().where(
        own.lease_id == ctx.lease_id,
        own.trashed_at.is_(None),
        *(getattr(own, key) == getattr(kind, key) for key in keys),
    )
    return or_(kind.lease_id == ctx.lease_id, outside & ~is_hidden)


def in_team(ctx: Context, kind: type[Record]) -> ColumnElement[bool]:
    """What is visible, narrowed by `--team`. An id finds any of these, whatever its lease."""
    if ctx.request.team and issubclass(kind, Owned | TrashEntry | Proposal | Lease):
        return visible(ctx, kind) & (kind.team_id == find(ctx, Team, ctx.request.team).id)
    return visible(ctx, kind)


def find(ctx: Context, kind: type[N], reference: str, *, near: str = "") -> N:
    """Where several teams have the name, the record of the team `near` is preferred."""
    seen = visible(ctx, kind) if near else in_team(ctx, kind)
    scope = seen & in_lease(ctx, kind)
    reference = names.tidy(reference)
    found = (
        ctx.db.scalars(select(kind).where(kind.id == reference).where(seen)).all()
        or ctx.db.scalars(select(kind).where(kind.name == reference).where(scope)).all()
        or ctx.db.scalars(select(kind).where(kind.display_name == reference).where(scope)).all()
    )
    preferred = (
        {near} if near else set(ctx.caller.roles) if ctx.changes and not ctx.caller.is_admin else set()
    )
    found = [record for record in found if getattr(record, "team_id", None) in preferred] or found
    if not found:
        raise _not_found(ctx, kind, reference, scope)
    if len(found) > 1:
        raise _several(ctx, reference, found)
    return found[0]


def named_or_in_scope(ctx: Context, kind: type[Named], reference: str) -> ColumnElement[bool]:
    """The one record that a flag names, which by its id may be in another lease, or else all in scope."""
    return kind.id == find(ctx, kind, reference).id if reference else in_scope(ctx, kind)


def subject(ctx: Context, kind: type[N], reference: str) -> N:
    """The record that the request is about, as its audit entry will say."""
    record = find(ctx, kind, reference)
    about(ctx, record)
    return record


def add(ctx: Context, record: N) -> N:
    """Store the new record that the request is about."""
    about(ctx, names.add(ctx.db, record))
    return record


def owned(ctx: Context, kind: type[W], reference: str, role: Role = "developer") -> W:
    """The record that the request is about, in a team where the caller has `role`."""
    record = subject(ctx, kind, reference)
    ctx.caller.require_role(record.team_id, role)
    return record


def usable(ctx: Context, kind: type[W], reference: str, team_id: str) -> W:
    """A record for one team to use, which it must own."""
    record = find(ctx, kind, reference, near=team_id)
    if record.team_id != team_id:
        raise PplError(
            "forbidden",
            f"The {kind.noun} {record.name} belongs to another team.",
            suggestion=f"ppl {kind.noun} list --team {team_id}",
        )
    return record


def about(ctx: Context, record: Named | Proposal) -> None:
    ctx.target, ctx.team_id = f"{record.name} ({record.id})", getattr(record, "team_id", None)


def working_team(ctx: Context, role: Role = "developer") -> str:
    """The team that gets a new record: `--team`, the lease's, the default, or the caller's only one."""
    if ctx.request.team:
        team_id = find(ctx, Team, ctx.request.team).id
    elif ctx.lease_id:
        team_id = ctx.db.scalars(select(Lease.team_id).filter_by(id=ctx.lease_id)).one()
    else:
        team_id = ctx.db.scalars(select(Team.id).where(Team.is_default)).one()
        theirs = [team for team in ctx.caller.roles if ctx.caller.has_role(team, role)]
        if theirs and not ctx.caller.has_role(team_id, role):
            if len(theirs) > 1:
                raise PplError(
                    "ambiguous",
                    "You are in several teams, and none was named.",
                    suggestion=WithFlag("--team", theirs[0]),
                    fields={"team": f"one of {', '.join(theirs)}"},
                )
            team_id = theirs[0]
    ctx.team_id = team_id
    ctx.caller.require_role(team_id, role)
    return team_id


def named_in_team(ctx: Context, kind: type[W], name: str, team_id: str) -> W | None:
    """In a lease only its own counts, so that a publish or a deploy makes one beside the permanent record."""
    named = select(kind).filter_by(name=names.tidy(name), team_id=team_id, trashed_at=None)
    return ctx.db.scalar(named.filter_by(lease_id=ctx.lease_id) if issubclass(kind, Leasable) else named)


def ambiguous(noun: str, reference: str, ids: list[str]) -> PplError:
    return PplError(
        "ambiguous",
        f"The name {shlex.quote(reference)} fits {len(ids)} records, so an id is needed.",
        detail=", ".join(ids[:20]),
        suggestion=f"ppl {noun} get {ids[0]}",
    )


def missing(noun: str, reference: str, *, detail: str = "", suggestion: str = "") -> PplError:
    return PplError(
        "not_found",
        f"There is no {noun} {shlex.quote(reference[:200])}.",
        detail=f"{detail} {_MAKERS.get(noun, '')}".strip(),
        suggestion=suggestion or f"ppl {noun} list",
    )


def _several(ctx: Context, reference: str, found: Sequence[Named]) -> PplError:
    newest = sorted(found, key=lambda record: -record.seq)
    error = ambiguous(newest[0].noun, reference, [record.id for record in newest])
    teams = dict(ctx.db.execute(select(Team.id, Team.name)).all())
    owners = [teams.get(getattr(record, "team_id", "")) for record in newest]
    error.detail = "\n".join(
        f"{record.id} (team {team or 'none'}, since {moment(record.created_at):%Y-%m-%d %H:%M} UTC)"
        for record, team in zip(newest[:20], owners, strict=False)
    )
    if len(set(owners)) == len(owners):
        error.suggestion = WithFlag("--team", "TEAM")
    return error


def _not_found(ctx: Context, kind: type[Named], reference: str, scope: ColumnElement[bool]) -> PplError:
    if issubclass(kind, Leasable):
        elsewhere = select(kind.lease_id).where(kind.name == reference, in_team(ctx, kind))
        if lease := ctx.db.scalar(select(Lease).where(Lease.id.in_(elsewhere), Lease.status == "active")):
            detail = f"The lease {lease.name} has one."
            return missing(kind.noun, reference, detail=detail, suggestion=f"ppl lease get {lease.id}")
    named = (TrashEntry.id == reference) | (TrashEntry.name == reference)
    deleted = select(TrashEntry.id).where(named, TrashEntry.kind == kind.noun, visible(ctx, TrashEntry))
    if trashed := ctx.db.scalar(deleted.order_by(TrashEntry.seq.desc())):
        return missing(
            kind.noun, reference, detail="It is in the trash.", suggestion=f"ppl trash restore {trashed}"
        )
    if reference and (matches := search.ranked(ctx.db, kind, reference[:200], scope, similar=True)):
        close = ctx.db.get_one(kind, next(iter(matches)))
        suggestion = f"ppl {kind.noun} get {close.id}"
        return missing(kind.noun, reference, detail=f"Did you mean {close.name}?", suggestion=suggestion)
    return missing(
        "trashed record" if kind is TrashEntry else kind.noun, reference, suggestion=f"ppl {kind.noun} list"
    )


def limit_of(ctx: Context, request: Limited) -> int | None:
    return AGENT_PAGE if request.limit is None and ctx.caller.is_agent else request.limit


def page(
    ctx: Context,
    request: Listing,
    kind: type[R],
    row: Callable[[R], Row],
    *conditions: ColumnElement[bool],
) -> Page[Row]:
    if getattr(request, "unused", False):
        conditions += (uses.is_unused(kind),)
    conditions = (in_scope(ctx, kind), *conditions)
    limit = limit_of(ctx, request)
    if isinstance(request, Search) and request.query:
        similar = isinstance(request, SimilarSearch) and not request.exact
        ranks = search.ranked(ctx.db, kind, request.query, *conditions, similar=similar)
        seqs = list(ranks)[request.offset :][:limit]
        rows = [row(record) for record in _in_order(ctx, kind, seqs)]
        if isinstance(request, SimilarSearch):
            for each, seq in zip(rows, seqs, strict=True):
                cast(Any, each).match = _MATCHES.get(ranks[seq], "similar")
        return Page(len(ranks), rows)
    newest = select(kind).where(*conditions).order_by(kind.seq.desc())
    rows = [row(record) for record in ctx.db.scalars(newest.limit(limit).offset(request.offset)).all()]
    return Page(ctx.db.scalar(select(func.count()).select_from(kind).where(*conditions)) or 0, rows)


def _in_order(ctx: Context, kind: type[R], seqs: list[int]) -> list[R]:
    by_seq = {}
    for start in range(0, len(seqs), _LOADED_AT_ONCE):
        some = select(kind).where(kind.seq.in_(seqs[start : start + _LOADED_AT_ONCE]))
        by_seq.update({record.seq: record for record in ctx.db.scalars(some)})
    return [by_seq[seq] for seq in seqs]


def page_of(ctx: Context, request: Listing, rows: Sequence[Row]) -> Page[Row]:
    """For rows that are not in the database."""
    return Page(len(rows), list(rows[request.offset :][: limit_of(ctx, request)]))
