"""Lets pages on the origins that a backend lists read its replies (CORS, in the Fetch standard)."""

from ppl.runtime.exchange import Message, Send
from ppl.runtime.gateway.replies import respond_empty
from ppl.runtime.routes import EndpointRoute

# Short, so that a deploy which drops an origin soon takes full effect.
_PREFLIGHT_SECONDS = b"600"


def allows(endpoint: EndpointRoute | None, origin: bytes) -> bool:
    return endpoint is not None and ("*" in endpoint.cors or origin.decode("latin-1") in endpoint.cors)


def is_foreign(headers: dict[bytes, bytes], endpoint: EndpointRoute | None) -> bool:
    """Whether a page sent this, and is neither the gateway's own nor on a listed origin."""
    origin = headers.get(b"origin")
    if origin is None or headers.get(b"sec-fetch-site") == b"same-origin":
        return False
    is_own = origin.partition(b"://")[2] == headers.get(b"host")
    return not (is_own or allows(endpoint, origin))


def sharing(send: Send, origin: bytes) -> Send:
    """`send`, with leave for `origin` to read the reply. Cookies are never allowed: the key is enough."""
    added = [
        (b"access-control-allow-origin", origin),
        (b"access-control-expose-headers", b"*"),
        (b"vary", b"origin"),
    ]

    async def shared(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = message | {"headers": [*message.get("headers", ()), *added]}
        await send(message)

    return shared


def is_preflight(method: str, headers: dict[bytes, bytes]) -> bool:
    return method == "OPTIONS" and b"origin" in headers and b"access-control-request-method" in headers


async def answer_preflight(send: Send, headers: dict[bytes, bytes]) -> None:
    """Lets the origin send whatever it asks to."""
    allowed = [
        (b"access-control-allow-origin", headers[b"origin"]),
        (b"access-control-allow-methods", headers[b"access-control-request-method"]),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
        (b"access-control-max-age", _PREFLIGHT_SECONDS),
    ]
    await respond_empty(send, 204, allowed)
