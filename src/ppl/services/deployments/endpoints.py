"""A backend on a runtime: which one a request means, what runs there, and who may reach it."""

import secrets
import time

from msgspec import UNSET, UnsetType
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api.backend import Apply
from ppl.api.deployment import Call, Deploy
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.workspace import LOCAL_RUNTIME
from ppl.store.backends import Backend
from ppl.store.deployments import LIVE, Deployment, DeploymentStatus, Endpoint, Runtime
from ppl.suggestions import (
    WithFlag,
)


def new_key() -> str:
    return secrets.token_hex(16)


def live_deployments(ctx: Context, backend: Backend) -> list[Deployment]:
    live = (
        select(Deployment)
        .join(Endpoint)
        .where(Endpoint.backend_id == backend.id, Deployment.status.in_(LIVE))
    )
    return list(ctx.db.scalars(live.order_by(Deployment.seq)))


def chosen_runtime(ctx: Context, backend: Backend | None, reference: str) -> Runtime:
    if reference:
        return lookup.find(ctx, Runtime, reference)
    deployments = live_deployments(ctx, backend) if backend else []
    live = {each.endpoint.runtime.name: each.endpoint.runtime for each in deployments}
    if len(live) > 1:
        unprotected = [name for name, runtime in live.items() if not runtime.protected]
        raise PplError(
            "ambiguous",
            f"The backend runs on several runtimes ({', '.join(live)}), so one must be named.",
            suggestion=WithFlag(
                "--runtime", unprotected[0] if unprotected and _may_guess(ctx) else "RUNTIME"
            ),
            fields={"runtime": f"one of {', '.join(live)}"},
        )
    return next(iter(live.values()), None) or lookup.find(ctx, Runtime, LOCAL_RUNTIME)


def _may_guess(ctx: Context) -> bool:
    """A suggestion is followed unread, so it never picks what to stop, roll back or copy onto."""
    request = ctx.request
    return (
        not ctx.changes
        or isinstance(request, Call | Apply)
        or (isinstance(request, Deploy) and not request.source)
    )


def find(ctx: Context, backend: Backend, runtime: Runtime) -> Endpoint | None:
    return ctx.db.scalar(select(Endpoint).filter_by(backend_id=backend.id, runtime_id=runtime.id))


def ensure(ctx: Context, backend: Backend, runtime: Runtime) -> Endpoint:
    endpoint = find(ctx, backend, runtime)
    if endpoint is None:
        endpoint = Endpoint(backend=backend, runtime=runtime, key=new_key())
        ctx.db.add(endpoint)
        ctx.db.flush()
    return endpoint


def newest(
    ctx: Context, backend: Backend, runtime: Runtime, *statuses: DeploymentStatus
) -> Deployment | None:
    """Its newest deployment in one of these states, or in any."""
    there = (
        select(Deployment)
        .join(Endpoint)
        .where(Endpoint.backend_id == backend.id, Endpoint.runtime_id == runtime.id)
    )
    wanted = there.where(Deployment.status.in_(statuses)) if statuses else there
    return ctx.db.scalar(wanted.order_by(Deployment.seq.desc()).limit(1))


def running(ctx: Context, backend: Backend, runtime: Runtime) -> Deployment:
    if deployment := newest(ctx, backend, runtime, "running"):
        return deployment
    raise not_deployed(backend, runtime)


def not_deployed(backend: Backend, runtime: Runtime) -> PplError:
    return PplError(
        "not_found",
        f"{backend.name} is not running on {runtime.name}.",
        suggestion=f"ppl backend deploy {backend.id} --runtime {runtime.id}",
    )


def effects_of_changing(backend: Backend, runtime: Runtime, action: str, detail: str = "") -> list[Effect]:
    effect = Effect(f"{action} on the protected runtime {runtime.name}", backend.team_id, detail=detail)
    return [effect] if runtime.protected else []


def effects_of_reaching(backend: Backend, runtime: Runtime, action: str) -> list[Effect]:
    action = f"{action} {backend.name} on the protected runtime {runtime.name}"
    effect = Effect(action, backend.team_id, confirm=False, proposable=False)
    return [effect] if runtime.closed_to_agents else []


def may_reach(ctx: Context, endpoint: Endpoint) -> bool:
    """Whether a read that is open to all may include what only a caller of the endpoint should see."""
    caller, team_id = ctx.caller, endpoint.backend.team_id
    if not endpoint.runtime.closed_to_agents:
        return caller.has_role(team_id, "developer")
    return (
        not caller.is_agent and caller.has_role(team_id, "maintainer") and time.time() < caller.commit_until
    )


def url_if_reachable(ctx: Context, endpoint: Endpoint) -> str | UnsetType:
    return ctx.workspace.gateway.url(endpoint.key) if may_reach(ctx, endpoint) else UNSET
