"""Finds the deployment that a key leads to right now."""

import hashlib
import random
import time

from ppl.errors import PplError
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.recorder import Recorders
from ppl.runtime.gateway.registry import Registry
from ppl.runtime.routes import ApplicationRoute, EndpointRoute, Key, Routes


class Elsewhere(PplError):
    """The other gateway process runs it."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The deployment has moved.", suggestion="Try again in a moment.")


class Router:
    def __init__(self, registry: Registry, recorders: Recorders) -> None:
        self._registry = registry
        self.recorders = recorders
        self.set_routes(Routes(), set())
        self.has_routes = False

    def set_routes(self, routes: Routes, elsewhere: set[str]) -> None:
        self.has_routes, self._elsewhere = True, elsewhere
        self._endpoints = {endpoint.id: endpoint for endpoint in routes.endpoints}
        self._keys: dict[bytes, tuple[EndpointRoute, Key]] = {
            _digest(key.secret): (endpoint, key) for endpoint in routes.endpoints for key in endpoint.keys
        }
        self._applications = {_digest(application.key): application for application in routes.applications}
        self.recorders.follow(routes)

    def by_deployment(
        self, deployment_id: str, endpoint: EndpointRoute | None = None, caller: str = ""
    ) -> Call:
        recorder = self.recorders.by_deployment.get(deployment_id)
        return Call(self._registry.running(deployment_id), endpoint, caller, recorder)

    def by_key(self, secret: str) -> Call:
        if found := self._keys.get(_digest(secret)):
            endpoint, key = found
            if key.expires_at is None or time.time() < key.expires_at:
                return self._call(endpoint, key.name)
        raise nothing_here()

    def by_role(self, application_key: str, role: str) -> Call:
        if endpoint := self._endpoints.get(self.application(application_key).roles.get(role, "")):
            return self._call(endpoint, "")
        raise nothing_here()

    def application(self, key: str) -> ApplicationRoute:
        if found := self._applications.get(_digest(key)):
            return found
        raise nothing_here()

    def runs_any_of(self, application: ApplicationRoute) -> bool:
        endpoints = filter(None, map(self._endpoints.get, application.roles.values()))
        return any(self._registry.is_running(to.deployment_id) for each in endpoints for to in each.targets)

    def _call(self, endpoint: EndpointRoute, caller: str) -> Call:
        targets = endpoint.targets
        if not targets:
            raise nothing_here()
        deployment_id = targets[0].deployment_id
        if deployment_id in self._elsewhere and not self._registry.is_running(deployment_id):
            raise Elsewhere
        if len(targets) > 1:
            (drawn,) = random.choices(targets, [target.weight for target in targets])
            if self._registry.is_running(drawn.deployment_id):
                deployment_id = drawn.deployment_id
        return self.by_deployment(deployment_id, endpoint, caller)


def nothing_here() -> PplError:
    # A wrong key gets the same answer as a right one with nothing deployed, so a guess learns nothing.
    return PplError(
        "not_found",
        "Nothing is deployed at this URL.",
        detail="The key is wrong or has been replaced, or nothing is deployed behind it.",
        suggestion="ppl deployment list",
    )


def _digest(key: str) -> bytes:
    """Keys are looked up by hash, so the time that a look-up takes says nothing about them."""
    return hashlib.sha256(key.encode(errors="replace")).digest()
