"""Brings the gateway to what the rows say, whichever process died and whenever it did."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from sqlalchemy import select

from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import Progress, silent
from ppl.runtime.capacity import needs_of
from ppl.runtime.control import Gateway
from ppl.runtime.generations import Succession
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.policy import Range
from ppl.runtime.reports import Lane
from ppl.runtime.volumes import VolumeFolder
from ppl.services.rollouts import canary_watch, clusters, renewal, transitions
from ppl.services.rollouts.desired_state import (
    current_policies,
    current_routes,
    in_the_way,
    lane_of,
    policy_of,
    trial_policy,
)
from ppl.services.rollouts.snapshots import Snapshots
from ppl.services.tasks import Task, Tasks
from ppl.store.applications import Application
from ppl.store.database import Database
from ppl.store.deployments import LIVE, Deployment, Endpoint, Runtime
from ppl.store.vault import Vault
from ppl.store.volumes import Snapshot

# A deploy waits this long for the old deployment to drain, and then leaves it to finish by itself.
_DRAIN_WAIT_SECONDS = 3
_GATEWAY_ATTEMPTS = 3
_REVIVAL_PAUSE_SECONDS = 10


class Rollouts:
    def __init__(
        self, home: Home, database: Database, gateway: Gateway, vault: Vault, snapshots: Snapshots
    ) -> None:
        self.snapshots = snapshots
        self._home, self._database, self._gateway, self._vault = home, database, gateway, vault
        self._tasks = Tasks()
        self._trials: set[str] = set()
        self._next_revival: dict[str, float] = {}
        self._routing = threading.Lock()
        # The gateway processes that have the newest routes.
        self._routed: set[str] = set()
        self._watching = threading.Lock()
        self._is_closed = False
        # Since when the gateway has not been able to start, and why.
        self.gateway_failure: tuple[float, PplError] | None = None
        # Clear while a new gateway takes over. Whatever needs the gateway waits for it.
        self.is_settled = threading.Event()
        self.is_settled.set()
        self._was_not_renewed = False
        # The names, by id, of the deployments that the restart went ahead without.
        self.left_behind: dict[str, str] = {}

    def renew_gateway(self) -> None:
        """Clear `is_settled` first, and set it afterwards. If it raises, the old gateway serves on."""
        self._was_not_renewed = True
        succession = Succession(self._home, self._gateway.address)
        self.left_behind = renewal.renew(succession, self._database, self._vault)
        self._was_not_renewed = False
        for deployment_id in self.left_behind:
            self.bring_up(deployment_id)

    def bring_up(self, deployment_id: str, progress: Progress = silent) -> Task:
        return self._tasks.run(
            ("up", deployment_id), lambda report: self._start(deployment_id, report), progress
        )

    def tear_down(self, deployment_id: str) -> Task:
        return self._tasks.run(("down", deployment_id), lambda _: self._stop(deployment_id))

    def end_drain(self, deployment_id: str) -> None:
        """Fails the calls that a draining deployment still has open."""
        self.publish_routes()
        self._gateway.stop(deployment_id, 0)
        self.tear_down(deployment_id).wait()

    def publish_routes(self) -> None:
        """Sends the gateway all that may change while a deployment runs: its routes and its policy."""
        with self._routing:
            self._routed = set()
            instances = self._ensure_gateway()
            with self._database.reading() as db:
                routes, policies = current_routes(db), current_policies(db)
            self._gateway.set_routes(routes)
            self._gateway.set_policies(policies)
            self._routed = instances

    def reconcile(self) -> list[Task]:
        """One pass, which starts what is missing and stops what is left over."""
        if not self.is_settled.is_set():
            return []
        # The gateway is asked first, so whatever it has is in the rows or the trials when those are read.
        placed = self._gateway.placements()
        trials = set(self._trials)
        with self._database.reading() as db:
            unfinished = db.execute(
                select(Deployment.id, Deployment.status, Runtime.protected)
                .join(Deployment.endpoint)
                .join(Endpoint.runtime)
                .where(Deployment.status.in_([*LIVE, "tearing_down"]))
            ).all()
            canaries = canary_watch.watched(db)
            # A URL with nothing deployed must answer 404, so it needs the gateway too.
            has_urls = db.scalar(select(Endpoint.id).limit(1)) or db.scalar(
                select(Application.id).where(Application.release > 0).limit(1)
            )
        lanes = {key: lane_of(is_protected) for key, _, is_protected in unfinished}
        if has_urls and self._ensure_gateway(lane_of("production" in lanes.values())) != self._routed:
            self.publish_routes()
        if canaries:
            self._watch_canaries()
        serving = {key for key, status, _ in unfinished if status == "running"} | canaries.keys()
        for key, lane in placed:
            if key not in lanes and key not in trials:
                self._tasks.run(("leftover", key), partial(self._remove, key))
            elif lanes.get(key, lane) != lane and placed.get((key, lanes[key])) == "running":
                # Its runtime's protection has changed, and it already runs in its new lane.
                self._tasks.run(("leave", key, lane), partial(self._leave, key, lane))
        return [
            self.tear_down(key) if status == "tearing_down" else self.bring_up(key)
            for key, status, _ in unfinished
            if key not in serving
            or ((key, lanes[key]) not in placed and time.monotonic() >= self._next_revival.get(key, 0))
        ]

    def serves_anything(self) -> bool:
        with self._database.reading() as db:
            busy = select(Deployment.id).where(Deployment.status.in_([*LIVE, "tearing_down"]))
            return bool(db.scalar(busy.limit(1)) or current_routes(db).applications)

    def require_up(self, deployment_id: str) -> None:
        """Waits for a deployment that is coming back after a crash."""
        self.is_settled.wait()
        report = self._gateway.health().get(deployment_id)
        if report is None or report.state == "deploying":
            self.bring_up(deployment_id).wait()

    @contextlib.contextmanager
    def trial(
        self,
        plan: DeploymentPlan,
        timeout: float,
        progress: Progress,
        ranges: dict[str, Range] | None = None,
        runtime_id: str = "",
    ) -> Iterator[None]:
        """Run a plan that has no row and no route."""
        self._trials.add(plan.id)
        try:
            self._ensure_gateway()
            with self._database.reading() as db:
                policy = trial_policy(db, ranges or {}, runtime_id)
            self._gateway.start(plan, timeout, progress, policy)
            yield
        finally:
            self._gateway.stop(plan.id, 0)
            self._trials.discard(plan.id)

    def close(self, *, keeps_gateway: bool = False) -> None:
        """End the gateway and every worker. The rows stay, so the next start brings them back."""
        with self._routing:
            self._is_closed = True
        if not keeps_gateway:
            self._gateway.shutdown()

    def _ensure_gateway(self, lane: Lane = "drafts") -> set[str]:
        self.is_settled.wait()
        if self._is_closed:
            raise PplError("unavailable", "The server is stopping.", suggestion="ppl server start")
        try:
            if self._was_not_renewed and self._gateway.is_foreign():
                message = (
                    "The gateway from before the restart still serves, and this server cannot change it."
                )
                raise PplError("unavailable", message, suggestion="ppl server restart")
            processes = self._gateway.ensure(lane)
        except PplError as error:
            earlier = self.gateway_failure
            self.gateway_failure = earlier[0] if earlier else time.time(), error
            raise
        self.gateway_failure = None
        return {process.instance for process in processes}

    def _start(self, deployment_id: str, progress: Progress) -> None:
        self.is_settled.wait()
        with self._database.reading() as db:
            deployment = db.scalars(select(Deployment).filter_by(id=deployment_id)).one()
            if deployment.status not in LIVE or not deployment.encrypted_plan:
                return
            plan = self._vault.decrypt_json(deployment.encrypted_plan, DeploymentPlan)
            runtime, policy = deployment.endpoint.runtime, policy_of(db, deployment)
            rivals = clusters.rivals_of(db, runtime, protected=runtime.protected)
            replaces = in_the_way(db, deployment)
        try:
            if deployment.status == "deploying" and not deployment.is_watched:
                clusters.require_ready(self._home, needs_of(plan, policy), runtime, rivals)
                if runtime.protected:
                    self._take_snapshots(deployment, plan, progress)
            lane = lane_of(runtime.protected)
            if plan.is_exclusive:
                # If its runtime's protection has changed, it must leave the other lane first.
                self._gateway.stop(deployment_id, _DRAIN_WAIT_SECONDS, lane_of(not runtime.protected))
            timeout = deployment.setup_timeout
            start = partial(self._gateway.start, plan, timeout, progress, policy, lane, replaces)
            self._start_through_crashes(start, lane)
        except PplError as error:
            if self._is_closed:
                raise
            self._next_revival[deployment_id] = time.monotonic() + _REVIVAL_PAUSE_SECONDS
            with self._database.writing() as db:
                transitions.failed(db, deployment_id, error)
            return
        with self._database.writing() as db:
            replaced = transitions.started(db, deployment_id)
        if deployment.canary:
            self._watch_canaries(new=deployment_id)
        self.publish_routes()
        for old in replaced:
            progress("step", "Draining the old deployment")
            self.tear_down(old).linger(_DRAIN_WAIT_SECONDS)

    def _take_snapshots(self, deployment: Deployment, plan: DeploymentPlan, progress: Progress) -> None:
        for volume_id, name in {mount.volume_id: mount.name for mount in plan.mounts}.items():
            with self._database.reading() as db:
                # After a crash, the new code may already have changed the volume.
                is_taken = db.scalar(
                    select(Snapshot.id).filter_by(volume_id=volume_id, deployment_id=deployment.id)
                )
            if is_taken or not VolumeFolder(self._home, volume_id).data.exists():
                continue
            progress("step", f"Taking a snapshot of the volume {name}")
            try:
                self.snapshots.take(
                    Snapshot(volume_id=volume_id, reason="deploy", deployment_id=deployment.id), name
                )
            except PplError as error:
                # The code that is being left may be the very reason, as when it has filled the disk.
                if not deployment.is_rollback:
                    raise
                progress("step", f"{error.message} The rollback goes on without it.")

    def _watch_canaries(self, new: str = "") -> None:
        # Readings must be stored in the order in which they were taken.
        with self._watching:
            health = self._gateway.health()
            with self._database.writing() as db:
                canary_watch.begin(db, new, health)
                ended = canary_watch.observe(db, health)
        for deployment_id in ended:
            self.tear_down(deployment_id)

    def _start_through_crashes(self, start: Callable[[], None], lane: Lane) -> None:
        for attempts_left in reversed(range(_GATEWAY_ATTEMPTS)):
            try:
                self._ensure_gateway(lane)
                return start()
            except PplError as error:
                if error.code != "unavailable" or not attempts_left:
                    raise
        return None

    def _remove(self, leftover_id: str, progress: Progress) -> None:
        self._gateway.stop(leftover_id, 0)

    def _leave(self, deployment_id: str, lane: Lane, progress: Progress) -> None:
        self.publish_routes()
        self._gateway.stop(deployment_id, lane=lane)

    def _stop(self, deployment_id: str) -> None:
        self.publish_routes()
        self._gateway.stop(deployment_id)
        self._next_revival.pop(deployment_id, None)
        with self._database.writing() as db:
            transitions.stopped(db, deployment_id)
