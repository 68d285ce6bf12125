"""Deploy, restart, rollback and undeploy. Each writes rows, and waits for the gateway to follow them."""

import time
from concurrent import futures

from sqlalchemy import select

from ppl import limits
from ppl.api import deployment as api
from ppl.errors import PplError
from ppl.services import graphs
from ppl.services.common import confinement, lookup, runtimes
from ppl.services.context import Context, serves
from ppl.services.deployments import canaries, comparison, endpoints, rules, suspects, volumes
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments.health import conditions, resume_command
from ppl.services.deployments.launch import Launch
from ppl.services.records import uses
from ppl.services.records.views import extended, lines_of
from ppl.store.backends import Backend
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime

# An undeploy waits this long for open calls, and then leaves them to finish by themselves.
_STOP_WAIT_SECONDS = 10


@serves(api.DEPLOY)
@serves(api.REDEPLOY)
def deploy(ctx: Context, request: api.Deploy) -> api.Deployed:
    backend, runtime = _place(ctx, request, "deploy", may_guess=not request.source)
    launch = launch_of(ctx, backend, runtime, request)
    deployed = _start(ctx, launch, request.timeout, "deploy", canaries.terms_of(request))
    rules.hold_direct_deploy(ctx, launch, deployments.find(ctx, deployed.id), request.override)
    return deployed


@serves(api.RESTART)
def restart(ctx: Context, request: api.Restart) -> api.Deployed:
    backend, runtime = _place(ctx, request, "restart")
    return _start(
        ctx, Launch.like(ctx, endpoints.running(ctx, backend, runtime), runtime), request.timeout, "restart"
    )


@serves(api.ROLLBACK)
def rollback(ctx: Context, request: api.Rollback) -> api.Deployed:
    """Cancels any deploy that is under way. Without `--to`, that is all it then does."""
    backend, runtime = _place(ctx, request, "roll back")
    if request.replacing not in (None, [each.id for each in endpoints.live_on(ctx, backend, runtime)]):
        message = f"What runs as {backend.name}@{runtime.name} has changed, so nothing was rolled back."
        raise PplError("stale", message, suggestion=f"ppl deployment list --backend {backend.id}")
    target = rollback_target(ctx, backend, runtime, request.to)
    starting = endpoints.newest(ctx, backend, runtime, "deploying")
    if starting and (
        target.status in LIVE or not (starting.is_rollback and _runs(starting) == _runs(target))
    ):
        action = f"cancel the {_kind(starting)} of revision {starting.revision} of {backend.name}"
        ctx.authorize(*endpoints.effects_of_changing(backend, runtime, action))
        is_only_step = target.status in LIVE
        ctx.target += f", cancelling revision {starting.revision}"
        cancelled = _stop(ctx, [starting])
        ctx.warn(f"The {_kind(starting)} of revision {starting.revision} ({starting.id}) is cancelled.")
        if target is starting:
            return cancelled
        if is_only_step:
            url = endpoints.url_if_reachable(ctx, target.endpoint)
            site_url = endpoints.site_url_if_reachable(ctx, target)
            return extended(deployments.row(target), api.Deployed, url=url, site_url=site_url)
    return _start(ctx, Launch.like(ctx, target, runtime), request.timeout, "roll back to")


@serves(api.UNDEPLOY)
def undeploy(ctx: Context, request: api.OnRuntime) -> api.Deployed:
    backend, runtime = _place(ctx, request, "stop")
    ctx.authorize(*endpoints.effects_of_changing(backend, runtime, f"stop {backend.name}"))
    live = endpoints.live_on(ctx, backend, runtime) + endpoints.draining_on(ctx, backend, runtime)
    if not live:
        error = endpoints.not_deployed(backend, runtime)
        error.suggestion = f"ppl deployment list --backend {backend.id}"
        raise error
    uses.moved(ctx.db, uses.place(backend.id, runtime.id), f"{live[0].endpoint.name} was undeployed.")
    ctx.target += f", revision {live[0].revision}"
    return _stop(ctx, live)


@serves(api.STOP)
def stop(ctx: Context, request: api.Stop) -> api.Deployed:
    deployment = deployments.find(ctx, request.deployment)
    backend, runtime = lookup.owned(ctx, Backend, deployment.endpoint.backend_id), deployment.endpoint.runtime
    ctx.target = f"{deployment.endpoint.name} ({deployment.id})"
    action = f"fail the open calls of revision {deployment.revision} of {backend.name}"
    ctx.authorize(*endpoints.effects_of_changing(backend, runtime, action))
    if deployment.status in LIVE:
        raise PplError(
            "conflict",
            f"{deployment.id} is {deployment.status}, and only a deployment that drains can be stopped.",
            detail="`ppl backend undeploy` makes it drain.",
            suggestion=f"ppl deployment list --backend {backend.id} --status tearing_down",
        )
    result = extended(deployments.row(deployment), api.Deployed)

    def end() -> None:
        ctx.workspace.rollouts.end_drain(deployment.id)
        result.status = _reread(ctx, deployment).status

    if deployment.status == "tearing_down":
        ctx.work.boundary.touch(deployment)
        ctx.would(action)
        ctx.then(end)
    return result


