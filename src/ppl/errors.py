"""The one error type. Every layer raises it, and each surface renders it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from ppl import suggestions

Code = Literal[
    "usage",
    "not_logged_in",
    "login_required",
    "sealed",
    "not_in_profile",
    "forbidden",
    "not_found",
    "ambiguous",
    "conflict",
    "in_use",
    "stale",
    "too_large",
    "invalid",
    "type_mismatch",
    "build_failed",
    "deploy_failed",
    "test_failed",
    "confirmation_required",
    "overloaded",
    "rate_limited",
    "component_error",
    "internal",
    "interrupted",
    "unavailable",
    "timeout",
]

STATUS_CODES: dict[Code, int] = {
    "usage": 400,
    "not_logged_in": 401,
    "login_required": 401,
    "sealed": 403,
    "not_in_profile": 403,
    "forbidden": 403,
    "not_found": 404,
    "ambiguous": 409,
    "conflict": 409,
    "in_use": 409,
    "stale": 409,
    "too_large": 413,
    "invalid": 422,
    "type_mismatch": 422,
    "build_failed": 422,
    "deploy_failed": 422,
    "test_failed": 422,
    "confirmation_required": 428,
    "overloaded": 429,
    "rate_limited": 429,
    "component_error": 500,
    "internal": 500,
    "interrupted": 500,
    "unavailable": 503,
    "timeout": 504,
}

_TEXT = {"type": "string"}
_KEYS = {
    "error": _TEXT,
    "code": {"enum": list(STATUS_CODES)},
    "detail": _TEXT,
    "suggestion": _TEXT,
    "fields": {"type": "object", "additionalProperties": _TEXT},
    "trace_id": _TEXT,
    "status_code": {"type": "integer"},
}
# The JSON Schema of `PplError.envelope()`.
ENVELOPE_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "ok": {"const": False},
        "error": {"type": "object", "properties": _KEYS, "required": list(_KEYS)},
    },
    "required": ["ok", "error"],
}


class PplError(Exception):
    """A failure that a caller can act on.

    `message` is one sentence, `detail` the cause, `suggestion` the next step (a runnable command where
    there is one), and `fields` maps each faulty argument or key to its problem.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        detail: str = "",
        suggestion: str = "",
        fields: Mapping[str, str] | None = None,
        trace_id: str = "",
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.detail = detail
        self.suggestion = suggestion
        self.fields = dict(fields or {})
        self.trace_id = trace_id
        # Where in a graph a call failed. Only the gateway knows it, so it is not in the envelope.
        self.vertex = ""

    @property
    def status_code(self) -> int:
        # A newer server may answer with a code that this release does not know.
        return STATUS_CODES.get(self.code, 500)

    def with_trace_id(self, trace_id: str) -> Self:
        """A copy, because one error, such as a worker's crash, can end many calls."""
        twin = type(self).__new__(type(self), self.message)
        vars(twin).update(vars(self), trace_id=trace_id)
        return twin

    def envelope(self) -> dict[str, Any]:
        return {
            "ok": False,
            "error": {
                "error": self.message,
                "code": self.code,
                "detail": self.detail,
                "suggestion": str(self.suggestion),
                "fields": self.fields,
                "trace_id": self.trace_id,
                "status_code": self.status_code,
            },
        }

    @classmethod
    def from_envelope(cls, envelope: Mapping[str, Any]) -> Self:
        error = envelope["error"]
        return cls(
            error["code"],
            error["error"],
            detail=error["detail"],
            suggestion=suggestions.parse(error["suggestion"]),
            fields=error["fields"],
            trace_id=error["trace_id"],
        )


class WrongMethod(PplError):
    """A path that exists was asked with an HTTP method that it does not take."""

    def __init__(self, code: Code, method: str, allowed: Iterable[str], suggestion: str) -> None:
        # The value of the Allow header, which RFC 9110 requires with a 405.
        self.allow = ", ".join(sorted(allowed))
        super().__init__(code, f"This URL takes {self.allow}, not {method}.", suggestion=suggestion)

    @property
    def status_code(self) -> int:
        return 405
