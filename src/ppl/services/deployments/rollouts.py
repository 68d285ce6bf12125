"""Brings the gateway to what the rows say, whichever process died and whenever it did."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import msgspec
from sqlalchemy import select

from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import Progress, silent
from ppl.runtime.control import Gateway
from ppl.runtime.plan import DeploymentPlan
from ppl.services.deployments import clusters, transitions
from ppl.services.deployments.routes import current_routes
from ppl.services.deployments.tasks import Task, Tasks
from ppl.store.applications import Application
from ppl.store.database import Database
from ppl.store.deployments import LIVE, Deployment, Endpoint
from ppl.store.vault import Vault

# A deploy waits this long for the old deployment to drain, and then leaves it to finish by itself.
_DRAIN_WAIT_SECONDS = 3
_GATEWAY_ATTEMPTS = 3
_REVIVAL_PAUSE_SECONDS = 10


class Rollouts:
    def __init__(self, home: Home, database: Database, gateway: Gateway, vault: Vault) -> None:
        self._home, self._database, self._gateway, self._vault = home, database, gateway, vault
        self._tasks = Tasks()
        self._trials: set[str] = set()
        self._next_revival: dict[str, float] = {}
        self._routing = threading.Lock()
        # The gateway process that has the newest routes, if any does.
        self._routed_instance = ""
        self._calls: Counter[str] = Counter()
        self._call_ended = threading.Condition()
        self._is_closed = False

    def bring_up(self, deployment_id: str, progress: Progress = silent) -> Task:
        return self._tasks.run(
            ("up", deployment_id), lambda report: self._start(deployment_id, report), progress
        )

    def tear_down(self, deployment_id: str) -> Task:
        return self._tasks.run(("down", deployment_id), lambda _: self._stop(deployment_id))

    def publish_routes(self) -> None:
        with self._routing:
            self._routed_instance = ""
            instance = self._ensure_gateway()
            with self._database.reading() as db:
                routes = current_routes(db)
            self._gateway.set_routes(routes)
            self._routed_instance = instance

    def reconcile(self) -> list[Task]:
        """One pass, which starts what is missing and stops what is left over."""
        # The gateway is asked first, so whatever it has is in the rows or the trials when those are read.
        present = self._gateway.health().keys()
        trials = set(self._trials)
        with self._database.reading() as db:
            unfinished = select(Deployment.id, Deployment.status).where(
                Deployment.status.in_([*LIVE, "tearing_down"])
            )
            rows = dict(db.execute(unfinished).all())
            # An idle URL answers 404, which takes a gateway too.
            has_urls = db.scalar(select(Endpoint.id).limit(1)) or db.scalar(
                select(Application.id).where(Application.release > 0).limit(1)
            )
        if has_urls and self._ensure_gateway() != self._routed_instance:
            self.publish_routes()
        for leftover in present - rows.keys() - trials:
            self._tasks.run(("leftover", leftover), partial(self._remove, leftover))
        return [
            self.tear_down(key) if status == "tearing_down" else self.bring_up(key)
            for key, status in rows.items()
            if status != "running"
            or (key not in present and time.monotonic() >= self._next_revival.get(key, 0))
        ]

    def serves_anything(self) -> bool:
        with self._database.reading() as db:
            busy = select(Deployment.id).where(Deployment.status.in_([*LIVE, "tearing_down"]))
            return bool(db.scalar(busy.limit(1)) or current_routes(db).applications)

    @contextlib.contextmanager
    def serving(self, endpoint_id: str) -> Iterator[str | None]:
        """The id of what runs there. It is up, and is not stopped before the block ends."""
        with self._call_ended:
            with self._database.reading() as db:
                deployment_id = db.scalar(
                    select(Deployment.id).filter_by(endpoint_id=endpoint_id, status="running")
                )
            self._calls[deployment_id or ""] += 1
        try:
            if deployment_id:
                report = self._gateway.health().get(deployment_id)
                if report is None or report.state == "deploying":
                    self.bring_up(deployment_id).wait()
            yield deployment_id
        finally:
            with self._call_ended:
                self._calls -= Counter([deployment_id or ""])
                self._call_ended.notify_all()

    @contextlib.contextmanager
    def trial(self, plan: DeploymentPlan, timeout: float, progress: Progress) -> Iterator[None]:
        """Run a plan that has no row and no route."""
        self._trials.add(plan.id)
        try:
            self._ensure_gateway()
            self._gateway.start(plan, timeout, progress)
            yield
        finally:
            self._gateway.stop(plan.id, 0)
            self._trials.discard(plan.id)

    def close(self) -> None:
        """End the gateway and every worker. The rows stay, so the next start brings them back."""
        with self._routing:
            self._is_closed = True
        self._gateway.shutdown()

    def _ensure_gateway(self) -> str:
        if self._is_closed:
            raise PplError("unavailable", "The server is stopping.", suggestion="ppl server start")
        return self._gateway.ensure().instance

    def _start(self, deployment_id: str, progress: Progress) -> None:
        with self._database.reading() as db:
            deployment = db.scalars(select(Deployment).filter_by(id=deployment_id)).one()
            if deployment.status not in LIVE or not deployment.encrypted_plan:
                return
            plan = msgspec.json.decode(self._vault.decrypt(deployment.encrypted_plan), type=DeploymentPlan)
            runtime = deployment.endpoint.runtime
            rivals = clusters.rivals_of(db, runtime, protected=runtime.protected)
        try:
            if deployment.status == "deploying":
                clusters.require_ready(self._home, plan, runtime, rivals)
            self._start_through_crashes(plan, deployment.setup_timeout, progress)
        except PplError as error:
            if self._is_closed:
                raise
            self._next_revival[deployment_id] = time.monotonic() + _REVIVAL_PAUSE_SECONDS
            with self._database.writing() as db:
                transitions.failed(db, deployment_id, error)
            return
        with self._database.writing() as db:
            replaced = transitions.started(db, deployment_id)
        self.publish_routes()
        for old in replaced:
            progress("step", "Draining the old deployment")
            self.tear_down(old).linger(_DRAIN_WAIT_SECONDS)

    def _start_through_crashes(self, plan: DeploymentPlan, timeout: float, progress: Progress) -> None:
        for attempts_left in reversed(range(_GATEWAY_ATTEMPTS)):
            try:
                self._ensure_gateway()
                return self._gateway.start(plan, timeout, progress)
            except PplError as error:
                if error.code != "unavailable" or not attempts_left:
                    raise
        return None

    def _remove(self, leftover_id: str, progress: Progress) -> None:
        self._gateway.stop(leftover_id, 0)

    def _stop(self, deployment_id: str) -> None:
        self.publish_routes()
        with self._call_ended:
            self._call_ended.wait_for(lambda: deployment_id not in self._calls, timeout=_DRAIN_WAIT_SECONDS)
        self._gateway.stop(deployment_id)
        self._next_revival.pop(deployment_id, None)
        with self._database.writing() as db:
            transitions.stopped(db, deployment_id)
