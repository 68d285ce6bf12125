"""Reading the audit log. Entries are written by the request that they describe."""

from sqlalchemy import ColumnElement, select, true

from ppl.api import audit as api
from ppl.api.results import Page
from ppl.services.common import lookup
from ppl.services.common.clock import moment
from ppl.services.common.paging import page
from ppl.services.common.views import extended
from ppl.services.context import Context, serves
from ppl.store.oversight import AuditEntry
from ppl.store.people import Team, User


@serves(api.LIST)
def list_entries(ctx: Context, request: api.ListAudit) -> Page[api.AuditRow]:
    conditions = [_visible(ctx)]
    if request.team:
        conditions.append(AuditEntry.team_id == lookup.find(ctx, Team, request.team).id)
    if request.user:
        conditions.append(AuditEntry.user_id == lookup.find(ctx, User, request.user).id)
    if request.outcome:
        conditions.append(AuditEntry.outcome == request.outcome)
    return page(ctx, request, AuditEntry, _row, *conditions)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.AuditEntry:
    named = (AuditEntry.id == request.entry) | (AuditEntry.trace_id == request.entry)
    entry = ctx.db.scalar(select(AuditEntry).where(named, _visible(ctx)).order_by(AuditEntry.seq.desc()))
    if entry is None:
        raise lookup.missing("audit entry", request.entry, suggestion="ppl audit list")
    return extended(
        _row(entry),
        api.AuditEntry,
        detail=entry.detail,
        team_id=entry.team_id,
        token_id=entry.token_id,
        proposal_id=entry.proposal_id,
    )


def _visible(ctx: Context) -> ColumnElement[bool]:
    if ctx.caller.is_admin:
        return true()
    return AuditEntry.team_id.in_(ctx.caller.roles) | (AuditEntry.user_id == ctx.caller.user_id)


def _row(entry: AuditEntry) -> api.AuditRow:
    return api.AuditRow(
        id=entry.id,
        user=entry.user_name,
        profile=entry.profile,
        operation=entry.operation,
        target=entry.target,
        outcome=entry.outcome,
        trace_id=entry.trace_id,
        created_at=moment(entry.created_at),
    )
