"""How OpenAI's API writes requests and errors."""

from typing import Any, TypeVar

import msgspec

from ppl.errors import PplError
from ppl.runtime.gateway.adapters import name_of
from ppl.runtime.gateway.asgi import JSON, Send, headers_of, respond
from ppl.runtime.gateway.call import Call

MANUAL = "ppl docs get concepts/openai"
_T = TypeVar("_T")


def decoded(content: bytes | msgspec.Raw, kind: type[_T], param: str = "") -> _T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (ValueError, RecursionError) as error:
        raise invalid(param, f"{param or 'The body'} is not valid: {error}.") from None


def invalid(param: str, message: str) -> PplError:
    return PplError("invalid", message, fields={param: message} if param else None, suggestion=MANUAL)


def does_not_fit(call: Call, needs: str) -> PplError:
    boundary = call.deployment.boundary
    gives = "streams" if call.is_stream else "gives"
    message = f"{name_of(call)} takes {boundary.input_type} and {gives} {boundary.output_type}."
    return PplError("type_mismatch", message, detail=needs, suggestion=MANUAL)


def error_body(error: PplError) -> bytes:
    kind = "rate_limit_error" if error.status_code == 429 else "invalid_request_error"
    body: dict[str, Any] = {
        "message": " ".join(filter(None, [error.message, error.detail])),
        "type": "server_error" if error.status_code >= 500 else kind,
        "param": next(iter(error.fields), None),
        "code": error.code,
        "trace_id": error.trace_id,
    }
    return msgspec.json.encode({"error": body})


async def refuse(send: Send, error: PplError) -> None:
    # OpenAI's clients repeat a call that got any 5xx, unless told not to. These calls have already run.
    once = [(b"x-should-retry", b"false")] if error.status_code in (500, 504) else []
    status = 400 if error.status_code == 422 else error.status_code
    await respond(send, status, JSON, error_body(error), [*headers_of(error), *once])
