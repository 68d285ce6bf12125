"""Finds the deployment that a key leads to right now."""

import asyncio
import functools
import random
from typing import TYPE_CHECKING

from ppl.errors import PplError
from ppl.runtime import site_names
from ppl.runtime.commands import Destination
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.exchange import App
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.recorder import Recorders
from ppl.runtime.gateway.registry import Registry
from ppl.runtime.key_uses import KeyHolder, Tally
from ppl.runtime.routes import ApplicationRoute, EndpointRoute, Key, Routes, SiteRoute, digest_of

if TYPE_CHECKING:
    from ppl.runtime.gateway.spans import Spans


class Elsewhere(PplError):
    """The other gateway process runs it."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The deployment has moved.", suggestion="Try again in a moment.")


class Router:
    def __init__(self, registry: Registry, recorders: Recorders, tally: Tally, spans: "Spans | None") -> None:
        self._registry, self.spans = registry, spans
        self.recorders, self.tally = recorders, tally
        # By the digest of the key. They are kept when routes change, so that rate limits are not reset.
        self._holders: dict[str, KeyHolder] = {}
        # Counts the changes of routes, so that what was worked out from older ones can be told apart.
        self.generation = 0
        self.set_routes(Routes(), set())
        self.has_routes = False
        # In a restart: the ids of the deployments whose new requests wait, and afterwards the new gateway.
        self.held: set[str] = set()
        self.released = asyncio.Event()
        self.successor: App | None = None

    def hold(self, deployment_ids: set[str]) -> None:
        """Replaces the earlier hold, whose requests are then routed again."""
        self.released.set()
        self.held, self.released = deployment_ids, asyncio.Event()

    def retire(self, successor: App) -> None:
        self.successor = successor
        self.hold(set())

    def set_routes(self, routes: Routes, elsewhere: set[str]) -> None:
        self.has_routes, self._elsewhere = True, elsewhere
        self._endpoints = {endpoint.id: endpoint for endpoint in routes.endpoints}
        self._holders = {
            key.digest: self._holder(endpoint.id, key)
            for endpoint in routes.endpoints
            for key in endpoint.keys
        }
        self._applications = {digest_of(application.key): application for application in routes.applications}
        self._sites = {site.digest: site for site in routes.sites}
        self.site_at = functools.lru_cache(64)(self._site_at)
        self.generation += 1
        self.recorders.follow(routes)

    def serves(self, to: Destination) -> bool:
        return bool(self.served_here(to.endpoint_id)) or self._registry.is_running(to.deployment_id)

    def by_destination(self, to: Destination) -> Call:
        """For the control channel, whose calls have no key and are shown tracebacks."""
        is_routed = self.served_here(to.endpoint_id)
        return self._call(self._draw(self._endpoints[to.endpoint_id]) if is_routed else to.deployment_id)

    def by_key(self, digest: str) -> Call:
        if (holder := self._holders.get(digest)) and holder.is_unexpired:
            return self._routed_call(self._endpoints[holder.endpoint_id], holder)
        raise self._unknown_key()

    def is_current(self, call: Call) -> bool:
        """Whether the routes that led to this call still stand, and its deployment still runs."""
        is_routed = call.endpoint is not None and self._endpoints.get(call.endpoint.id) is call.endpoint
        return is_routed and call.deployment.state == "running"

    def has_key(self, digest: str) -> bool:
        return digest in self._holders or digest in self._applications

    def has_endpoint(self, endpoint_id: str) -> bool:
        return endpoint_id in self._endpoints

    def opens(self, site: SiteRoute, digest: str) -> bool:
        """Whether this is a key of what the site serves."""
        if site.application_key:
            return digest == digest_of(site.application_key)
        holder = self._holders.get(digest)
        return holder is not None and holder.is_unexpired and holder.endpoint_id == site.endpoint_id

    def by_role(self, application_key: str, role: str) -> Call:
        application = self.application(application_key)
        if not (endpoint := self._endpoints.get(application.roles.get(role, ""))):
            raise _nothing_here()
        call = self._routed_call(endpoint, KeyHolder(endpoint.id, Key.of(application_key), self.tally))
        if role in application.open_roles and call.deployment.is_web_app:
            raise PplError(
                "forbidden",
                f"The role {role} cannot be a web app on a runtime that is open to agents.",
                detail="It would learn the application's URL, which also leads to what agents may not call.",
                suggestion="ppl docs get concepts/applications",
            )
        return call

    def is_web_app(self, endpoint_id: str) -> bool:
        return endpoint_id in self._endpoints and self._endpoints[endpoint_id].is_web_app

    def by_owner(self, endpoint_id: str, digest: str) -> Call | None:
        """A call for the key that made a job, or None if that key no longer leads there."""
        holder, application = self._holders.get(digest), self._applications.get(digest)
        if (holder and holder.is_unexpired) or (application and endpoint_id in application.roles.values()):
            return self._routed_call(self._endpoints[endpoint_id], holder)
        return None

    def served_here(self, endpoint_id: str) -> Deployment | None:
        """The endpoint's main deployment, if this process runs it."""
        targets = self._endpoints[endpoint_id].targets if endpoint_id in self._endpoints else []
        is_leaving = self.successor or (targets and targets[0].deployment_id in self.held)
        if targets and not is_leaving and self._registry.is_running(targets[0].deployment_id):
            return self._registry.running(targets[0].deployment_id)
        return None

    def application(self, key: str) -> ApplicationRoute:
        if found := self._applications.get(digest_of(key)):
            return found
        raise self._unknown_key()

    def runs_any_of(self, application: ApplicationRoute) -> bool:
        endpoints = filter(None, map(self._endpoints.get, application.roles.values()))
        return any(self._registry.is_running(to.deployment_id) for each in endpoints for to in each.targets)

    def _site_at(self, host_header: bytes) -> SiteRoute | None:
        """None for the shared origin. A secret name that has ended never becomes that."""
        host = site_names.of_header(host_header.decode("latin-1"))
        label = site_names.secret_label_in(host)
        site = self._sites.get(digest_of(label or host))
        if not site and (label or not self.has_routes):
            raise self._unknown_key()
        return site

    def _unknown_key(self) -> PplError:
        """Just after a restart every key is unknown, and its holder must not conclude that it has ended."""
        return _nothing_here() if self.has_routes else restarting()

    def _holder(self, endpoint_id: str, key: Key) -> KeyHolder:
        known = self._holders.get(key.digest)
        if known and (known.endpoint_id, known.key) == (endpoint_id, key):
            return known
        return KeyHolder(endpoint_id, key, self.tally)

    def _routed_call(self, endpoint: EndpointRoute, holder: KeyHolder | None) -> Call:
        return self._call(self._draw(endpoint), endpoint, holder)

    def _call(
        self, deployment_id: str, endpoint: EndpointRoute | None = None, holder: KeyHolder | None = None
    ) -> Call:
        recorder = self.recorders.by_deployment.get(deployment_id)
        return Call(self._registry.running(deployment_id), endpoint, holder, recorder, self.spans)

    def _draw(self, endpoint: EndpointRoute) -> str:
        """The id of one of the endpoint's deployments, by their weights."""
        targets = endpoint.targets
        if not targets:
            raise _nothing_here()
        deployment_id = targets[0].deployment_id
        is_elsewhere = deployment_id in self._elsewhere or self.successor
        if is_elsewhere and not self._registry.is_running(deployment_id):
            raise Elsewhere
        if len(targets) > 1:
            (drawn,) = random.choices(targets, [target.weight for target in targets])
            if self._registry.is_running(drawn.deployment_id):
                return drawn.deployment_id
        return deployment_id


def restarting() -> PplError:
    return PplError("unavailable", "The gateway is restarting.", suggestion="Try again in a moment.")


def _nothing_here() -> PplError:
    # A wrong key gets the same answer as a right one with nothing deployed, so a guess learns nothing.
    return PplError(
        "not_found",
        "Nothing is deployed at this URL.",
        detail="The key is wrong or has been replaced, or nothing is deployed behind it.",
        suggestion="ppl deployment list",
    )
