"""Which deployments must let go of their volumes before another starts."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.graph.volumes import contested
from ppl.store.deployments import Deployment


def in_the_way(db: Session, new: Deployment) -> list[str]:
    if new.status != "deploying":
        return []
    earlier = select(Deployment).where(
        Deployment.endpoint_id == new.endpoint_id, Deployment.status.in_(["running", "tearing_down"])
    )
    return [old.id for old in db.scalars(earlier) if contested(old.graph, new.graph)]
