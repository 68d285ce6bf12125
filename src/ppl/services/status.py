"""`ppl status`: gathers the workspace's state, and cuts it to what an agent can afford to read."""

import time
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import aliased

from ppl.api import status as api
from ppl.limits import KB
from ppl.services.common import lookup
from ppl.services.context import Context, serves
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments.health import Condition, conditions
from ppl.services.people.session import sealed_for
from ppl.services.records.views import DAY, first_line, moment_if_any
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Secret
from ppl.store.backends import Backend
from ppl.store.base import Record
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime
from ppl.store.leases import Lease
from ppl.store.oversight import Proposal

_BRIEF_BYTES = 2 * KB - 48
_MOST_ROWS = 50
_NEWS_SECONDS = 7 * DAY
_LONGEST_SENTENCE = 200
_GRAVITY = ("failing", "degraded", "deploy_failed", "deploying", "tearing_down", "healthy", "idle")
# Each list's claim on the room, where they do not all fit.
_SHARES = {"failing": 8, "running": 3, "waiting": 3, "turned_down": 3, "runtimes": 3, "not_deployed": 1.5}


@serves(api.STATUS)
def status(ctx: Context, request: api.Look) -> api.Status:
    live = _deployments(ctx, Deployment.status.in_([*LIVE, "tearing_down"]))
    failed = _deployments(ctx, deployments.is_last_failure(), Deployment.created_at > _recently())
    found = conditions(ctx, [*live, *failed])
    states = [(_state(each, found[each.id]), each) for each in (*live, *failed)]
    states.sort(key=lambda pair: _GRAVITY.index(pair[0]))
    troubles = [_trouble(ctx, state, each, found[each.id]) for state, each in states if state in _GRAVITY[:3]]
    running = [(state, each.endpoint.name) for state, each in states if state != "deploy_failed"]

    is_live = Backend.id.in_(select(Endpoint.backend_id).join(Deployment).where(Deployment.status.in_(LIVE)))
    counts = {f"{kind.noun}s": _count(ctx, kind) for kind in (Component, Backend, File, Secret, Application)}
    counts |= {"failing": len(troubles), "running": len(running)}
    counts["waiting"] = _count(ctx, Proposal, Proposal.status == "pending")
    if leases := _count(ctx, Lease, Lease.status == "active"):
        counts["leases"] = leases
    lists: dict[str, list[Any]] = {
        "failing": troubles,
        "running": running,
        "runtimes": [_runtime(each) for each in ctx.db.scalars(select(Runtime).order_by(Runtime.seq))],
        "not_deployed": [each.name for each in _newest(ctx, Backend, ~is_live)],
        "waiting": [_news(each) for each in _newest(ctx, Proposal, Proposal.status == "pending")],
        "turned_down": [_news(each) for each in _newest(ctx, Proposal, *_is_turned_down(ctx))],
    }
    shown = {key: rows[:_MOST_ROWS] for key, rows in lists.items()}

    def answer() -> api.Status:
        by_state: dict[str, list[str]] = {}
        for state, name in shown["running"]:
            by_state.setdefault(state, []).append(name)
        rows: dict[str, Any] = shown | {"running": by_state}
        return api.Status(
            user=ctx.caller.user,
            profile=ctx.caller.profile,
            server=ctx.workspace.url,
            sealed=sealed_for(ctx.caller),
            counts=counts,
            cut=[key for key in lists if len(shown[key]) < len(lists[key])],
            **rows,
        )

    while (request.brief or ctx.caller.is_agent) and _size(answer()) > _BRIEF_BYTES and any(shown.values()):
        greediest = max(
            (key for key in shown if shown[key]), key=lambda key: _size(shown[key]) / _SHARES[key]
        )
        shown[greediest].pop()
    return answer()


def _deployments(ctx: Context, *wanted: ColumnElement[bool]) -> list[Deployment]:
    """Those on protected runtimes come first, and then the newest."""
    rows = select(Deployment).where(deployments.visible(ctx), *wanted).order_by(Deployment.seq.desc())
    return sorted(ctx.db.scalars(rows), key=lambda each: not each.endpoint.runtime.protected)


def _state(deployment: Deployment, condition: Condition) -> str:
    return {"failed": "deploy_failed", "running": condition.health}.get(deployment.status, deployment.status)


def _trouble(ctx: Context, state: Any, deployment: Deployment, condition: Condition) -> api.Trouble:
    # That has the graph, the error and what changed, and agents may read it on every runtime.
    overview = f"ppl backend get {deployment.endpoint.backend_id}"
    return api.Trouble(
        name=deployment.endpoint.name,
        status=state,
        cause=first_line(condition.cause, _LONGEST_SENTENCE),
        failed_at=moment_if_any(condition.time),
        suggestion=overview if ctx.caller.is_agent else condition.suggestion or overview,
    )


def _runtime(runtime: Runtime) -> api.RuntimeState:
    if not runtime.protected:
        return api.RuntimeState(name=runtime.name, access="open")
    return api.RuntimeState(
        name=runtime.name, access="protected, open to agents" if runtime.open_to_agents else "protected"
    )


def _news(proposal: Proposal) -> api.ProposalNews:
    outcome = first_line(" ".join(proposal.outcome.split()), _LONGEST_SENTENCE)
    return api.ProposalNews(id=proposal.id, name=proposal.name, status=proposal.status, outcome=outcome)


def _is_turned_down(ctx: Context) -> list[ColumnElement[bool]]:
    later = aliased(Proposal)
    return [
        Proposal.status.in_(("rejected", "failed", "stale")),
        Proposal.user_id == ctx.caller.user_id,
        Proposal.decided_at > _recently(),
        ~exists().where(
            later.seq > Proposal.seq, later.name == Proposal.name, later.team_id == Proposal.team_id
        ),
    ]


def _newest(ctx: Context, kind: type[Backend | Proposal], *wanted: ColumnElement[bool]) -> list[Any]:
    """One more than is ever shown, which tells that the list was cut."""
    rows = select(kind).where(lookup.in_scope(ctx, kind), *wanted).order_by(kind.seq.desc())
    return list(ctx.db.scalars(rows.limit(_MOST_ROWS + 1)))


def _count(ctx: Context, kind: type[Record], *wanted: ColumnElement[bool]) -> int:
    return (
        ctx.db.scalar(select(func.count()).select_from(kind).where(lookup.in_scope(ctx, kind), *wanted)) or 0
    )


def _recently() -> float:
    return time.time() - _NEWS_SECONDS


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
