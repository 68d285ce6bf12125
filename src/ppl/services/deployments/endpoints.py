"""A backend on a runtime: which one a request means, what runs there, and who may reach it."""

import secrets
import time
from collections.abc import Iterable
from typing import Protocol

from msgspec import UNSET, UnsetType
from sqlalchemy import Select, select

from ppl.access.seals import Effect
from ppl.errors import PplError
from ppl.services import secret
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.store.applications import Application, Release
from ppl.store.assets import Secret
from ppl.store.backends import Backend
from ppl.store.deployments import LIVE, Deployment, DeploymentStatus, Endpoint, Runtime
from ppl.store.domains import Domain
from ppl.suggestions import SealedCommand, WithFlag


class Placed(Protocol):
    """A request about a backend on a runtime."""

    backend: str
    runtime: str


def new_key() -> str:
    return secrets.token_hex(16)


def _of(backend: Backend) -> Select[Deployment]:
    return select(Deployment).join(Endpoint).where(Endpoint.backend_id == backend.id)


def live_deployments(ctx: Context, backend: Backend) -> list[Deployment]:
    return list(ctx.db.scalars(_of(backend).where(Deployment.status.in_(LIVE)).order_by(Deployment.seq)))


def history(backend: Backend, runtime: Runtime) -> Select[Deployment]:
    """Every deployment there, newest first."""
    return _of(backend).where(Endpoint.runtime_id == runtime.id).order_by(Deployment.seq.desc())


def live_on(ctx: Context, backend: Backend, runtime: Runtime) -> list[Deployment]:
    return [each for each in live_deployments(ctx, backend) if each.endpoint.runtime_id == runtime.id]


def draining_on(ctx: Context, backend: Backend, runtime: Runtime) -> list[Deployment]:
    return list(ctx.db.scalars(history(backend, runtime).where(Deployment.status == "tearing_down")))


def chosen_runtime(
    ctx: Context, backend: Backend | None, reference: str, *, may_guess: bool = False
) -> Runtime:
    """`may_guess` lets the error of a change suggest a runtime.

    Agents follow a suggestion without thinking, so it must never pick what to stop, roll back or copy onto.
    """
    if reference:
        return lookup.find(ctx, Runtime, reference)
    deployments = live_deployments(ctx, backend) if backend else []
    live = {each.endpoint.runtime.name: each.endpoint.runtime for each in deployments}
    if len(live) > 1:
        unprotected = [name for name, runtime in live.items() if not runtime.protected]
        guess = unprotected[0] if unprotected and (may_guess or not ctx.changes) else "RUNTIME"
        raise PplError(
            "ambiguous",
            f"The backend runs on several runtimes ({', '.join(live)}), so one must be named.",
            suggestion=WithFlag("--runtime", guess),
            fields={"runtime": f"one of {', '.join(live)}"},
        )
    return next(iter(live.values()), None) or lookup.find(ctx, Runtime, LOCAL_RUNTIME)


def place(ctx: Context, request: Placed, *, may_guess: bool = False) -> tuple[Backend, Runtime]:
    """The backend that a request changes or calls, and the runtime that it means."""
    backend = lookup.owned(ctx, Backend, request.backend)
    return backend, chosen_runtime(ctx, backend, request.runtime, may_guess=may_guess)


def find(ctx: Context, backend: Backend, runtime: Runtime) -> Endpoint | None:
    return ctx.db.scalar(select(Endpoint).filter_by(backend_id=backend.id, runtime_id=runtime.id))


def ensure(ctx: Context, backend: Backend, runtime: Runtime) -> Endpoint:
    endpoint = find(ctx, backend, runtime)
    if endpoint is None:
        endpoint = Endpoint(backend=backend, runtime=runtime, key=new_key())
        ctx.db.add(endpoint)
        ctx.db.flush()
    return endpoint


def applications_reaching(ctx: Context, endpoint: Endpoint) -> list[Application]:
    """Those in the trash too, since they come back with their URLs."""
    served = select(Application, Release.roles).join(Release).where(Release.number == Application.release)
    return [application for application, roles in ctx.db.execute(served) if endpoint.id in roles.values()]


def domains_reaching(ctx: Context, endpoint: Endpoint) -> list[Domain]:
    """Its own, and those of the applications that call it."""
    applications = [each.id for each in applications_reaching(ctx, endpoint)]
    leads_here = (Domain.endpoint_id == endpoint.id) | Domain.application_id.in_(applications)
    return list(
        ctx.db.scalars(select(Domain).filter_by(trashed_at=None).where(leads_here).order_by(Domain.seq))
    )


def newest(
    ctx: Context, backend: Backend, runtime: Runtime, *statuses: DeploymentStatus
) -> Deployment | None:
    """Its newest deployment in one of these states, or in any."""
    there = history(backend, runtime)
    wanted = there.where(Deployment.status.in_(statuses)) if statuses else there
    return ctx.db.scalar(wanted.limit(1))


def current(ctx: Context, backend: Backend, runtime: Runtime) -> Deployment | None:
    """What runs there, or else the last deployment that was made there."""
    return newest(ctx, backend, runtime, "running") or newest(ctx, backend, runtime)


def running(ctx: Context, backend: Backend, runtime: Runtime) -> Deployment:
    if deployment := newest(ctx, backend, runtime, "running"):
        return deployment
    raise not_deployed(backend, runtime)


def not_deployed(backend: Backend, runtime: Runtime) -> PplError:
    deploy = f"ppl backend deploy {backend.id} --runtime {runtime.id}"
    return PplError(
        "not_found",
        f"{backend.name} is not running on {runtime.name}.",
        suggestion=SealedCommand(deploy) if runtime.protected else deploy,
    )


def effects_of_changing(backend: Backend, runtime: Runtime, action: str, detail: str = "") -> list[Effect]:
    effect = Effect(f"{action} on the protected runtime {runtime.name}", backend.team_id, detail=detail)
    return [effect] if runtime.protected else []


def effects_of_starting(
    backend: Backend, runtime: Runtime, verb: str, code: str, bound: Iterable[Secret], detail: str = ""
) -> list[Effect]:
    """Starting code is sealed on a protected runtime, and anywhere with a secret that agents may not read."""
    return [
        *effects_of_changing(backend, runtime, f"{verb} {code}", detail),
        *secret.effects_of_starting_with(bound, f"{code} on {runtime.name}", proposable=True),
    ]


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


def site_url_if_reachable(ctx: Context, deployment: Deployment) -> str | UnsetType:
    is_shown = deployment.is_web_app and may_reach(ctx, deployment.endpoint)
    return ctx.workspace.gateway.site_url(deployment.endpoint.key) if is_shown else UNSET
