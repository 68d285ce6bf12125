"""The audit log. Entries are written by the request that they describe."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict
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
from ppl.services.records.views import DAY, view
from ppl.store.deployments import Deployment
from ppl.store.oversight import AuditEntry, Proposal
from ppl.store.people import Team, Token, User

# Each of these puts a revision behind an endpoint, so whoever asks for deploys means them all.
_DEPLOYS = ("backend deploy", "backend redeploy", "backend restart", "backend rollback")
_LONGEST_TARGET = 200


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
        begins_so = (AuditEntry.operation + " ").startswith(f"{command} ", autoescape=True)
        conditions.append(AuditEntry.operation.in_(_DEPLOYS) if command == _DEPLOYS[0] else begins_so)
    if request.since:
        conditions.append(AuditEntry.created_at >= _period("since", request.since)[0])
    if request.until:
        conditions.append(AuditEntry.created_at < _period("until", request.until)[1])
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
    this_request = select(AuditEntry).filter_by(trace_id=ctx.work.trace_id)
    committed = ctx.db.scalar(this_request.filter_by(operation=ctx.operation.command))
    if outcome == "deploy_failed" and committed:
        started = select(Deployment).join(AuditEntry, AuditEntry.deployment_id == Deployment.id)
        deployment = ctx.db.scalar(started.where(AuditEntry.trace_id == ctx.work.trace_id))
        committed.outcome = "cancelled" if deployment and not deployment.failure else outcome
    else:
        ctx.target = ctx.target or _as_typed(ctx, asdict(ctx.request))
        ctx.db.add(ctx.audit_entry(outcome, detail))


def name_subject(ctx: Context, body: dict[str, Any]) -> None:
    """Says what a request was about, where it was refused before its service could check it."""
    texts = {key: value for key, value in body.items() if isinstance(value, str) and value.isprintable()}
    ctx.request, kinds = Request(team=texts.get("team", "")), kinds_by_noun()
    named = [(noun, texts[key]) for key, noun in naming_fields(ctx.operation.request) if texts.get(key)]
    # `--team` comes first in every request, and is the subject only of one that names nothing else.
    ctx.target = _as_typed(ctx, body)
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


def _as_typed(ctx: Context, fields: dict[str, Any]) -> str:
    """The target of a request whose record does not exist, or was never looked up.

    Only names are read, since any other field may hold a secret.
    """
    naming = [key for key, _ in naming_fields(ctx.operation.request) if key != "team"]
    for key in (*api.NAME_FIELDS, *naming, "team"):
        given = fields.get(key) if key in ctx.operation.request.__struct_fields__ else None
        names = given if isinstance(given, list) else [given]
        if text := ", ".join(each for each in names if isinstance(each, str) and each.isprintable()):
            return text[:_LONGEST_TARGET]
    return ""


def _period(flag: str, text: str) -> tuple[float, float]:
    """The start and the end of the day or second that is named."""
    try:
        start = datetime.fromisoformat(text.strip())
    except ValueError:
        expected = "a date such as 2026-03-02, or a time such as 2026-03-02T09:30"
        raise PplError("usage", f"--{flag} must be {expected}.", fields={flag: expected}) from None
    began = start.replace(tzinfo=start.tzinfo or UTC).timestamp()
    return began, began + (DAY if len(text.strip()) <= len("2026-03-02") else 1)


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
