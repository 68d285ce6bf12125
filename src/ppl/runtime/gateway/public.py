"""The public port: which host and path lead where."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from ppl.build.node import NodeState
from ppl.errors import PplError, WrongMethod
from ppl.runtime.budget import Budget
from ppl.runtime.exchange import Message, Receive, Send
from ppl.runtime.gateway import cors, origins
from ppl.runtime.gateway.adapters import ADAPTERS, REFUSALS, Adapter, adapters_at
from ppl.runtime.gateway.adapters.web import serve_web_app
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.jobs import Jobs
from ppl.runtime.gateway.relay import Relay
from ppl.runtime.gateway.replies import explained, new_id, refuse, respond, stamping
from ppl.runtime.gateway.request import Request
from ppl.runtime.gateway.router import Elsewhere, Router
from ppl.runtime.reports import Lane
from ppl.runtime.routes import ApplicationRoute, SiteRoute, digest_of

_PATH_STARTS = frozenset(path.partition("/")[0] for path in ADAPTERS)
_APPLICATION_URL = re.compile(rb"https?://[^/]+/a/([\w-]+)/")
_MANUAL = "ppl docs get concepts/endpoints"


class _Place(Struct, frozen=True):
    """Where a request leads, as far as the routes decide it. Whether a key has expired is checked later."""

    # The path is a prefix, a slash and the rest.
    prefix: str
    path: str
    # Of the key.
    digest: str = ""
    has_key_in_header: bool = False
    application_key: str | None = None
    site: SiteRoute | None = None


class PublicApp:
    def __init__(self, router: Router, jobs: Jobs, relay: Relay, node: NodeState, lane: Lane) -> None:
        self._router = router
        self._jobs = jobs
        self._relay = relay
        self._node = node
        self._lane = lane
        self._budget = Budget()
        self._place_of = lru_cache(64)(self._find_place)
        # What a proxy in front of the shared origin removes from the start of each path.
        self._proxy_path = unquote(urlsplit(jobs.public_url).path)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            await self._route(scope, receive, send)
        except Exception as error:
            await refuse(scope, send, explained(error))

    def _route(self, scope: Message, receive: Receive, send: Send) -> Awaitable[None]:
        router = self._router
        if router.successor:
            return router.successor(scope, receive, send)
        if self._lane == "production" and not router.has_routes:
            # This process has only just taken the port from the other, which still knows the way.
            return self._pass_on(scope, receive, send)
        headers = dict(scope["headers"])
        method = "WEBSOCKET" if scope["is_upgrade"] else scope["method"]
        host, authorization = headers.get(b"host", b""), headers.get(b"authorization", b"")
        if not (place := self._place_of(router.generation, host, scope["path"], authorization)):
            return self._redirect_to_referrer(scope, headers, send)
        if place.has_key_in_header:
            if cors.is_preflight(method, headers):
                # A preflight has no key, so its origin cannot be checked. Any page may send the
                # call, as with /e/KEY, but only a listed origin may read the reply.
                return cors.answer_preflight(send, headers)
            if place.site and not router.opens(place.site, place.digest):
                raise _key_required()
        if place.application_key is None:
            new_call = partial(router.by_key, place.digest)
            return self._serve_backend(place, new_call, method, headers, scope, receive, send)
        application, path = router.application(place.application_key), place.path
        role, to_role, below = _role_in(application, path)
        is_backends = role and (
            router.is_web_app(application.roles[role])
            or (adapters_at(below) if below else path == f"api/{role}")
        )
        if method in ("GET", "HEAD") and not is_backends:
            is_bare = scope["path"] == place.prefix
            return self._serve_file(application, place.site, None if is_bare else path, scope, receive, send)
        if not role:
            raise _no_role(application, method, path)
        place = _Place(f"{place.prefix}/{to_role}", below, site=place.site)
        new_call = partial(router.by_role, application.key, role)
        return self._serve_backend(place, new_call, method, headers, scope, receive, send)

    def _find_place(self, _generation: int, host: bytes, path: str, authorization: bytes) -> _Place | None:
        bearer = _bearer(authorization)
        if site := self._router.site_at(host):
            digest = digest_of(bearer) if site.requires_key else site.key_digest
            return _Place("", path[1:], digest, site.requires_key, site.application_key or None, site)
        match path.split("/", 3)[1:]:
            case ["e", key, *rest] if self._is_key(key, bearer):
                # A generated client may join a base that ends in a slash to a path that starts with one.
                return _Place("/e/" + key, "".join(rest).lstrip("/"), digest_of(key))
            case ["e", *rest]:
                return _Place("/e", "/".join(rest), digest_of(bearer), has_key_in_header=True)
            case ["a", key, *rest]:
                return _Place("/a/" + key, "".join(rest), application_key=key)
        return None

    async def _serve_backend(
        self,
        place: _Place,
        new_call: Callable[[], Call],
        method: str,
        headers: dict[bytes, bytes],
        scope: Message,
        receive: Receive,
        send: Send,
    ) -> None:
        router, call_id = self._router, new_id(headers.get(b"traceparent", b""))
        request, stamped, is_call = None, stamping(send, self._budget, call_id), False
        try:
            try:
                call = new_call()
            except Elsewhere:
                # The other process gives it an id.
                return await self._pass_on(scope, receive, send)
            deployment = call.deployment
            if deployment.id in router.held:
                await router.released.wait()
                return await self._route(scope, receive, send)
            call.id, call.headers = call_id, headers
            shared = router, self._jobs, self._budget
            request = Request(scope, place.path, headers, receive, stamped, call_id, call, new_call, *shared)
            request.prefix, request.is_at_site = place.prefix, place.site is not None
            # A watcher or an idle WebSocket is no call, so a restart does not wait for it.
            is_call = not deployment.source and (method != "WEBSOCKET" or deployment.is_web_app)
            deployment.open_requests += is_call
            if deployment.is_web_app:
                self._prepare_for_web_app(request, place, send)
            if (origin := headers.get(b"origin")) and cors.allows(call.endpoint, origin):
                if cors.is_preflight(method, headers):
                    return await cors.answer_preflight(request.send, headers)
                request.send = cors.sharing(request.send, origin)
            return await (serve_web_app if deployment.is_web_app else _adapter(place.path, method))(request)
        except Exception as cause:
            error = explained(cause, call_id)
            if request and not deployment.is_web_app and _is_bad_body(cause):
                error = request.call.turned_away(error)
            stamped = request.send if request else stamped
            if refusal := REFUSALS.get(place.path.partition("/")[0]):
                return await refusal(stamped, error)
            return await refuse(scope, stamped, error)
        finally:
            if request:
                deployment.open_requests -= is_call
                if request.held:
                    request.hold(0)

    def _is_key(self, word: str, bearer: str) -> bool:
        """Whether the word after /e is the key, and not the start of a path whose key is in a header."""
        if word in _PATH_STARTS:  # No key is ever one of these.
            return False
        has_key = self._router.has_key
        return not bearer or has_key(digest_of(word)) or not has_key(digest_of(bearer))

    def _prepare_for_web_app(self, request: Request, place: _Place, send: Send) -> None:
        request.send = stamping(send, self._budget, request.id, unless_set=True)
        request.scope["root_path"] = "" if place.site else self._proxy_path
        bearer = _bearer(request.headers.get(b"authorization", b""))
        is_key = bool(bearer) and self._router.has_key(digest_of(bearer))
        origins.confine(request, place.site, has_bearer_key=is_key)

    async def _serve_file(
        self,
        application: ApplicationRoute,
        site: SiteRoute | None,
        path: str | None,
        scope: Message,
        receive: Receive,
        send: Send,
    ) -> None:
        if self._lane == "production" and not self._router.runs_any_of(application):
            return await self._pass_on(scope, receive, send)
        # A gateway with no application is spared the memory of a web framework.
        from ppl.runtime.gateway.applications import serve_file

        return await serve_file(self._node, application, site, path, scope, receive, send)

    async def _redirect_to_referrer(self, scope: Message, headers: dict[bytes, bytes], send: Send) -> None:
        """An application that was built for the root of a host asks for /assets/a.css or /api/ROLE."""
        referrer = _APPLICATION_URL.match(headers.get(b"referer", b""))
        if not referrer or scope["is_upgrade"]:
            detail = "A backend's URL starts with /e, and an application's with /a."
            raise PplError("not_found", "Nothing is served at this path.", detail=detail, suggestion=_MANUAL)
        key, query = self._router.application(referrer[1].decode()).key, scope["query_string"]
        location = b"/a/" + key.encode() + scope["raw_path"] + (query and b"?" + query)
        await respond(send, 307, b"text/plain", b"", [(b"location", location)])

    async def _pass_on(self, scope: Message, receive: Receive, send: Send) -> None:
        # While a deployment moves, each process may for a moment believe that the other has it.
        if scope.get("is_relayed"):
            raise Elsewhere
        await self._relay.forward(scope, receive, send)


def _adapter(path: str, method: str) -> Adapter:
    if not (adapters := adapters_at(path)):
        paths = ", ".join(sorted(each.replace("*", "...") for each in ADAPTERS if each))
        detail = f"The key is right. Calls go to the URL itself, and under it are {paths}."
        message = f"The backend has no path /{path[:100]}."
        raise PplError("not_found", message, detail=detail, suggestion=_MANUAL)
    if not (adapter := adapters.get(method)):
        # The URL itself takes GET only from a browser, or to open a WebSocket.
        raise WrongMethod("usage", method, adapters if path else ["POST"], _MANUAL)
    return adapter


def _is_bad_body(error: Exception) -> bool:
    """An error that has an id came out of a call, which has counted it."""
    return isinstance(error, PplError) and error.status_code in (400, 413, 422) and not error.trace_id


def _bearer(authorization: bytes) -> str:
    scheme, _, key = authorization.decode("latin-1").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _role_in(application: ApplicationRoute, path: str) -> tuple[str, str, str]:
    """The role, the path up to it, and what follows. A page at any depth may call api/ROLE."""
    parts = path.split("/")
    for index in range(1, len(parts)):
        if parts[index - 1] == "api" and parts[index] in application.roles:
            return parts[index], "/".join(parts[: index + 1]), "/".join(parts[index + 1 :])
    return "", "", ""


def _key_required() -> PplError:
    detail = "Send a key of what it serves, as `Authorization: Bearer KEY`."
    return PplError(
        "not_logged_in", "This host needs a key.", detail=detail, suggestion="ppl docs get concepts/sites"
    )


def _no_role(application: ApplicationRoute, method: str, path: str) -> PplError:
    if "api" not in path.split("/"):
        return WrongMethod("not_found", method, ["GET", "HEAD"], _MANUAL)
    roles = ", ".join(f"api/{role}" for role in application.roles) or "no backend"
    message = f"The application has no backend at /{path[:100]}."
    return PplError("not_found", message, detail=f"It has {roles}.", suggestion=_MANUAL)
