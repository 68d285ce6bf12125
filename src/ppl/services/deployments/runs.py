"""Schedules and continuous graphs: their runs, and pausing them."""

import time

from ppl.api import runs as api
from ppl.api.deployment import DeploymentRow, OnRuntime
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.runtime.run_log import Run, RunLog
from ppl.services.common import lookup
from ppl.services.context import Context, serves
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments import endpoints, health
from ppl.services.deployments.launch import Launch
from ppl.services.records.views import moment, moment_if_any, view
from ppl.store.backends import Backend


@serves(api.LIST)
def list_runs(ctx: Context, request: api.ListRuns) -> Page[api.RunRow]:
    backend = lookup.find(ctx, Backend, request.backend)
    deployment = endpoints.current(ctx, backend, endpoints.chosen_runtime(ctx, backend, request.runtime))
    runs = RunLog(ctx.workspace.home, deployment.endpoint_id).read() if deployment else []
    may_read = deployment is not None and health.may_read_errors(ctx, deployment)
    return lookup.page_of(ctx, request, [_row(run, may_read) for run in reversed(runs)])


@serves(api.PAUSE)
@serves(api.RESUME)
def switch(ctx: Context, request: OnRuntime) -> DeploymentRow:
    backend, runtime = endpoints.place(ctx, request)
    ctx.target = f"{backend.name}@{runtime.name} ({backend.id})"
    pauses, running = ctx.operation is api.PAUSE, endpoints.running(ctx, backend, runtime)
    # A deploy that is under way takes the same state, so that its start does not undo this.
    live = endpoints.live_on(ctx, backend, runtime)
    verb = "pause" if pauses else "resume"
    what = f"the {'source' if running.graph.continuous else 'schedule'} of {backend.name}"
    secrets = [each for one in live for each in Launch.like(ctx, one, runtime).secrets.values()]
    ctx.authorize(*endpoints.effects_of_starting(backend, runtime, verb, what, [] if pauses else secrets))
    if not running.has_trigger:
        raise PplError(
            "conflict",
            f"{running.endpoint.name} has no schedule and is not continuous, so there is nothing to {verb}.",
            suggestion="ppl docs get concepts/schedules",
        )
    for deployment in live:
        if deployment.has_trigger and deployment.is_paused != pauses:
            deployment.is_paused, deployment.scheduled_since = pauses, time.time()
    ctx.would(f"{verb} {what} on {runtime.name}")
    ctx.then(ctx.workspace.rollouts.publish_routes)
    return deployments.row(running)


def _row(run: Run, may_read: bool) -> api.RunRow:
    failure = run.failure and (run.failure if may_read else health.withheld(run.failure))
    return view(
        api.RunRow,
        run,
        time=moment(run.started_at),
        due_at=moment_if_any(run.due_at),
        seconds=run.seconds and round(run.seconds, 3),
        code=failure.code if failure else "",
        error=failure.text if failure else "",
    )
