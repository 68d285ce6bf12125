"""The public port: which path leads where."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.runtime.gateway import cors
from ppl.runtime.gateway.adapters import ADAPTERS, REFUSALS, Request, adapters_at, wrong_method
from ppl.runtime.gateway.asgi import Message, Receive, Send, explained, refuse, respond
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.call_ids import new_id, stamping
from ppl.runtime.gateway.jobs import Jobs
from ppl.runtime.gateway.relay import Relay
from ppl.runtime.gateway.router import Elsewhere, Router, nothing_here
from ppl.runtime.reports import Lane
from ppl.runtime.routes import ApplicationRoute, digest_of

_PATH_STARTS = frozenset(path.partition("/")[0] for path in ADAPTERS)
_APPLICATION_URL = re.compile(rb"https?://[^/]+/a/([\w-]+)/")


class PublicApp:
    def __init__(self, router: Router, jobs: Jobs, relay: Relay, node: NodeState, lane: Lane) -> None:
        self._router = router
        self._jobs = jobs
        self._relay = relay
        self._node = node
        self._lane = lane

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            await self._route(scope, receive, send)
        except Exception as error:
            await refuse(scope, send, explained(error))

    async def _route(self, scope: Message, receive: Receive, send: Send) -> None:
        if self._lane == "production" and not self._router.has_routes:
            # This process has only just taken the port from the other, which still knows the way.
            return await self._pass_on(scope, receive, send)
        headers = dict(scope["headers"])
        method = scope.get("method", "WEBSOCKET")
        new_call: Callable[[], Call]
        match scope["path"].split("/", 3)[1:]:
            # No key is ever the start of an adapter's path, so /e/health cannot be mistaken for /e/KEY.
            case ["e", key, *rest] if key not in _PATH_STARTS:
                # A generated client may join a base that ends in a slash to a path that starts with one.
                path = rest[0].lstrip("/") if rest else ""
                new_call = partial(self._router.by_key, digest_of(key))
            case ["e", *rest]:
                if cors.is_preflight(method, headers):
                    # A preflight has no key, so its origin cannot be checked. Any page may send the
                    # call, as with /e/KEY, but only a listed origin may read the reply.
                    return await cors.answer_preflight(send, headers)
                scheme, _, key = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
                path, key = "/".join(rest), key.strip() if scheme.lower() == "bearer" else ""
                new_call = partial(self._router.by_key, digest_of(key))
            case ["a", key, *rest]:
                application = self._router.application(key)
                role, path = _role_in(application, "".join(rest))
                is_backends = adapters_at(path) if path else role and rest == [f"api/{role}"]
                if method in ("GET", "HEAD") and not is_backends:
                    return await self._serve_file(
                        application, rest[0] if rest else None, scope, receive, send
                    )
                new_call = partial(self._router.by_role, key, role)
            case _:
                return await self._redirect_to_referrer(scope, headers, send)
        call_id = new_id(headers.get(b"traceparent", b""))
        request = Request(
            scope, path, headers, receive, stamping(send, call_id), new_call, call_id, self._jobs
        )
        try:
            try:
                call = request.new_call()
            except Elsewhere:
                # The other process gives it an id.
                return await self._pass_on(scope, receive, send)
            return await self._serve_backend(request, call, method)
        except Exception as error:
            if scope["type"] == "http" and (refusal := REFUSALS.get(path.partition("/")[0])):
                return await refusal(request.send, explained(error, call_id))
            return await refuse(scope, request.send, explained(error, call_id))

    async def _serve_backend(self, request: Request, call: Call, method: str) -> None:
        if (origin := request.headers.get(b"origin")) and cors.allows(call.endpoint, origin):
            if cors.is_preflight(method, request.headers):
                return await cors.answer_preflight(request.send, request.headers)
            request.send = cors.sharing(request.send, origin)
        if not (adapters := adapters_at(request.path)):
            raise nothing_here()
        if not (adapter := adapters.get(method)):
            raise wrong_method(method, request.path)
        try:
            return await adapter(request)
        except PplError as error:
            # An error that has an id came out of a call, which has counted it.
            is_bad_body = error.status_code in (400, 413, 422) and not error.trace_id
            raise (call.turned_away(error) if is_bad_body else error) from None

    async def _serve_file(
        self, application: ApplicationRoute, path: str | None, scope: Message, receive: Receive, send: Send
    ) -> None:
        if self._lane == "production" and not self._router.runs_any_of(application):
            return await self._pass_on(scope, receive, send)
        # A gateway with no application is spared the memory of a web framework.
        from ppl.runtime.gateway.applications.serving import serve_file

        return await serve_file(self._node, application, path, scope, receive, send)

    async def _redirect_to_referrer(self, scope: Message, headers: dict[bytes, bytes], send: Send) -> None:
        """An application that was built for the root of a host asks for /assets/a.css or /api/ROLE."""
        referrer = _APPLICATION_URL.match(headers.get(b"referer", b""))
        if not referrer or scope["type"] != "http":
            raise nothing_here()
        key, query = self._router.application(referrer[1].decode()).key, scope["query_string"]
        location = quote(f"/a/{key}{scope['path']}").encode() + (query and b"?" + query)
        await respond(send, 307, b"text/plain", b"", [(b"location", location)])

    async def _pass_on(self, scope: Message, receive: Receive, send: Send) -> None:
        # While a deployment moves, each process may for a moment believe that the other has it.
        if "is_relayed" in scope:
            raise Elsewhere
        await self._relay.forward(scope, receive, send)


def _role_in(application: ApplicationRoute, path: str) -> tuple[str, str]:
    """The role and what follows it. A page at any depth calls api/ROLE, so that may stand anywhere."""
    parts = path.split("/")
    for index in range(1, len(parts)):
        if parts[index - 1] == "api" and parts[index] in application.roles:
            return parts[index], "/".join(parts[index + 1 :])
    return "", ""
