"""Which URL leads where, as the rows say."""

import time
from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from ppl.api.fields import seconds_in
from ppl.runtime.routes import ApplicationRoute, EndpointRoute, Key, Rate, Recorded, Routes
from ppl.services.deployments import watching
from ppl.store.applications import Application, Release
from ppl.store.deployments import CallerKey, Deployment, Endpoint, Runtime

_RELEASES_KEPT = 3


def current_routes(db: Session) -> Routes:
    canaries, callers = watching.watched(db), _caller_keys(db)
    endpoints = [
        EndpointRoute(
            id=each.endpoint_id,
            name=each.endpoint.name,
            title=each.endpoint.backend.display_name,
            keys=[
                Key.of(each.endpoint.key),
                *(Key.of(key, end) for key, end in each.endpoint.old_keys.items()),
                *callers[each.endpoint_id],
            ],
            targets=watching.targets_of(each, canaries),
            recorded=_recorded(each.endpoint.runtime),
            cors=each.graph.cors,
        )
        for each in db.scalars(
            select(Deployment).filter_by(status="running").options(undefer(Deployment.graph))
        )
    ]
    served = select(Application.key, Release).join(Release).where(Release.number == Application.release)
    applications = [
        ApplicationRoute(key=key, digest=release.digest, earlier=_earlier(db, release), roles=release.roles)
        for key, release in db.execute(served.where(Application.trashed_at.is_(None)))
    ]
    return Routes(endpoints=endpoints, applications=applications)


def _caller_keys(db: Session) -> dict[str, list[Key]]:
    """Those that work, by endpoint id."""
    found = defaultdict(list)
    has_time = CallerKey.expires_at.is_(None) | (CallerKey.expires_at > time.time())
    for key in db.scalars(select(CallerKey).filter_by(is_revoked=False).where(has_time)):
        calls, _, unit = (key.rate or "").partition("/")
        rate = Rate(int(calls), seconds_in(f"1{unit}")) if key.rate else None
        found[key.endpoint_id].append(Key(key.digest, key.expires_at, key.id, rate))
    return found


def _earlier(db: Session, served: Release) -> list[str]:
    """The digests of the application's other recent releases, whose files open tabs may still load.

    If `served` calls a protected runtime, releases that call none are left out: an agent may have made them.
    """
    others = (
        select(Release).filter_by(application_id=served.application_id).where(Release.number != served.number)
    )
    releases = db.scalars(others.order_by(Release.number.desc()).limit(_RELEASES_KEPT)).all()
    protected = set(db.scalars(select(Endpoint.id).join(Endpoint.runtime).where(Runtime.protected)))
    if protected.intersection(served.roles.values()):
        releases = [each for each in releases if protected.intersection(each.roles.values())]
    return [each.digest for each in releases]


def _recorded(runtime: Runtime) -> Recorded | None:
    return Recorded(runtime_id=runtime.id, calls=runtime.record) if runtime.record else None
