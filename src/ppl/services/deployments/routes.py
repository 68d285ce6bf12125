"""The gateway's routing table, as the rows have it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.runtime.plan import ApplicationRoute, EndpointRoute, Routes
from ppl.store.applications import Application, Release
from ppl.store.deployments import Deployment


def current_routes(db: Session) -> Routes:
    endpoints = [
        EndpointRoute(
            id=each.endpoint_id,
            deployment_id=each.id,
            keys={**each.endpoint.old_keys, each.endpoint.key: None},
        )
        for each in db.scalars(select(Deployment).filter_by(status="running"))
    ]
    served = select(Application.key, Release).join(Release).where(Release.number == Application.release)
    applications = [
        ApplicationRoute(key=key, digest=release.digest, roles=release.roles)
        for key, release in db.execute(served.where(Application.trashed_at.is_(None)))
    ]
    return Routes(endpoints=endpoints, applications=applications)
