"""Reads a request's JSON, and says what is wrong with every faulty field at once."""

from difflib import get_close_matches
from typing import Any

import msgspec

from ppl.api.operation import In, Operation
from ppl.errors import PplError


def decode(operation: Operation[In, Any], body: bytes) -> In:
    body = body or b"{}"
    try:
        request = msgspec.json.decode(body, type=operation.request)
    except msgspec.ValidationError as error:
        raise _usage(operation, _faults(operation, body) or {"body": str(error)}) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _usage(operation, {"body": f"not JSON: {error}"}) from None
    # No command line can hold a NUL, and PostgreSQL's text cannot either.
    if rb"\u0000" in body:
        values = msgspec.structs.asdict(request).items()
        if faults := {name: "holds a NUL character" for name, value in values if _has_nul(value)}:
            raise _usage(operation, faults)
    return request


def _faults(operation: Operation[In, Any], body: bytes) -> dict[str, str]:
    try:
        given = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
    declared = {field.encode_name: field for field in msgspec.structs.fields(operation.request)}
    faults = {name: "required" for name, field in declared.items() if field.required and name not in given}
    for name, value in given.items():
        if name not in declared:
            nearest = get_close_matches(name, declared, n=1)
            faults[name] = "unknown field" + (f"; did you mean {nearest[0]}?" if nearest else "")
            continue
        try:
            msgspec.json.decode(value, type=declared[name].type)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            faults[name] = str(error)
    return faults


def _has_nul(value: object) -> bool:
    return any(
        isinstance(each, str) and "\0" in each for each in (value if isinstance(value, list) else [value])
    )


def _usage(operation: Operation[In, Any], faults: dict[str, str]) -> PplError:
    return PplError(
        "usage",
        f"The request is not one that {operation.command} takes.",
        suggestion=f"ppl {operation.command} --help",
        fields=faults,
    )
