"""The server's own state, and stopping it."""

import os

from msgspec import UNSET
from sqlalchemy import select

from ppl import __version__, sandbox
from ppl.access.seals import Effect
from ppl.api import server as api
from ppl.api.requests import Change, Request
from ppl.runtime import collector
from ppl.services.context import Context, serves
from ppl.store.deployments import LIVE, Deployment
from ppl.store.people import User


@serves(api.STATUS)
def status(ctx: Context, request: Request) -> api.ServerStatus:
    gateway = ctx.workspace.gateway.attach()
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
    )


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
