"""Making a deploy a canary, and telling how one is doing. `rollouts/canary_watch.py` ends it.

A canary is a deployment whose status stays `deploying` while it takes its share of the calls. So whatever
holds during a deploy holds during a canary: a rollback cancels it, and another deploy is a conflict.
"""

import math
from typing import Protocol

import msgspec
from msgspec import UNSET, UnsetType
from sqlalchemy import select

from ppl.api import canary as api
from ppl.api.fields import seconds_in
from ppl.errors import PplError
from ppl.services.common import runtimes
from ppl.services.context import Context
from ppl.services.deployments import endpoints, volumes
from ppl.services.records.views import DAY
from ppl.services.rollouts import canary_rule
from ppl.store.deployments import Canary, Deployment, Endpoint, Runtime

_LONGEST_WATCH_DAYS = 7


class Flags(Protocol):
    canary: int | None
    watch: str | None


class Terms(msgspec.Struct, frozen=True):
    percent: int
    seconds: int

    def __str__(self) -> str:
        return f"a canary with {self.percent}% of the calls for {_spoken(self.seconds)}"


def terms_of(flags: Flags) -> Terms | None:
    if flags.canary is None:
        if flags.watch:
            raise PplError("usage", "--watch goes with --canary.", fields={"watch": "needs --canary"})
        return None
    seconds = seconds_in(flags.watch or api.DEFAULT_WATCH)
    if not 0 < seconds <= _LONGEST_WATCH_DAYS * DAY:
        fault = f"must be from 1s to {_LONGEST_WATCH_DAYS}d"
        raise PplError("usage", f"--watch {fault}.", fields={"watch": fault})
    return Terms(flags.canary, seconds)


def terms_in(deployment: Deployment) -> Terms | None:
    canary = deployment.canary
    return Terms(canary.percent, canary.watch_seconds) if canary else None


def make_canary(ctx: Context, deployment: Deployment, terms: Terms) -> None:
    """`deployment` was added in this transaction."""
    endpoint = deployment.endpoint
    old = endpoints.newest(ctx, endpoint.backend, endpoint.runtime, "running")
    if old is None:
        ctx.warn(f"Nothing runs as {endpoint.name} to compare a canary with, so it takes every call at once.")
        return
    volumes.require_overlap(old, deployment)
    # A plain deploy overlaps the old one only briefly, but a canary runs beside it for the whole watch.
    workers = deployment.workers + old.workers
    runtimes.require_room(
        ctx, endpoint.runtime, "A canary with the old one", workers, but_endpoint=endpoint.id
    )
    deployment.canary = Canary(percent=terms.percent, watch_seconds=terms.seconds, old_id=old.id)


def require_none(ctx: Context, runtime: Runtime) -> None:
    """An agent's canary must not take over a runtime that has been protected since it began."""
    there = select(Deployment).join(Endpoint).where(Endpoint.runtime_id == runtime.id)
    if canary := ctx.db.scalar(there.where(Deployment.status == "deploying", Deployment.canary.is_not(None))):
        place = f"{canary.endpoint.backend_id} --runtime {runtime.id}"
        raise PplError(
            "conflict",
            f"{canary.endpoint.name} has a canary, which would take over with nobody's approval.",
            detail="Wait for its watch to end, or end it now.",
            suggestion=f"ppl backend rollback {place} --to {canary.id}",
        )


def beside(ctx: Context, deployment: Deployment) -> Deployment | None:
    """The canary that would replace it."""
    starting = endpoints.newest(ctx, deployment.endpoint.backend, deployment.endpoint.runtime, "deploying")
    return starting if starting and starting.canary and starting.canary.old_id == deployment.id else None


def view(deployment: Deployment | None) -> api.Canary | UnsetType:
    if deployment is None or (canary := deployment.canary) is None:
        return UNSET
    is_open = deployment.status == "deploying"
    left = max(math.ceil(canary.watch_seconds - canary.watched_seconds), 0) if is_open else 0
    share, figures = f"{canary.percent}% of the calls", canary_rule.figures(canary.own, canary.old)
    if canary.verdict:
        summary = canary.verdict
    elif not is_open:
        summary = "The canary ended before any verdict."
    elif canary.phase == "starting":
        summary = f"The canary will have {share} once it is ready."
    elif not left:
        summary = f"The canary has {share}, and has yet to finish one."
    else:
        summary = f"The canary has {share} for another {_spoken(left)}."
        summary += f" So far {figures}." * bool(canary.own.calls or canary.old.calls)
    return api.Canary(
        deployment_id=deployment.id,
        old_deployment_id=canary.old_id,
        status=canary.phase if is_open or canary.verdict else "ended",
        percent=canary.percent,
        seconds_left=left,
        new=msgspec.convert(canary.own, api.Tally, from_attributes=True),
        old=msgspec.convert(canary.old, api.Tally, from_attributes=True),
        summary=summary,
    )


def _spoken(seconds: int) -> str:
    """5400 is `1h 30m`."""
    parts = {"d": seconds // DAY, "h": seconds % DAY // 3600, "m": seconds % 3600 // 60, "s": seconds % 60}
    return " ".join(f"{count}{unit}" for unit, count in parts.items() if count)
