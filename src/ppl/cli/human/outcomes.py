"""One line for what a change did or why a list is empty, and the natural next step."""

import os
import shlex
from typing import Any

from msgspec.structs import asdict, fields

from ppl.api.backend import Applied
from ppl.api.results import Trashed
from ppl.command.arguments import AnyOperation
from ppl.command.line import in_same_lease
from ppl.command.parser import Invocation


def outcome(invocation: Invocation, data: dict[str, Any]) -> tuple[str, str]:
    operation = invocation.operation
    values = asdict(invocation.arguments) | data
    for key in ("path", "source") if "path" in data else ():
        if key in data:
            values[key] = min(data[key], os.path.relpath(data[key]), key=len)
    done, then = (operation.outcome, operation.then) if operation.outcome else _by_default(operation, data)
    if "site_url" in data:  # It is a web app.
        then = then.replace("--data JSON", "--path /")
    if "continuous" in data and "url" in data:
        then = "curl -N {url}/events"
    quoted = {key: shlex.quote(str(item)) for key, item in values.items()}
    # The next command must go to the runtime that this one named.
    quoted["on_runtime"] = f" --runtime {quoted['runtime']}" if values.get("runtime") else ""
    return done.format_map(values), in_same_lease(then.format_map(quoted), invocation.words)


def emptiness(invocation: Invocation, count: int) -> tuple[str, str]:
    """Why a list of `count` matches has no rows, and the natural next step."""
    if count and (offset := invocation.values.get("offset", 0)) >= count:
        return f"--offset {offset} is past the end: there {'is' if count == 1 else 'are'} {count}.", ""
    if count:
        return f"0 of {count}", ""
    required = [field.name for field in fields(invocation.arguments) if field.required]
    if invocation.values.keys() - {"team", "lease", "limit", "offset", "yes", *required}:
        return "Nothing matches.", ""
    return invocation.operation.outcome or "Nothing to show.", invocation.operation.then


def _by_default(operation: AnyOperation, data: dict[str, Any]) -> tuple[str, str]:
    if operation.result is Applied:
        state = "{name} is at revision {revision}" if data["changed"] else "{name} already matches the file"
        if "deployment_id" not in data:
            return state + ".", "ppl backend deploy {name}{on_runtime}"
        return state + ", and {deployment_id} is {status}.", "ppl backend call {name} --data JSON{on_runtime}"
    if "deleted" in data:
        if not data["deleted"]:
            return "Nothing is unused.", "ppl unused"
        if operation.name == "secret delete":
            return "Deleted for good:", ""
        return "Moved to the trash, from where ppl trash restore ID brings one back:", ""
    if operation.result is Trashed:
        return "Moved {name} to the trash. To undo: ppl trash restore {id}", operation.then
    noun, _, verb = operation.name.partition(" ")
    if not (verb.isalpha() and "id" in data):
        return f"Done: {operation.command}.", operation.then
    subject = ("{kind}" if "kind" in data else noun) + (" {name} ({id})" if "name" in data else " {id}")
    return f"{verb.capitalize().removesuffix('e')}ed {subject}.", operation.then
