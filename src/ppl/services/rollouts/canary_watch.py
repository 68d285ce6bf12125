"""Adds the gateway's counts to each canary's row, and ends the watch when the rule or the clock says so."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.runtime.reports import DeploymentHealth
from ppl.runtime.routes import Target
from ppl.services.rollouts import canary_rule, transitions
from ppl.store.deployments import Canary, Deployment, Reading


def watched(db: Session) -> dict[str, Canary]:
    """The canaries that are taking calls, by deployment id."""
    deploying = db.scalars(select(Deployment).filter_by(status="deploying"))
    return {each.id: each.canary for each in deploying if each.canary and each.is_watched}


def targets_of(running: Deployment, canaries: Mapping[str, Canary]) -> list[Target]:
    for canary_id, canary in canaries.items():
        if canary.old_id == running.id:
            return [Target(running.id, 100 - canary.percent), Target(canary_id, canary.percent)]
    return [Target(running.id)]


def begin(db: Session, deployment_id: str, health: Mapping[str, DeploymentHealth]) -> None:
    """The first readings are stored before any route leads to the canary, so that every call is counted."""
    deployment = db.scalars(select(Deployment).filter_by(id=deployment_id, status="deploying")).one_or_none()
    if deployment and (canary := deployment.canary) and canary.phase == "starting":
        readings = _readings(canary, deployment_id, health)
        deployment.canary = replace(canary, phase="watching", readings=readings)


def carry_over(db: Session, health: Mapping[str, DeploymentHealth]) -> None:
    """After a restart, the watch goes on from the new gateway's counts."""
    for deployment_id, canary in watched(db).items():
        if deployment_id in health:
            deployment = db.scalars(select(Deployment).filter_by(id=deployment_id)).one()
            deployment.canary = replace(canary, readings=_readings(canary, deployment_id, health))


def observe(db: Session, health: Mapping[str, DeploymentHealth]) -> list[str]:
    """Gives the ids of the deployments that must now be torn down."""
    ended = []
    for deployment_id, before in watched(db).items():
        deployment = db.scalars(select(Deployment).filter_by(id=deployment_id)).one()
        deployment.canary = canary = advanced(before, deployment_id, health)
        if canary.phase == "withdrawn":
            transitions.withdrawn(db, deployment, canary.verdict)
            ended.append(deployment_id)
        elif canary.phase != "watching":
            ended += transitions.took_over(db, deployment, canary.verdict)
    return ended


def advanced(canary: Canary, own_id: str, health: Mapping[str, DeploymentHealth]) -> Canary:
    before, now = canary.readings, _readings(canary, own_id, health)
    if own_id not in now:
        return canary
    both = now.keys() & before.keys()
    if own_id not in both or any(now[key].counter_id != before[key].counter_id for key in both):
        return _withdrawn(canary, "the gateway restarted, and lost the count of its calls")
    own, old = (
        canary_rule.added(tally, before[key].statuses, now[key].statuses) if key in both else tally
        for key, tally in ((own_id, canary.own), (canary.old_id, canary.old))
    )
    seconds = canary.watched_seconds + now[own_id].seconds - before[own_id].seconds
    canary = replace(canary, own=own, old=old, watched_seconds=seconds, readings=before | now)
    return judged(canary, health[own_id].outcomes.open_calls)


def judged(canary: Canary, open_calls: int) -> Canary:
    if complaint := canary_rule.complaint(canary.own, canary.old, canary.percent):
        return _withdrawn(canary, complaint)
    # One that hangs has no failures until its calls time out, so the watch lasts until a call has ended.
    if canary.watched_seconds < canary.watch_seconds or (open_calls and not canary.own.calls):
        return canary
    if doubt := canary_rule.doubt(canary.own, canary.old):
        return _withdrawn(canary, doubt)
    figures = canary_rule.figures(canary.own, canary.old)
    if canary_rule.can_judge(canary.own, canary.percent):
        return replace(canary, phase="passed", verdict=f"The canary passed, and took over: {figures}.")
    verdict = f"The canary had too few calls to judge, and took over: {figures}."
    return replace(canary, phase="too_few_calls", verdict=verdict)


def _readings(canary: Canary, own_id: str, health: Mapping[str, DeploymentHealth]) -> dict[str, Reading]:
    return {
        key: msgspec.convert(health[key].outcomes, Reading, from_attributes=True)
        for key in (own_id, canary.old_id)
        if key in health and health[key].state == "running"
    }


def _withdrawn(canary: Canary, reason: str) -> Canary:
    return replace(canary, phase="withdrawn", verdict=f"The canary was withdrawn: {reason}.")
