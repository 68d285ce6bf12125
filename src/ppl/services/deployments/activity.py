"""A deployment's last hour, its history, and what a rollback would do."""

from collections import Counter

from ppl.access.roles import Role
from ppl.api import activity as api
from ppl.api.deployment import Get
from ppl.errors import STATUS_CODES, PplError
from ppl.runtime.reports import Failure, LastHour
from ppl.services import graphs
from ppl.services.context import Context, serves
from ppl.services.deployments import comparison, deploys, endpoints, health
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments.launch import Launch
from ppl.services.records.views import extended, moment, view
from ppl.store.deployments import LIVE, Deployment

_HISTORY = 10


@serves(api.GET)
def get(ctx: Context, request: Get) -> api.Activity:
    deployment = deployments.find(ctx, request.deployment)
    endpoint = deployment.endpoint
    hour = ctx.workspace.gateway.last_hour(deployment.id) if deployment.is_serving else LastHour()
    may_read = health.may_read_errors(ctx, deployment) and not request.withhold_errors
    launch = Launch.like(ctx, deployment, endpoint.runtime)
    history = endpoints.history(endpoint.backend, endpoint.runtime)
    return api.Activity(
        id=deployment.id,
        name=endpoint.name,
        minutes=[extended(each, api.Minute, start=moment(each.start)) for each in hour.minutes],
        # Texts are withheld first, or the groups would tell which of them are equal.
        errors=_grouped([each if may_read else health.withheld(each) for each in hour.failures]),
        history=[_history_row(each) for each in ctx.db.scalars(history.limit(_HISTORY))],
        rollback=_way_back(ctx, deployment),
        graph=graphs.typed_view(ctx, launch.graph, endpoint.backend.name, launch.signatures)[0],
    )


def _grouped(newest_first: list[Failure]) -> list[api.RepeatedError]:
    latest: dict[tuple[str, str, str], Failure] = {}
    counts: Counter[Failure] = Counter()
    for failure in newest_first:
        counts[latest.setdefault((failure.vertex, failure.code, failure.text), failure)] += 1
    return [
        extended(
            deployments.error_view(failure),
            api.RepeatedError,
            vertex=failure.vertex,
            count=count,
            refused=STATUS_CODES[failure.code] < 500 and failure.code != "overloaded",
        )
        for failure, count in counts.items()
    ]


def _history_row(deployment: Deployment) -> api.HistoryRow:
    return view(
        api.HistoryRow,
        deployment,
        kind="rollback" if deployment.is_rollback else "canary" if deployment.canary else "deploy",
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