def launch_of(ctx: Context, backend: Backend, runtime: Runtime, request: api.Deploy) -> Launch:
    if not request.source:
        revision = backend.revision if request.revision is None else request.revision
        return Launch(ctx, backend, runtime, revision, graphs.at_revision(ctx, backend, revision))
    if request.revision is not None:
        raise PplError(
            "usage", "Give --revision or --from, not both.", fields={"from": "not with --revision"}
        )
    return Launch.like(ctx, source_of(ctx, backend, request.source), runtime)


def source_of(ctx: Context, backend: Backend, reference: str) -> Deployment:
    """What runs on a runtime. A proposal names the deployment itself, which may have ended since."""
    named = (
        select(Deployment).join(Endpoint).where(Deployment.id == reference, Endpoint.backend_id == backend.id)
    )
    return ctx.db.scalar(named) or endpoints.running(ctx, backend, lookup.find(ctx, Runtime, reference))


def rollback_target(ctx: Context, backend: Backend, runtime: Runtime, reference: str) -> Deployment:
    """During a deploy this is what still runs, or the deploy itself if nothing does."""
    starting = endpoints.newest(ctx, backend, runtime, "deploying")
    if starting and (reference == starting.id or not (reference or starting.is_rollback)):
        return endpoints.newest(ctx, backend, runtime, "running") or starting
    earlier = endpoints.history(backend, runtime).where(Deployment.has_run)
    listing = f"ppl deployment list --backend {backend.id} --runtime {runtime.id}"
    if reference:
        if target := ctx.db.scalar(earlier.where(Deployment.id == reference)):
            return target
        raise lookup.missing(
            f"deployment that ran as {backend.name}@{runtime.name} called", reference, suggestion=listing
        )
    # Skip deployments with the same code as the running one, or as one that was rolled back from.
    passed_over = []
    for candidate in ctx.db.scalars(earlier):
        ran = _runs(candidate)
        if candidate.status == "running" or candidate.rolled_back_from:
            passed_over.append(ran)
        elif ran not in passed_over:
            return candidate
    raise PplError(
        "not_found",
        f"{backend.name} has no earlier deployment on {runtime.name} to go back to.",
        suggestion=listing,
    )


def _place(
    ctx: Context, request: endpoints.Placed, verb: str, *, may_guess: bool = False
) -> tuple[Backend, Runtime]:
    backend, runtime = endpoints.place(ctx, request, may_guess=may_guess)
    ctx.target = f"{backend.name}@{runtime.name} ({backend.id})"
    # Elsewhere the check waits for the graph's secrets, since `sealed` is reported before `not_in_profile`.
    if runtime.protected:
        ctx.check(*endpoints.effects_of_changing(backend, runtime, f"{verb} {backend.name}"))
    return backend, runtime


def _start(
    ctx: Context, launch: Launch, timeout: float, verb: str, terms: canaries.Terms | None = None
) -> api.Deployed:
    backend, runtime = launch.backend, launch.runtime
    current = endpoints.newest(ctx, backend, runtime, "running")
    code = f"revision {launch.revision} of {backend.name}"
    ctx.target += f", revision {launch.revision}"
    if terms and current:
        code += f", as {terms},"
    detail = _changes(ctx, current, launch) if runtime.protected else ""
    ctx.authorize(
        *endpoints.effects_of_starting(backend, runtime, verb, code, launch.secrets.values(), detail),
        *volumes.effects_of_opening(ctx, launch, code),
    )
    if (deployment := _joined(ctx, launch, terms if current else None)) is None:
        deployment = _add(ctx, launch, timeout)
        _hand_on_trigger(ctx, current, deployment)
        if terms:
            canaries.make_canary(ctx, deployment, terms)
    ctx.target, ctx.deployment_id = f"{ctx.target} as {deployment.id}", deployment.id
    ctx.warn(*confinement.warnings())
    replacing = f", in place of revision {current.revision}" if current else ""
    ctx.would(f"{verb} {code} on {runtime.name}{replacing}")
    result = extended(deployments.row(deployment), api.Deployed, canary=canaries.view(deployment))

    def wait() -> None:
        ctx.workspace.rollouts.bring_up(deployment.id, ctx.work.peer.progress).wait()
        outcome = _reread(ctx, deployment)
        if outcome.failure and not outcome.has_run:
            error = PplError.from_envelope(outcome.failure)
            with ctx.reading():
                changes = suspects.changes_before(ctx, _reread(ctx, deployment))
            serving = f"Revision {current.revision} still serves." if current else ""
            error.detail = lines_of(error.detail, changes, serving)
            raise error
        if not (outcome.has_run or outcome.is_watched):
            message = f"{outcome.endpoint.name} was cancelled or undeployed before it was ready."
            raise PplError("deploy_failed", message, suggestion=f"ppl deployment get {outcome.id}")
        if runtime.ray and (report := ctx.workspace.gateway.health().get(outcome.id)):
            ctx.warn(*report.warnings)
        result.status, result.url = outcome.status, endpoints.url_if_reachable(ctx, outcome.endpoint)
        result.site_url = endpoints.site_url_if_reachable(ctx, outcome)
        result.canary = canaries.view(outcome)
        _warn_of_drains(ctx, outcome.endpoint)

    ctx.then(wait)
    return result


