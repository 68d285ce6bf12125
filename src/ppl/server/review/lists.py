"""The pages that list proposals, deployments and the audit log."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api import audit, deployment, runtime, team
from ppl.api import proposal as api
from ppl.api.operation import Operation
from ppl.api.results import Page
from ppl.api.table import TABLE
from ppl.errors import PplError
from ppl.server.review.visit import Visit

_PROPOSALS, _DEPLOYMENTS, _ENTRIES = 25, 20, 50
# How many failed deployments are shown, and how many of the latest are searched.
_FAILURES, _MOST_FAILURES = 5, 200
_AUDIT_FILTERS = ("user", "outcome", "operation", "target", "since", "until")
_GRAVITY = ("failing", "degraded", "unproven", "deploying", "healthy", "idle")


@dataclass(frozen=True)
class Paging:
    number: int
    size: int

    @property
    def window(self) -> dict[str, int]:
        return {"limit": self.size, "offset": (self.number - 1) * self.size}


def proposals(visit: Visit) -> Response:
    paging = _paging(visit, _PROPOSALS)
    pending = visit.ask(api.LIST, status="pending")
    # No filter means "not pending", so ask for enough rows to fill the page once those are left out.
    newest = visit.ask(api.LIST, limit=pending.count + paging.number * paging.size)
    decided = [row for row in newest.items if row.status != "pending"]
    return visit.render(
        "proposals",
        pending=pending.items,
        teams=visit.team_names(),
        decided=decided[paging.window["offset"] :][: paging.size],
        count=newest.count - pending.count,
        paging=paging,
    )


def deployments(visit: Visit) -> Response:
    paging = _paging(visit, _DEPLOYMENTS)
    words, state = visit.query.get("name", "").strip(), visit.query.get("state", "")

    def named(status: str) -> list[deployment.ListedDeployment]:
        rows = visit.ask(deployment.LIST, status=status, limit=_MOST_FAILURES if status == "failed" else None)
        return [row for row in rows.items if words.casefold() in row.name.casefold()]

    protected = {row.id for row in visit.ask(runtime.LIST).items if row.protected}
    live = named("deploying") + named("running")
    live.sort(key=lambda row: (_GRAVITY.index(_state(row)), row.runtime_id not in protected))
    chosen = [row for row in live if state in ("", _state(row))]
    page = chosen[paging.window["offset"] :][: paging.size]
    failed = [] if state else named("failed")[:_FAILURES]
    return visit.render(
        "deployments",
        live=[(_state(row), visit.ask_about_errors(deployment.GET, deployment=row.id)) for row in page],
        failed=[visit.ask_about_errors(deployment.GET, deployment=row.id) for row in failed],
        protected=protected,
        counts=Counter(map(_state, live)),
        count=len(chosen),
        chosen={"name": words, "state": state},
        paging=paging,
    )


def _state(row: deployment.ListedDeployment) -> str:
    """One that was failing is `unproven` until it answers a call."""
    if row.health in ("failing", "degraded"):
        return row.health
    if row.status == "deploying" or row.health is None:
        return "deploying"
    return "unproven" if row.trouble_began_at else row.health


def audit_trail(visit: Visit) -> Response:
    paging = _paging(visit, _ENTRIES)
    chosen = {name: visit.query.get(name, "").strip() for name in _AUDIT_FILTERS}
    # Two of the choices stand for flags of their own.
    refusals, agents = chosen["outcome"] == "refusals", chosen["user"] == "*agents"
    filters = chosen | ({"outcome": ""} if refusals else {}) | ({"user": ""} if agents else {})
    entries, error = Page[audit.AuditRow](0, []), None
    try:
        entries = visit.ask(audit.LIST, **filters, refusals=refusals, agents=agents, **paging.window)
    except PplError as failure:
        if failure.code not in ("not_found", "usage", "ambiguous"):
            raise
        error = failure
    return visit.render(
        "audit",
        error.status_code if error else 200,
        entries=entries.items,
        count=entries.count,
        paging=paging,
        chosen=chosen,
        error=error,
        users=sorted(row.name for row in visit.ask(team.LIST_USERS).items),
        outcomes=audit.OUTCOMES,
        operations=sorted({each.command for each in TABLE.values() if _may_be_audited(each)}),
    )


def _may_be_audited(operation: Operation[Any, Any]) -> bool:
    return operation.capability is not Capability.READ or operation.seal is not Seal.NEVER


def audit_entry(visit: Visit, entry_id: str) -> Response:
    return visit.render("audit_entry", entry=visit.ask(audit.GET, entry=entry_id))


def _paging(visit: Visit, size: int) -> Paging:
    text = visit.query.get("page", "1")
    if not (text.isdecimal() and len(text) <= 7 and int(text) >= 1):
        raise PplError("usage", "The page must be a number from 1 to 9999999.")
    return Paging(int(text), size)
