"""The audit log. Entries are written by the request that they describe."""

import functools
import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, select, true

from ppl.api import audit as api
from ppl.api.requests import Request
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.common.proposable import kinds_by_noun, naming_fields
from ppl.services.components import versions
from ppl.services.context import Context, serves
from ppl.services.records.views import view
from ppl.store.oversight import AuditEntry, Proposal
from ppl.store.people import Team, Token, User


@serves(api.LIST)
def list_entries(ctx: Context, request: api.ListAudit) -> Page[api.AuditRow]:
    conditions = [_visible(ctx)]
    if request.team:
        conditions.append(AuditEntry.team_id == lookup.find(ctx, Team, request.team).id)
    if request.user:
        conditions.append(AuditEntry.user_id == lookup.find(ctx, User, request.user).id)
    if request.outcome:
        conditions.append(AuditEntry.outcome == _outcome(request.outcome))
    if request.refusals:
        conditions.append(AuditEntry.outcome.in_(api.REFUSALS))
    if request.operation:
        command = " ".join(request.operation.lower().split()).removeprefix("ppl ")
        conditions.append((AuditEntry.operation + " ").startswith(f"{command} ", autoescape=True))
    if request.target:
        conditions.append(AuditEntry.target.icontains(request.target, autoescape=True))
    if request.agents:
        conditions.append(AuditEntry.profile != "human")
    names = _names(ctx)
    return page(
        ctx, request, AuditEntry, lambda entry: view(api.AuditRow, entry, **names(entry)), *conditions
    )


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.AuditEntry:
    named = (AuditEntry.id == request.entry) | (AuditEntry.trace_id == request.entry)
    entry = ctx.db.scalar(select(AuditEntry).where(named, _visible(ctx)).order_by(AuditEntry.seq.desc()))
    if entry is None:
        raise lookup.missing("audit entry", request.entry, suggestion="ppl audit list")
    return view(api.AuditEntry, entry, **_names(ctx)(entry))


def record_failure(ctx: Context, outcome: str, detail: str) -> None:
    """A deploy fails after its request has committed, and the entry that said "ok" then says so."""
    this_request = select(AuditEntry).filter_by(trace_id=ctx.work.trace_id, operation=ctx.operation.command)
    if outcome == "deploy_failed" and (committed := ctx.db.scalar(this_request)):
        committed.outcome = outcome
    else:
        ctx.db.add(ctx.audit_entry(outcome, detail))


def name_subject(ctx: Context, body: dict[str, Any]) -> None:
    """Says what a request was about, where it was refused before its service could check it."""
    texts = {key: value for key, value in body.items() if isinstance(value, str) and value.isprintable()}
    ctx.request, kinds = Request(team=texts.get("team", "")), kinds_by_noun()
    named = [(noun, texts[key]) for key, noun in naming_fields(ctx.operation.request) if texts.get(key)]
    # `--team` comes first in every request, and is the subject only of one that names nothing else.
    noun, reference = (named[bool(ctx.request.team) :] or named or [("", "")])[0]
    with ctx.reading():
        if version := versions.by_id(ctx, texts.get("version", "")) or versions.by_id(ctx, reference):
            lookup.about(ctx, version.component)
            ctx.target += f", v{version.number}"
        elif noun == "proposal":
            seen = select(Proposal).where(Proposal.id == reference, lookup.in_scope(ctx, Proposal))
            if proposal := ctx.db.scalar(seen):
                lookup.about(ctx, proposal)
        elif noun in kinds:
            lookup.subject(ctx, kinds[noun], reference)


def _outcome(text: str) -> str:
    """The outcome's code. Also accepts the displayed form, such as "Not in profile" for not_in_profile."""
    code = re.sub(r"[\s-]+", "_", text.strip().lower())
    if code not in api.OUTCOMES:
        expected = f"one of {', '.join(api.OUTCOMES)}"
        raise PplError("usage", "There is no such outcome.", detail=expected, fields={"outcome": expected})
    return code


def _visible(ctx: Context) -> ColumnElement[bool]:
    if ctx.caller.is_admin:
        return true()
    return AuditEntry.team_id.in_(ctx.caller.roles) | (AuditEntry.user_id == ctx.caller.user_id)


def _names(ctx: Context) -> Callable[[AuditEntry], dict[str, str]]:
    """Reads the name of each team and token once. An entry outlives them, and then has only the id."""
    name = functools.cache(lambda kind, key: ctx.db.scalar(select(kind.name).filter_by(id=key)) or key or "")
    return lambda entry: {
        "user": entry.user_name,
        "token": name(Token, entry.token_id),
        "team": name(Team, entry.team_id),
    }
