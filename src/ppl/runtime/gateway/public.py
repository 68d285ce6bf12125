"""The public port: which path leads where."""

from collections.abc import Callable
from functools import partial

from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.runtime.gateway.adapters import Request, adapters_at
from ppl.runtime.gateway.applications import serve_file
from ppl.runtime.gateway.asgi import Message, Receive, Send, explained, refuse
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.relay import Relay
from ppl.runtime.gateway.router import Elsewhere, Router, nothing_here
from ppl.runtime.reports import Lane


class PublicApp:
    def __init__(self, router: Router, relay: Relay, node: NodeState, lane: Lane) -> None:
        self._router = router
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
            case ["e"] | ["e", ""]:
                scheme, _, key = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
                path = ""
                new_call = partial(self._router.by_key, key.strip() if scheme.lower() == "bearer" else "")
            case ["e", key, *rest]:
                path, new_call = "".join(rest), partial(self._router.by_key, key)
            case ["a", key, path] if path.startswith("api/") and method not in ("GET", "HEAD"):
                path, new_call = "", partial(self._router.by_role, key, path.removeprefix("api/"))
            case ["a", key, *rest] if method in ("GET", "HEAD"):
                application = self._router.application(key)
                if self._lane == "production" and not self._router.runs_any_of(application):
                    return await self._pass_on(scope, receive, send)
                return await serve_file(self._node, application, rest[0] if rest else None, headers, send)
            case _:
                raise nothing_here()
        try:
            new_call()
        except Elsewhere:
            return await self._pass_on(scope, receive, send)
        if not (adapters := adapters_at(path)):
            raise nothing_here()
        if adapter := adapters.get(method):
            return await adapter(Request(scope, path, headers, receive, send, new_call))
        raise PplError(
            "usage",
            f"This URL takes POST and WebSocket, not {method}.",
            suggestion="ppl docs get concepts/endpoints",
        )

    async def _pass_on(self, scope: Message, receive: Receive, send: Send) -> None:
        # While a deployment moves, each process may for a moment believe that the other has it.
        if "is_relayed" in scope:
            raise Elsewhere
        await self._relay.forward(scope, receive, send)
