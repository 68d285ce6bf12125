"""How much each deployment gets, and in which lane, as the rows say."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from ppl.graph.model import Replicas, Scaling, effective_replicas, starting_count
from ppl.runtime.policy import Policy, Quota, Range, Room
from ppl.runtime.reports import Lane
from ppl.services.common.runtimes import LOCAL_RUNTIME
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime

_DEFAULT_IDLE_SECONDS = 300


def current_policies(db: Session) -> dict[str, Policy]:
    live = select(Deployment).where(Deployment.status.in_(LIVE)).options(undefer(Deployment.graph))
    return {deployment.id: policy_of(db, deployment) for deployment in db.scalars(live)}


def policy_of(db: Session, deployment: Deployment) -> Policy:
    runtime = deployment.endpoint.runtime
    vertices = deployment.graph.vertices.items()
    replicas = {name: effective_replicas(vertex, runtime.id) for name, vertex in vertices}
    ranges = {name: found for name, each in replicas.items() if (found := _range(each, runtime))}
    return Policy(
        replicas={name: starting_count(each) for name, each in replicas.items()},
        ranges=ranges,
        room=_room(db, runtime) if ranges else Room(),
        quota=_quota(runtime),
        hides_tracebacks=runtime.protected,
    )


def trial_policy(db: Session) -> Policy:
    """A trial runs on the server's own machine, within the bounds of the runtime `local`."""
    return Policy(quota=_quota(db.scalars(select(Runtime).filter_by(name=LOCAL_RUNTIME)).one()))


def lane_of(is_protected: bool) -> Lane:
    return "production" if is_protected else "drafts"


def _range(replicas: Replicas, runtime: Runtime) -> Range | None:
    if isinstance(replicas, Scaling):
        idle = replicas.idle or runtime.idle or _DEFAULT_IDLE_SECONDS
        return Range(min=replicas.min, max=replicas.max, idle=idle)
    return Range(min=0, max=replicas, idle=runtime.idle) if runtime.idle else None


def _room(db: Session, runtime: Runtime) -> Room:
    if runtime.max_workers is None:
        return Room(runtime_id=runtime.id)
    there = (Endpoint.runtime_id == runtime.id, Deployment.status.in_(LIVE))
    kept = db.scalar(select(func.sum(Deployment.workers)).join(Endpoint).where(*there))
    return Room(runtime_id=runtime.id, spare_workers=runtime.max_workers - int(kept or 0))


def _quota(runtime: Runtime) -> Quota:
    return Quota(memory=runtime.max_memory or 0, cache=runtime.max_cache or 0)
