"""An endpoint's timeline, its errors and deployments, and what a rollback would do."""

import sqlite3
import time
from typing import Any

from ppl.access.roles import Role
from ppl.api import activity as api
from ppl.errors import PplError
from ppl.runtime.engine.histogram import Histogram
from ppl.runtime.history import Figures, History, Repeated
from ppl.services import graphs
from ppl.services.context import Context, serves
from ppl.services.deployments import comparison, deploys, endpoints, health
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments.launch import Launch
from ppl.services.records.views import extended, moment, view
from ppl.store.deployments import LIVE, Deployment

_FEWEST_DEPLOYMENTS, _MOST_DEPLOYMENTS = 10, 200
_MOST_ERRORS = 30


@serves(api.GET)
def get(ctx: Context, request: api.GetActivity) -> api.Activity:
    deployment = deployments.find(ctx, request.deployment)
    endpoint = deployment.endpoint
    step, periods = api.SPANS[request.span]
    since = (int(time.time()) // step - periods + 1) * step
    newest_first = endpoints.history(endpoint.backend, endpoint.runtime)
    rows = ctx.db.scalars(newest_first.limit(_MOST_DEPLOYMENTS)).all()
    previous = ctx.db.scalar(newest_first.where(Deployment.has_run, Deployment.seq < deployment.seq).limit(1))
    for each in endpoints.live_on(ctx, endpoint.backend, endpoint.runtime):
        ctx.workspace.gateway.save_history(each.id)
    history, warning = History(ctx.workspace.home, endpoint.id), ""
    try:
        timeline, errors = history.timeline(since, step), history.errors(since)
        before, after = (
            history.last_hour_of(each.id) if each else Figures() for each in (previous, deployment)
        )
    except (OSError, sqlite3.Error) as error:
        # The way back must still be shown, since a full disk may be the very incident.
        timeline, errors, before, after = {}, [], Figures(), Figures()
        warning = f"The history could not be read, so no calls or errors are shown: {error}."
    may_read = health.may_read_errors(ctx, deployment) and not request.withhold_errors
    launch = Launch.like(ctx, deployment, endpoint.runtime)
    return api.Activity(
        id=deployment.id,
        name=endpoint.name,
        period_seconds=step,
        minutes=[
            view(api.Period, each, start=moment(start), **_times(each))
            for start, each in timeline.items()
            if each.calls or each.health != "healthy"
        ],
        before=_served(previous, before) if previous else None,
        after=_served(deployment, after),
        errors=_grouped(errors, may_read),
        errors_withheld=not may_read,
        history=[
            _history_row(each)
            for place, each in enumerate(rows)
            if place < _FEWEST_DEPLOYMENTS or each.created_at >= since or each is deployment
        ],
        rollback=_way_back(ctx, deployment),
        graph=graphs.typed_view(ctx, launch.graph, endpoint.backend.name, launch.signatures)[0],
        warning=warning,
    )


def _times(figures: Figures) -> dict[str, Any]:
    durations = Histogram()
    durations.counts = figures.durations or durations.counts
    shares = {"median_ms": 0.5, "p95_ms": 0.95}
    return {key: round(1000 * durations.quantile(share), 3) for key, share in shares.items()}


def _served(deployment: Deployment, figures: Figures) -> api.Served:
    return view(
        api.Served, figures, deployment_id=deployment.id, revision=deployment.revision, **_times(figures)
    )


def _grouped(newest_first: list[Repeated], may_read: bool) -> list[api.RepeatedError]:
    """Withheld errors are grouped again, or the groups would tell which of their texts are equal."""
    groups: dict[tuple[str, ...], api.RepeatedError] = {}
    for each in newest_first:
        failure = each.latest if may_read else health.withheld(each.latest)
        new = extended(
            deployments.error_view(failure),
            api.RepeatedError,
            vertex=failure.vertex,
            count=0,
            first_at=moment(each.first_at),
            deployment_id=each.deployment_id,
            refused=each.is_refusal,
        )
        group = groups.setdefault((each.deployment_id, failure.vertex, failure.code, failure.text), new)
        group.count, group.first_at = group.count + each.count, min(group.first_at, new.first_at)
    kept = sorted(groups.values(), key=lambda group: group.refused)[:_MOST_ERRORS]
    return sorted(kept, key=lambda group: group.time, reverse=True)


def _history_row(deployment: Deployment) -> api.HistoryRow:
    return view(
        api.HistoryRow,
        deployment,
        kind="rollback" if deployment.is_rollback else "canary" if deployment.canary else "deploy",
        was_rolled_back=deployment.rolled_back_from,
    )


def _way_back(ctx: Context, deployment: Deployment) -> api.WayBack | None:
    backend, runtime = deployment.endpoint.backend, deployment.endpoint.runtime
    live = endpoints.live_on(ctx, backend, runtime)
    # From a live deployment, a rollback cancels the deploy under way, or else returns to the one before.
    to = live[-1].id if deployment.status in LIVE and live[-1].status == "deploying" else ""
    to = to if deployment.status in LIVE else deployment.id
    try:
        target = deploys.rollback_target(ctx, backend, runtime, to)
    except PplError as error:
        if error.code != "not_found":
            raise
        return None
    only_cancels = target.status in LIVE
    # The deployment that would end: the deploy being cancelled, or else the one that is running.
    leaving = live[-1] if only_cancels else endpoints.newest(ctx, backend, runtime, "running")
    old = Launch.like(ctx, leaving, runtime) if leaving else None
    new = Launch.like(ctx, target, runtime)
    role: Role = "maintainer" if runtime.protected else "developer"
    return api.WayBack(
        to=to or target.id,
        revision=target.revision if target.has_run else None,
        only_cancels=only_cancels,
        replacing=[each.id for each in live],
        changes=list(map(str, comparison.changes(old, new))),
        gains=[] if only_cancels else list(comparison.gains(old, new)),
        role=role,
        has_role=ctx.caller.has_role(backend.team_id, role),
    )
