"""The protocols that a backend's URL speaks. Each is a module or package here, registered with `@adapts`.

An adapter reads a request, gives its body to `request.call`, and writes the values in its own format. It
raises PplError to refuse. It calls `Call.admit` once for whatever its protocol counts as one call, as early
as it can, since that holds a key to its rate.

Every module here is imported when the gateway starts, so a heavy library is imported where it is first used,
in a thread.
"""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable

from ppl.errors import PplError
from ppl.runtime.exchange import Send
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.request import Request

Adapter = Callable[[Request], Awaitable[None]]
# By what follows the backend's URL, and then by method. A WebSocket's method is WEBSOCKET here.
ADAPTERS: dict[str, dict[str, Adapter]] = {}
# How a protocol with errors of its own shape sends one, by the first part of its paths.
REFUSALS: dict[str, Callable[[Send, PplError], Awaitable[None]]] = {}


def adapts(method: str, path: str = "") -> Callable[[Adapter], Adapter]:
    """The path `NAME/*` takes whatever lies under NAME and has no adapter of its own."""
    return lambda adapter: ADAPTERS.setdefault(path, {}).setdefault(method, adapter)


def adapters_at(path: str) -> dict[str, Adapter] | None:
    return ADAPTERS.get(path) or ADAPTERS.get(path.partition("/")[0] + "/*")


def name_of(call: Call) -> str:
    """The backend's name, without its runtime."""
    return call.endpoint.name.rsplit("@", 1)[0] if call.endpoint else ""


def title_of(call: Call) -> str:
    return (call.endpoint and call.endpoint.title) or name_of(call)


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
