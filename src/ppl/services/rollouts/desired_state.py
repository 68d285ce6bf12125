"""What the rows say the gateway should have: which URL leads where, and how much each deployment gets."""

import time
from collections import defaultdict

from msgspec.structs import replace
from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from ppl.api.fields import seconds_in
from ppl.graph.model import Replicas, Scaling, effective_replicas, starting_count
from ppl.graph.volumes import contested
from ppl.runtime.policy import Policy, Quota, Range, Room
from ppl.runtime.reports import Lane
from ppl.runtime.routes import (
    ApplicationRoute,
    EndpointRoute,
    Key,
    Rate,
    Recorded,
    Routes,
    SiteRoute,
    Trigger,
    digest_of,
)
from ppl.runtime.site_names import secret_label
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.rollouts import canary_watch
from ppl.store.applications import Application, Release
from ppl.store.deployments import LIVE, CallerKey, Deployment, Endpoint, Runtime
from ppl.store.domains import Domain

_RELEASES_KEPT = 3
_DEFAULT_IDLE_SECONDS = 300


def current_routes(db: Session) -> Routes:
    canaries, callers = canary_watch.watched(db), _caller_keys(db)
    domains = db.scalars(select(Domain).filter_by(trashed_at=None)).all()
    running = db.scalars(
        select(Deployment).filter_by(status="running").options(undefer(Deployment.graph))
    ).all()
    endpoints = [
        EndpointRoute(
            id=each.endpoint_id,
            name=each.endpoint.name,
            title=each.endpoint.backend.display_name,
            keys=[
                Key.of(each.endpoint.key),
                *(Key.of(key, end) for key, end in each.endpoint.old_keys.items()),
                *callers[each.endpoint_id],
                # A domain's calls count under its id. No typed key matches that, since it is no digest.
                *(Key(domain.id) for domain in domains if domain.endpoint_id == each.endpoint_id),
            ],
            targets=canary_watch.targets_of(each, canaries),
            recorded=_recorded(each.endpoint.runtime),
            cors=each.graph.cors,
            is_web_app=each.is_web_app,
            trigger=_trigger(each),
        )
        for each in running
    ]
    served = select(Application.key, Release).join(Release).where(Release.number == Application.release)
    public = {domain.application_id for domain in domains}
    applications = [
        ApplicationRoute(
            key=key,
            digest=release.digest,
            earlier=_earlier(db, release, release.application_id in public),
            roles=release.roles,
            open_roles=_open_roles(db, release),
        )
        for key, release in db.execute(served.where(Application.trashed_at.is_(None)))
    ]
    sites = [
        *(_secret_site(each.key, application_key=each.key) for each in applications),
        *(
            _secret_site(key, key_digest=digest_of(key))
            for each in running
            if each.is_web_app
            for key in (each.endpoint.key, *each.endpoint.old_keys)
        ),
        *map(_domain_site, domains),
    ]
    return Routes(endpoints=endpoints, applications=applications, sites=sites)


def _secret_site(key: str, *, application_key: str = "", key_digest: str = "") -> SiteRoute:
    digest = digest_of(secret_label(key))
    return SiteRoute(digest=digest, is_secret=True, application_key=application_key, key_digest=key_digest)


def _domain_site(domain: Domain) -> SiteRoute:
    return SiteRoute(
        digest=digest_of(domain.name),
        application_key=domain.application.key if domain.application else "",
        endpoint_id=domain.endpoint_id or "",
        key_digest=domain.id,
        requires_key=domain.require_key,
    )


def _open_roles(db: Session, release: Release) -> list[str]:
    reached = db.scalars(select(Endpoint).where(Endpoint.id.in_(release.roles.values())))
    closed = {each.id for each in reached if each.runtime.closed_to_agents}
    return [role for role, endpoint_id in release.roles.items() if closed and endpoint_id not in closed]


def _trigger(deployment: Deployment) -> Trigger | None:
    is_on = deployment.has_trigger and not deployment.is_paused
    return Trigger(deployment.schedule, deployment.scheduled_since) if is_on else None


def _caller_keys(db: Session) -> dict[str, list[Key]]:
    """Those that work, by endpoint id."""
    found = defaultdict(list)
    has_time = CallerKey.expires_at.is_(None) | (CallerKey.expires_at > time.time())
    for key in db.scalars(select(CallerKey).filter_by(is_revoked=False).where(has_time)):
        calls, _, unit = (key.rate or "").partition("/")
        rate = Rate(int(calls), seconds_in(f"1{unit}")) if key.rate else None
        found[key.endpoint_id].append(Key(key.digest, key.expires_at, key.id, rate))
    return found


def _earlier(db: Session, served: Release, has_domain: bool) -> list[str]:
    """The digests of the application's other recent releases, whose files open tabs may still load.

    If `served` has a domain or calls a protected runtime, releases that call none are left out: an agent may
    have made them.
    """
    others = (
        select(Release).filter_by(application_id=served.application_id).where(Release.number != served.number)
    )
    releases = db.scalars(others.order_by(Release.number.desc()).limit(_RELEASES_KEPT)).all()
    protected = set(db.scalars(select(Endpoint.id).join(Endpoint.runtime).where(Runtime.protected)))
    if has_domain or protected.intersection(served.roles.values()):
        releases = [each for each in releases if protected.intersection(each.roles.values())]
    return [each.digest for each in releases]


def _recorded(runtime: Runtime) -> Recorded | None:
    return Recorded(runtime_id=runtime.id, calls=runtime.record) if runtime.record else None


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
        endpoint_id=deployment.endpoint_id,
    )


def in_the_way(db: Session, new: Deployment) -> list[str]:
    """The ids of the deployments that must let go of their volumes before this one starts."""
    if new.status != "deploying":
        return []
    earlier = select(Deployment).where(
        Deployment.endpoint_id == new.endpoint_id, Deployment.status.in_(["running", "tearing_down"])
    )
    return [old.id for old in db.scalars(earlier) if contested(old.graph, new.graph)]


def trial_policy(db: Session, ranges: dict[str, Range], runtime_id: str = "") -> Policy:
    """A trial runs on the server's own machine, within the bounds of the runtime `local`.

    One that stands in for a deployment on `runtime_id` reaches that runtime's hosts instead.
    """
    local = db.scalars(select(Runtime).filter_by(name=LOCAL_RUNTIME)).one()
    own = db.scalars(select(Runtime).filter_by(id=runtime_id)).one() if runtime_id else local
    quota = replace(_quota(local), network=own.network)
    return Policy(ranges=ranges, room=_room(db, local) if ranges else Room(), quota=quota)


def live_totals(db: Session, runtime: Runtime, but_endpoint: str = "") -> tuple[int, int]:
    """How many deployments are live on it, and how many workers they start with."""
    totals = select(func.count(), func.coalesce(func.sum(Deployment.workers), 0)).join(Endpoint)
    there = (Endpoint.runtime_id == runtime.id, Endpoint.id != but_endpoint, Deployment.status.in_(LIVE))
    deployments, workers = db.execute(totals.where(*there)).one()
    return deployments, int(workers)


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
    return Room(runtime_id=runtime.id, spare_workers=runtime.max_workers - live_totals(db, runtime)[1])


def _quota(runtime: Runtime) -> Quota:
    return Quota(memory=runtime.max_memory or 0, cache=runtime.max_cache or 0, network=runtime.network)
