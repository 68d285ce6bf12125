"""What the gateway holds: deployments by id, and the keys that lead to them."""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from typing import Any

from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import Progress
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.plan import ApplicationRoute, DeploymentPlan, Routes
from ppl.runtime.reports import DeploymentHealth

_SHUTDOWN_DRAIN = 3.0


class _Life:
    """A deployment from start to end, in a task of its own so that no caller's leaving can interrupt it."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.is_settled = asyncio.Event()
        self.failure: PplError | None = None
        self._drain: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        self._starting = asyncio.create_task(deployment.start())
        self.task = asyncio.create_task(self._run())

    def end(self, drain: float | None) -> None:
        if not self._drain.done():
            self._starting.cancel()
            self._drain.set_result(drain)
        elif drain is not None:
            asyncio.get_running_loop().call_later(drain, self.deployment.cut_drain_short)

    async def _run(self) -> None:
        drain: float | None = 0
        try:
            await self._starting
            self.is_settled.set()
            drain = await self._drain
        except asyncio.CancelledError:
            self.failure = PplError("deploy_failed", "The deployment was stopped before it was ready.")
        except PplError as error:
            self.failure = error
        finally:
            await self.deployment.stop(drain)
            self.is_settled.set()


class Registry:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lives: dict[str, _Life] = {}
        self._is_closing = False
        self._deployment_ids: dict[str, str] = {}
        self._endpoints: dict[bytes, tuple[str, float | None]] = {}
        self._applications: dict[bytes, ApplicationRoute] = {}

    async def start(
        self, plan: DeploymentPlan, shapes: Mapping[str, Any], timeout: float, progress: Progress
    ) -> None:
        while (life := self._lives.get(plan.id)) and life.deployment.state == "tearing_down":
            await asyncio.wait([life.task])
        if self._is_closing:
            raise PplError("unavailable", "The gateway is stopping.")
        if not life:
            life = self._lives[plan.id] = _Life(Deployment(self._home, plan, shapes, timeout))
            life.task.add_done_callback(lambda _: self._lives.pop(plan.id))
        life.deployment.watchers.add(progress)
        try:
            await life.is_settled.wait()
        finally:
            life.deployment.watchers.discard(progress)
        if life.failure:
            raise life.failure
        if life.task.done():
            life.task.result()

    async def stop(self, deployment_id: str, drain: float | None) -> None:
        if life := self._lives.get(deployment_id):
            life.end(drain)
            await asyncio.wait([life.task])

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.gather(*(self.stop(each, _SHUTDOWN_DRAIN) for each in self._lives))

    def health(self) -> dict[str, DeploymentHealth]:
        return {name: life.deployment.health() for name, life in self._lives.items()}

    def set_routes(self, routes: Routes) -> None:
        self._deployment_ids = {endpoint.id: endpoint.deployment_id for endpoint in routes.endpoints}
        self._endpoints = {
            _digest(key): (endpoint.id, expiry)
            for endpoint in routes.endpoints
            for key, expiry in endpoint.keys.items()
        }
        self._applications = {_digest(application.key): application for application in routes.applications}

    def running(self, deployment_id: str) -> Deployment:
        """Use the result before the next `await`, or it may have begun to drain."""
        life = self._lives.get(deployment_id)
        if life and life.deployment.state == "running":
            return life.deployment
        raise PplError("unavailable", "The deployment is not running.", suggestion="Try again in a moment.")

    def by_key(self, key: str) -> Deployment:
        endpoint_id, expiry = self._endpoints.get(_digest(key), ("", None))
        return self._at(endpoint_id if expiry is None or time.time() < expiry else "")

    def by_role(self, application_key: str, role: str) -> Deployment:
        return self._at(self.application(application_key).roles.get(role, ""))

    def application(self, key: str) -> ApplicationRoute:
        if found := self._applications.get(_digest(key)):
            return found
        raise nothing_here()

    def _at(self, endpoint_id: str) -> Deployment:
        if deployment_id := self._deployment_ids.get(endpoint_id):
            return self.running(deployment_id)
        raise nothing_here()


def nothing_here() -> PplError:
    # The same for a wrong key as for a right one with nothing deployed, so a guess learns nothing.
    return PplError(
        "not_found",
        "Nothing is deployed at this URL.",
        detail="The key is wrong or has been replaced, or nothing is deployed behind it.",
        suggestion="ppl deployment list",
    )


def _digest(key: str) -> bytes:
    """Keys are looked up by hash, so the time that a look-up takes says nothing about them."""
    return hashlib.sha256(key.encode(errors="replace")).digest()
