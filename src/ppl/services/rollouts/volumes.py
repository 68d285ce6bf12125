"""Which deployments must let go of their volumes before another starts."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.graph.model import Graph
from ppl.store.deployments import Deployment


def in_the_way(db: Session, new: Deployment) -> list[str]:
    if new.status != "deploying":
        return []
    earlier = select(Deployment).where(
        Deployment.endpoint_id == new.endpoint_id, Deployment.status.in_(["running", "tearing_down"])
    )
    return [old.id for old in db.scalars(earlier) if contested(old.graph, new.graph)]


def contested(old: Graph, new: Graph) -> set[str]:
    """The names of the volumes that both have, unless both allow an overlap."""
    return (_names(old) & _names(new)) & (_names(old, overlap=False) | _names(new, overlap=False))


def _names(graph: Graph, *, overlap: bool = True) -> set[str]:
    vertices = (vertex for vertex in graph.vertices.values() if overlap or not vertex.overlap)
    return {name for vertex in vertices for name in vertex.volumes}
