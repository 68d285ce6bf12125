"""Replies, refusals and their ids, written straight to ASGI. The gateway has no web framework, for speed."""

import html
import logging
import random
import re
import secrets
from collections.abc import Awaitable, Iterable

import msgspec

from ppl.errors import PplError, WrongMethod
from ppl.runtime.budget import SMALL, Budget
from ppl.runtime.exchange import Message, Send

Headers = Iterable[tuple[bytes, bytes]]

JSON = b"application/json"
NOT_STORED = (b"cache-control", b"no-store")
# As W3C Trace Context has it: no id is all zeros, and only a later version may add fields.
_TRACEPARENT = re.compile(
    rb"(?:00|(?P<later>(?!00|ff)[0-9a-f]{2}))-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    rb"(?(later)(?:-.*)?)"
)
_ERROR_PAGE = (
    '<!doctype html><meta name="viewport" content="width=device-width"><title>{0}</title>'
    '<body style="font-family: system-ui; margin: 4rem auto; max-width: 36rem"><h1>{0}</h1><p>{1}</p>'
)


def respond(
    send: Send, status: int, media_type: bytes, body: bytes, headers: Headers = ()
) -> Awaitable[None]:
    all_headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), *headers]
    return send({"type": "http.response.start", "status": status, "headers": all_headers, "body": body})


def respond_empty(send: Send, status: int, headers: Headers = ()) -> Awaitable[None]:
    return send({"type": "http.response.start", "status": status, "headers": headers, "body": b""})


def headers_of(error: PplError) -> Headers:
    if isinstance(error, WrongMethod):
        return [(b"allow", error.allow.encode())]
    if error.status_code == 401:
        return [(b"www-authenticate", b"Bearer")]
    may_retry = error.code in ("overloaded", "rate_limited", "unavailable")
    return [(b"retry-after", error.fields.get("retry_after", "1").encode())] if may_retry else []


async def refuse(scope: Message, send: Send, error: PplError) -> None:
    """Answers with the error envelope. A browser gets a page."""
    headers = headers_of(error)
    if scope["method"] == "GET" and b"text/html" in dict(scope["headers"]).get(b"accept", b""):
        page = _ERROR_PAGE.format(html.escape(error.message), html.escape(error.detail)).encode()
        await respond(send, error.status_code, b"text/html; charset=utf-8", page, headers)
        return
    await respond(send, error.status_code, JSON, msgspec.json.encode(error.envelope()), headers)


def new_id(traceparent: bytes = b"") -> str:
    """A call's id: in the reply's header, in its errors as `trace_id`, and on its lines of the log.

    It is also the id of the call's trace, so a call that continues a caller's trace takes that one's.
    """
    if traceparent and (found := _TRACEPARENT.fullmatch(traceparent)):
        return found["trace"].decode()
    return random.getrandbits(128).to_bytes(16).hex()


def stamping(send: Send, budget: Budget, call_id: str, unless_set: bool = False) -> Send:
    """`send`, within the budget and with the id as a header. With `unless_set`, a reply keeps its own id."""

    def stamped(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            headers = message["headers"]
            if not (unless_set and b"x-request-id" in dict(headers)):
                message["headers"] = [*headers, (b"x-request-id", call_id.encode())]
        return budget.send(send, message) if len(message.get("body", b"")) > SMALL else send(message)

    return stamped


def explained(error: Exception, trace_id: str = "") -> PplError:
    """A bug goes to the gateway's log, and the caller gets the id that finds it there."""
    if isinstance(error, PplError):
        return error.with_trace_id(trace_id) if trace_id else error
    trace_id = trace_id or secrets.token_hex(8)
    logging.getLogger(__name__).error("trace_id=%s", trace_id, exc_info=error)
    return PplError(
        "internal",
        "The gateway met a fault of its own.",
        detail=type(error).__name__,
        suggestion="Look for the trace_id in logs/gateway.log, in the server's PPL_HOME.",
        trace_id=trace_id,
    )
