"""The id of a call: in the reply's header, in its errors as `trace_id`, and on its lines of the log."""

import random
import re
from collections.abc import Awaitable

from ppl.runtime.gateway.asgi import Message, Send

# As W3C Trace Context has it: no id is all zeros, and only a later version may add fields.
_TRACEPARENT = re.compile(
    rb"(?:00|(?P<later>(?!00|ff)[0-9a-f]{2}))-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    rb"(?(later)(?:-.*)?)"
)


def new_id(traceparent: bytes = b"") -> str:
    """It is also the id of the call's trace, so a call that continues a caller's trace takes that one's."""
    if traceparent and (found := _TRACEPARENT.fullmatch(traceparent)):
        return found["trace"].decode()
    return random.getrandbits(128).to_bytes(16).hex()


def stamping(send: Send, call_id: str) -> Send:
    """`send`, with the id added to the reply's headers."""

    def stamped(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"x-request-id", call_id.encode())]
        return send(message)

    return stamped
