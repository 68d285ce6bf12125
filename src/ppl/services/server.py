"""The server's own state, and stopping or restarting it."""

import hmac
import os
from collections.abc import Callable

from msgspec import UNSET
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl import __version__, sandbox
from ppl.access.seals import Effect, sealed
from ppl.api import server as api
from ppl.api.requests import Change, Request
from ppl.errors import PplError
from ppl.runtime import collector
from ppl.server_record import Asker, read_record
from ppl.services.context import Context, serves, serves_slowly
from ppl.store.assets import Secret
from ppl.store.deployments import LIVE, Deployment, Runtime
from ppl.store.people import User


@serves(api.STATUS)
def status(ctx: Context, request: Request) -> api.ServerStatus:
    # Read the flag first. A failed restart sets its error and then clears the flag, so no error is missed.
    is_restarting, error = ctx.workspace.is_restarting, ctx.workspace.restart_error
    gateway = ctx.workspace.gateway.attach()
    left_behind = ctx.workspace.rollouts.left_behind if ctx.caller.is_admin or ctx.caller.on_machine else {}
    return api.ServerStatus(
        running=True,
        pid=os.getpid(),
        url=ctx.workspace.url,
        sandbox=sandbox.level(),
        sandbox_gaps=[api.Gap(*gap) for gap in sandbox.gaps().items()] or UNSET,
        version=__version__,
        gateway_pid=gateway.pid if gateway else None,
        claimed=ctx.db.scalar(select(User.id).limit(1)) is not None,
        ignored_variables=ctx.workspace.ignored_variables or UNSET,
        spans_refused=collector.obstacle() or UNSET,
        restarting=is_restarting or UNSET,
        restart_error=_shown(ctx, error) if error else UNSET,
        restarted_without=sorted(left_behind.values()) or UNSET,
    )


def _shown(ctx: Context, error: PplError) -> api.RestartError:
    """It may quote what a worker printed, and anyone may ask for the status."""
    if ctx.caller.is_admin and not (ctx.caller.is_agent and is_guarded(ctx.db)):
        return api.RestartError(error.message, error.detail, str(error.suggestion))
    return api.RestartError("The server's log has the cause.", "", "")


@serves(api.STOP)
def stop(ctx: Context, request: Change) -> api.Stopped:
    live = ctx.db.scalars(select(Deployment).where(Deployment.status.in_(LIVE)))
    protected = [deployment.endpoint.name for deployment in live if deployment.endpoint.runtime.protected]
    effect = Effect("stop a server that runs something protected", None, detail=", ".join(protected))
    ctx.authorize(*[effect] if protected else [])
    if not ctx.caller.on_machine:
        ctx.caller.require_role(None, "admin")
    ctx.then(ctx.workspace.stop)
    return api.Stopped(running=False)


@serves_slowly(api.RESTART)
def restart(ctx: Context, request: api.Restart) -> Callable[[], api.ServerStatus]:
    caller, record = ctx.caller, read_record(ctx.workspace.home)
    effect = Effect("restart a server that guards production or a secret", None, proposable=False)
    with ctx.reading():
        ctx.check(*[effect] if is_guarded(ctx.db) else [])
    if not caller.on_machine:
        caller.require_role(None, "admin")
    if caller.is_agent and request.options.get("allow_unconfined"):
        raise sealed("run components unconfined", proposable=False)
    is_local = record and hmac.compare_digest(request.machine_token.encode(), record.machine_token.encode())
    if not is_local and (request.python or request.options or request.variables or request.unset):
        raise PplError(
            "forbidden", "Options and variables change only from the server's own machine and account."
        )
    asker = Asker(user_id=caller.user_id, user=caller.user, token_id=caller.token_id, profile=caller.profile)
    begin = ctx.workspace.prepare_restart(request, asker)

    def change() -> api.ServerStatus:
        ctx.authorize(*[effect] if is_guarded(ctx.db) else [])
        if ctx.workspace.is_restarting:
            raise PplError("conflict", "The server is already restarting.", suggestion="ppl server status")
        ctx.then(begin)
        return status(ctx, request)

    return change


def is_guarded(db: Session) -> bool:
    """Whether anything is protected, or a secret is kept from agents."""
    guarded = (
        select(Runtime.id).where(Runtime.protected),
        select(Secret.id).where(~Secret.agents | (Secret.header != "")),
    )
    return any(db.scalar(query.limit(1)) for query in guarded)
