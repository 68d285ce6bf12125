"""The protocols that a backend's URL speaks. Each module here is one, and registers itself with `@adapts`.

An adapter reads a request, gives its body to `Call.invoke`, and writes the values in its own format.
"""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.gateway.asgi import Receive, Send
from ppl.runtime.gateway.call import Call

BODY_LIMIT = limits.CALL_BODY.value
# A caller that reads nothing for this long loses its stream, which would otherwise hold a worker for ever.
PATIENCE = 60
# A stream's messages are {"data":VALUE} for each value, and then this or an error.
DONE = b'{"done":true}'


@dataclass(slots=True)
class Request:
    headers: dict[bytes, bytes]
    receive: Receive
    send: Send
    # Makes a call to whatever the URL leads to at that moment.
    new_call: Callable[[], Call]

    async def body(self) -> bytes:
        if (length := int(self.headers.get(b"content-length", 0))) > BODY_LIMIT:
            limits.CALL_BODY.check(length, "The body")
        chunks, size = [], 0
        while (message := await self.receive())["type"] == "http.request":
            chunks.append(message["body"])
            if (size := size + len(message["body"])) > BODY_LIMIT:
                limits.CALL_BODY.check(size, "The body")
            if not message["more_body"]:
                return b"".join(chunks)
        raise PplError("usage", "The request's body ended early.")


Adapter = Callable[[Request], Awaitable[None]]
# By what follows the backend's URL, and then by method. A WebSocket's method is WEBSOCKET here.
ADAPTERS: dict[str, dict[str, Adapter]] = {}


def adapts(method: str, path: str = "") -> Callable[[Adapter], Adapter]:
    return lambda adapter: ADAPTERS.setdefault(path, {}).setdefault(method, adapter)


def data_message(value: bytes) -> bytes:
    return b'{"data":%b}' % value


def error_message(error: PplError) -> bytes:
    return msgspec.json.encode({"error": error.envelope()["error"]})


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
