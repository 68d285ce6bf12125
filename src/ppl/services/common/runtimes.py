"""The default runtime, and how full a runtime is."""

from sqlalchemy import func, select

from ppl.services.context import Context
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime

LOCAL_RUNTIME = "local"


def load(ctx: Context, runtime: Runtime, *, but_endpoint: str = "") -> tuple[int, int]:
    """How many deployments are live on it, and how many workers they have."""
    totals = select(func.count(), func.coalesce(func.sum(Deployment.workers), 0)).join(Endpoint)
    there = (Endpoint.runtime_id == runtime.id, Endpoint.id != but_endpoint, Deployment.status.in_(LIVE))
    deployments, workers = ctx.db.execute(totals.where(*there)).one()
    return deployments, int(workers)
