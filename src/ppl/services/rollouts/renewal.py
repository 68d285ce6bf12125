"""Starts what the running gateway serves in a new one, which then takes over (`runtime/generations.py`)."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from ppl.errors import PplError
from ppl.progress import silent
from ppl.runtime import commands
from ppl.runtime.control import Gateway
from ppl.runtime.generations import Succession
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import Lane
from ppl.services.rollouts import canary_watch, transitions
from ppl.services.rollouts.desired_state import current_routes, lane_of, policy_of
from ppl.store.database import Database
from ppl.store.deployments import LIVE, Deployment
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

    @property
    def is_exclusive(self) -> bool:
        return any(not mount.overlap for mount in self.plan.mounts)


def renew(succession: Succession, database: Database, vault: Vault) -> None:
    """Raises if the new gateway cannot run all that the old one does, which then serves on."""
    states = succession.running()
    with database.reading() as db:
        live = db.scalars(select(Deployment).where(Deployment.status.in_(LIVE))).all()
        starts = [
            _Start(
                vault.decrypt_json(each.encrypted_plan, DeploymentPlan),
                each.setup_timeout,
                policy_of(db, each),
                lane_of(each.endpoint.runtime.protected),
                each.endpoint.name,
                transitions.logs_command(each),
            )
            for each in live
            if each.encrypted_plan
            and states.get(each.id) == "running"
            and (each.status == "running" or each.is_watched)
        ]
    # A deploy that is under way begins again afterwards. Until then it must not keep a volume.
    for deployment_id in (states.keys() & {each.id for each in live}) - {each.plan.id for each in starts}:
        for process in succession.old.lanes.values():
            process.tell(commands.Stop(deployment_id, 0))
    with succession.begun(needs_production=any(each.lane == "production" for each in starts)):
        _start_all(succession.new, [each for each in starts if not each.is_exclusive])
        succession.give_way({each.plan.id: each.timeout for each in starts if each.is_exclusive})
        _start_all(succession.new, [each for each in starts if each.is_exclusive])
        with database.reading() as db:
            succession.new.set_routes(current_routes(db))
    health = succession.new.health()
    with database.writing() as db:
        canary_watch.carry_over(db, health)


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