def _joined(ctx: Context, launch: Launch, terms: canaries.Terms | None) -> Deployment | None:
    """The same deploy, already under way. Another one under way is a conflict."""
    starting = endpoints.newest(ctx, launch.backend, launch.runtime, "deploying")
    if starting is None:
        return None
    if (_runs(starting), canaries.terms_in(starting)) == (_runs(launch), terms) and not ctx.work.proposal_id:
        return starting
    state = "is still a canary of" if starting.canary else "is still being deployed as"
    cancel = f"ppl backend rollback {launch.backend.id} --runtime {launch.runtime.id} --to {starting.id}"
    raise PplError(
        "conflict",
        f"Revision {starting.revision} {state} {starting.endpoint.name}.",
        detail=f"Wait for it, or cancel it while the old one serves on: {cancel}",
        suggestion=f"ppl deployment get {starting.id}",
    )


def _kind(starting: Deployment) -> str:
    return "canary" if starting.canary else "deploy"


def _runs(what: Deployment | Launch) -> tuple[int, dict[str, str]]:
    return what.revision, what.content_ids


def _stop(ctx: Context, live: list[Deployment]) -> api.Deployed:
    for deployment in live:
        deployment.status = "tearing_down"
        ctx.would(f"stop revision {deployment.revision} of {deployment.endpoint.name}")
    result = extended(deployments.row(live[0]), api.Deployed)

    def wait() -> None:
        tasks = {each.id: ctx.workspace.rollouts.tear_down(each.id) for each in live}
        futures.wait([task.outcome for task in tasks.values()], _STOP_WAIT_SECONDS)
        busy = _warn_of_drains(ctx, live[0].endpoint)
        for deployment_id in tasks.keys() - busy:
            tasks[deployment_id].wait()
        # The backend has not stopped while an older deployment of it still runs.
        if busy.isdisjoint(tasks):
            result.status = _reread(ctx, live[0]).status

    ctx.then(wait)
    return result


def _warn_of_drains(ctx: Context, endpoint: Endpoint) -> set[str]:
    """Names each deployment that has left the endpoint but still answers calls, and gives their ids."""
    with ctx.reading():
        draining = endpoints.draining_on(ctx, endpoint.backend, endpoint.runtime)
        found = conditions(ctx, draining)
    busy = [each for each in draining if found[each.id].open_calls]
    for each in busy:
        ctx.warn(
            f"Revision {each.revision} is still answering calls ({found[each.id].open_calls} open)."
            f" To end them now: ppl deployment stop {each.id}"
        )
    return {each.id for each in busy}


def _add(ctx: Context, launch: Launch, timeout: float) -> Deployment:
    deployment = Deployment(
        endpoint=endpoints.ensure(ctx, launch.backend, launch.runtime),
        status="deploying",
        revision=launch.revision,
        graph=launch.graph,
        content_ids=launch.content_ids,
        workers=launch.workers,
        setup_timeout=timeout,
        is_web_app=launch.is_web_app,
        is_rollback=ctx.operation is api.ROLLBACK,
        proposal_id=ctx.work.proposal_id,
        created_by=ctx.caller.user,
        profile=ctx.caller.profile,
    )
    opened = volumes.provide(ctx, launch)
    with suspects.explaining_refusal(ctx, launch):
        plan = launch.plan(deployment.id)
    limits.WORKERS.check(launch.most_workers, "The graph")
    # What it replaces does not count, or a full runtime could never be redeployed.
    runtimes.require_room(
        ctx, launch.runtime, "The graph", launch.workers, but_endpoint=deployment.endpoint.id
    )
    deployment.encrypted_plan = ctx.workspace.vault.encrypt_json(plan)
    deployment.caches = sorted(plan.caches)
    ctx.db.add(deployment)
    ctx.db.flush()
    uses.record(ctx.db, deployment.id, launch.used_ids | {volume.id for volume in opened})
    return deployment


def _hand_on_trigger(ctx: Context, current: Deployment | None, new: Deployment) -> None:
    """A deploy neither ends a pause nor loses a run that is due."""
    new.scheduled_since = time.time()
    if not (current and new.has_trigger):
        return
    was, now = current.schedule, new.schedule
    if was and now and (was.cron, was.timezone) == (now.cron, now.timezone):
        new.scheduled_since = current.scheduled_since
    new.is_paused = current.is_paused
    if new.is_paused:
        ctx.warn(f"It stays paused until: {resume_command(new)}")


def _changes(ctx: Context, current: Deployment | None, launch: Launch) -> str:
    old = Launch.like(ctx, current, launch.runtime) if current else None
    lines = map(str, comparison.changes(old, launch))
    heading = f"It replaces revision {current.revision}." if current else "Nothing runs there now."
    return "\n".join([heading, *lines])


def _reread(ctx: Context, deployment: Deployment) -> Deployment:
    with ctx.reading():
        return ctx.db.get_one(Deployment, deployment.seq)
