"""Plain commands are one request and its answer, so the server can run them from their words alone."""

from typing import Any

from ppl.access.profiles import Capability
from ppl.command.arguments import inline_data, is_inline, steps_of
from ppl.command.parser import Invocation


def is_plain(invocation: Invocation) -> bool:
    operation, options = invocation.operation, invocation.options
    # These use the stored login, the client's own manual or its disk.
    is_local = operation.capability in (Capability.PUBLIC, Capability.SESSION) or operation.download
    if is_local or not (operation.served and operation.shortcut):
        return False
    if options.output or options.verbosity != "quiet" or invocation.values != invocation.request:
        return False
    return not any(_needs_the_client(step, invocation.values) for step in steps_of(operation))


def _needs_the_client(step: str, values: dict[str, Any]) -> bool:
    match step:
        case "input":
            return not is_inline(values.get("data", ""))
        case "readme":
            return bool(values.get("readme", "").startswith("@"))
        case "component name":
            return promoted_folder(values) is not None
    return True


def names_a_folder(invocation: Invocation) -> bool:
    """Whether only the client can tell which component is meant."""
    return "component name" in steps_of(invocation.operation) and bool(promoted_folder(invocation.values))


def promoted_folder(values: dict[str, Any]) -> str | None:
    """The folder or function whose component `promote` means, unless it was given a name or an id."""
    given: str = values.get("component", "")
    if not given:
        return None if values.get("version") else "."
    return given if given in (".", "..") or "/" in given or ".py:" in given else None


def plain_request(invocation: Invocation) -> dict[str, Any]:
    request = invocation.request
    if "data" in request and "input" in steps_of(invocation.operation):
        request["data"] = inline_data(request["data"], invocation.words)
    return request
