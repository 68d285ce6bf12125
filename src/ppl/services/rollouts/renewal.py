"""Starts what the running gateway serves in a new one, which then takes over (`runtime/generations.py`)."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from ppl import limits
from ppl.errors import PplError
from ppl.progress import silent
from ppl.runtime.control import Gateway
from ppl.runtime.generations import Succession
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import Lane
from ppl.services.rollouts import canary_watch, transitions
from ppl.services.rollouts.desired_state import current_routes, lane_of, policy_of
from ppl.store.database import Database
from ppl.store.deployments import LIVE, Deployment, has_protected_runtime
from ppl.store.vault import Vault

_ATTEMPTS = 3
# Each start has a time limit, which it must not spend waiting for the others.
_AT_ONCE = 8


@dataclass(frozen=True)
class _Start:
    plan: DeploymentPlan
    timeout: float
    policy: Policy
    lane: Lane
    name: str
    logs_command: str
    # Whether the restart fails without it.
    is_required: bool


def renew(succession: Succession, database: Database, vault: Vault) -> dict[str, str]:
    """Raises if a required deployment does not start, and the old gateway then serves on.

    Gives the names, by id, of the others that the new gateway does not run yet.
    """
    states = succession.running()
    with database.reading() as db:
        needs_drafts = not has_protected_runtime(db)
        live = db.scalars(select(Deployment).where(Deployment.status.in_(LIVE))).all()
        starts = [
            _Start(
                vault.decrypt_json(each.encrypted_plan, DeploymentPlan),
                each.setup_timeout,
                policy_of(db, each),
                lane_of(each.endpoint.runtime.protected),
                each.endpoint.name,
                transitions.logs_command(each),
                is_required=states[each.id] == "running"
                and (each.endpoint.runtime.protected or needs_drafts),
            )
            for each in live
            if each.encrypted_plan
            and states.get(each.id) in ("running", "down")
            and (each.status == "running" or each.is_watched)
        ]
    # A deploy that is under way begins again afterwards. Until then it must not keep a volume.
    for deployment_id in (states.keys() & {each.id for each in live}) - {each.plan.id for each in starts}:
        succession.old.stop(deployment_id, 0)
    required = [each for each in starts if each.is_required]
    with succession.begun(needs_production=any(each.lane == "production" for each in starts)):
        _start_all(succession.new, [each for each in required if not each.plan.is_exclusive])
        # These go before the required ones' volumes change hands, while no call to those is waiting.
        late = _try_all(succession, [each for each in starts if not each.is_required])
        succession.give_way({each.plan.id: each.timeout for each in required if each.plan.is_exclusive})
        _start_all(succession.new, [each for each in required if each.plan.is_exclusive])
        with database.reading() as db:
            succession.new.set_routes(current_routes(db))
    health = succession.new.health()
    with database.writing() as db:
        canary_watch.carry_over(db, health)
    return {each.plan.id: each.name for each in late}


def _try_all(succession: Succession, starts: list[_Start]) -> list[_Start]:
    """Gives those that have failed, or are still starting when the time is up."""
    started: set[str] = set()

    def attempt(start: _Start) -> None:
        with contextlib.suppress(PplError):
            if start.plan.is_exclusive:
                succession.give_way({start.plan.id: start.timeout})
            _start(succession.new, start)
            started.add(start.plan.id)

    deadline = time.monotonic() + limits.RESTART_WAIT.value
    threads = [threading.Thread(target=attempt, args=[each], daemon=True) for each in starts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    late = [each for each in starts if each.plan.id not in started]
    for each in late:
        if each.plan.is_exclusive:
            # A call that is still open must not keep the volume when the new gateway tries again.
            succession.old.stop(each.plan.id, 0)
    return late


def _start_all(gateway: Gateway, starts: list[_Start]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(partial(_start, gateway), starts))


def _start(gateway: Gateway, start: _Start, attempts: int = _ATTEMPTS) -> None:
    try:
        gateway.start(start.plan, start.timeout, silent, start.policy, start.lane)
    except PplError as error:
        # On a busy machine the drafts' process, with its low priority, can be too slow to answer.
        if error.code == "unavailable" and attempts > 1:
            return _start(gateway, start, attempts - 1)
        raise PplError(
            error.code,
            f"{start.name} did not start in the new gateway.",
            detail=f"{error.message}\n{error.detail}".strip(),
            suggestion=start.logs_command,
        ) from None
    return None
