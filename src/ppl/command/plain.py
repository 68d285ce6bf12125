"""Plain commands are one request and its answer, so the server can run them from their words alone."""

from typing import Any

from ppl.access.profiles import Capability
from ppl.api import component, deployment, file, proposal, server, session
from ppl.command.data import inline_data, is_inline
from ppl.command.parser import Invocation

# The client stays with these: for the server's process to end, or for a person.
_WAITING = (server.STOP, proposal.APPROVE, proposal.WAIT)


def is_plain(invocation: Invocation) -> bool:
    operation, values = invocation.operation, invocation.values
    if invocation.options.output or invocation.options.verbosity != "quiet":
        return False
    if operation is deployment.CALL:
        return "file" not in values and is_inline(values.get("data", ""))
    if operation is file.UPDATE:
        return not values.get("readme", "").startswith("@")
    if operation is component.PROMOTE:
        return promoted_folder(values) is None
    if operation is deployment.LOGS:
        return "follow" not in values
    # These touch the stored login or the client's own manual.
    is_local = operation.capability in (Capability.PUBLIC, Capability.SESSION) or operation is session.MODE
    return operation.served and not (is_local or operation.arguments or operation in _WAITING)


def promoted_folder(values: dict[str, Any]) -> str | None:
    """The folder whose component `promote` means, unless it was given a name or an id."""
    given: str = values.get("component", "")
    if not given:
        return None if values.get("version") else "."
    return given if given in (".", "..") or "/" in given else None


def plain_request(invocation: Invocation) -> dict[str, Any]:
    request = invocation.request
    if invocation.operation is deployment.CALL and "data" in request:
        request["data"] = inline_data(request["data"], invocation.words)
    return request
