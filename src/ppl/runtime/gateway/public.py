"""The public port: which path leads where."""

from functools import partial

from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.runtime.gateway import endpoints
from ppl.runtime.gateway.applications import serve_file
from ppl.runtime.gateway.asgi import Message, Receive, Send, explained, refuse
from ppl.runtime.gateway.registry import Registry, nothing_here


class PublicApp:
    def __init__(self, registry: Registry, node: NodeState) -> None:
        self._registry = registry
        self._node = node

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            await self._route(scope, receive, send)
        except Exception as error:
            await refuse(scope, send, explained(error))

    async def _route(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        method = scope.get("method")
        match scope["path"].split("/", 3)[1:]:
            case ["e"] | ["e", ""]:
                scheme, _, key = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
                resolve = partial(self._registry.by_key, key.strip() if scheme.lower() == "bearer" else "")
            case ["e", key] | ["e", key, ""]:
                resolve = partial(self._registry.by_key, key)
            case ["a", key, path] if path.startswith("api/") and method not in ("GET", "HEAD"):
                resolve = partial(self._registry.by_role, key, path.removeprefix("api/"))
            case ["a", key, *rest] if method in ("GET", "HEAD"):
                application = self._registry.application(key)
                return await serve_file(self._node, application, rest[0] if rest else None, headers, send)
            case _:
                raise nothing_here()

        if method == "POST":
            return await endpoints.post(resolve, headers, receive, send)
        if scope["type"] == "websocket":
            return await endpoints.websocket(resolve, receive, send)
        resolve()
        raise PplError(
            "usage",
            f"This URL takes POST and WebSocket, not {method}.",
            suggestion="ppl docs get concepts/endpoints",
        )
