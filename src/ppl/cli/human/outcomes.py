"""One line for what a change did or why a list is empty, and the natural next step."""

import os
import shlex
from typing import Any

from ppl.command.parser import Invocation

# Filled from the result's data, then from the arguments.
_OUTCOMES: dict[str, tuple[str, str]] = {
    "session login": ("Logged in as {user} at {server}.", "ppl docs get flows/quickstart"),
    "session logout": ("Logged out.", ""),
    "component init": (
        "Wrote a working component in {path}/.",
        "ppl component run {path} --data '\"hello\"'",
    ),
    "component test": ("Tests passed: {passed}.", "ppl component publish {dir}"),
    "component publish": (
        "Published {name} v{number} ({id}, {status}): {signature}",
        "ppl component get {name}",
    ),
    "component promote": ("Released {name} v{number} ({id}).", ""),
    "component pull": ("Saved {name} in {path}.", "ppl component publish {path}"),
    "backend create": ("Created backend {name} ({id}).", "ppl backend add-vertex {name} COMPONENT"),
    "backend fork": ("Copied {backend} to {name} ({id}).", "ppl backend get {name}"),
    "backend pull": ("Saved {name} in {path}.", "ppl backend apply {path} --deploy"),
    "backend undeploy": ("Stopped {name}.", ""),
    "file upload": ("Stored {name} ({id}).", "ppl backend add-file BACKEND VERTEX {name}"),
    "file download": ("Saved {name} at {path}.", ""),
    "application create": ("Created application {name} ({id}).", "ppl application deploy DIR"),
    "application deploy": ("Serving release {release} of {name}.", ""),
    "application rollback": ("Serving release {release} of {name} again.", ""),
    "proposal create": ("Filed {id}: {name}", "ppl proposal get {id}"),
    "proposal approve": ("Proposal {id} is {status}: {name}", ""),
    "proposal reject": ("Rejected {id}.", ""),
    "proposal withdraw": ("Withdrew {id}.", ""),
    "secret create": (
        "Stored secret {name} ({id}).",
        "ppl backend change-parameter BACKEND VERTEX KEY {name}",
    ),
    "team add-member": ("{user} is a {role} of {name}.", ""),
    "team remove-member": ("{user} has left {name}.", ""),
    "user password": ("Set the password of {name}.", ""),
    "trash empty": ("Deleted for good: {deleted}.", ""),
    "server start": ("The server runs at {url} (pid {pid}).", ""),
    "server stop": ("The server is stopped.", ""),
    "server backup": ("Saved {records} records and {blobs} blobs in {path}. It holds your secrets.", ""),
    "server restore": ("Restored {records} records and {blobs} blobs.", "ppl login"),
    "skill install": ("Wrote {path}.", ""),
    "demo": ("That was {commands} real commands.", "ppl login"),
}
_FIRST_STEPS: dict[str, tuple[str, str]] = {
    "component list": ("No components yet.", "ppl component init NAME"),
    "backend list": ("No backends yet.", "ppl docs get flows/quickstart"),
    "deployment list": ("Nothing has been deployed yet.", "ppl backend deploy BACKEND"),
    "file list": ("No files yet.", "ppl file upload PATH --type TYPE --readme TEXT"),
    "application list": ("No applications yet.", "ppl docs get flows/application"),
    "proposal list": ("No agent has filed a proposal yet.", "ppl docs get concepts/proposals"),
    "secret list": ("No secrets yet.", "ppl secret create NAME"),
    "trash list": ("The trash is empty.", ""),
}


def outcome(invocation: Invocation, data: dict[str, Any]) -> tuple[str, str]:
    noun, _, verb = invocation.operation.name.partition(" ")
    arguments = invocation.arguments
    values = {key: getattr(arguments, key) for key in arguments.__struct_fields__} | data
    if "path" in data:
        values["path"] = _near(data["path"])
    done, then = _OUTCOMES.get(invocation.operation.name) or _by_shape(noun, verb, data)
    if then.startswith(("ppl backend call", "ppl backend deploy")) and values.get("runtime"):
        then += " --runtime {runtime}"
    return done.format_map(values), then.format_map(
        {key: shlex.quote(str(item)) for key, item in values.items()}
    )


def emptiness(invocation: Invocation, count: int) -> tuple[str, str]:
    """Why a list of `count` matches has no rows, and the natural next step."""
    if count:
        offset = invocation.values.get("offset", 0)
        return (
            f"--offset {offset} is past the end: there {'is' if count == 1 else 'are'} {count}."
            if offset >= count
            else f"0 of {count}",
            "",
        )
    if invocation.values.keys() - {"team", "limit", "offset", "yes"}:
        return "Nothing matches.", ""
    return _FIRST_STEPS.get(invocation.operation.name, ("Nothing to show.", ""))


def _by_shape(noun: str, verb: str, data: dict[str, Any]) -> tuple[str, str]:
    if verb == "apply":
        state = "is at revision {revision}" if data["changed"] else "already matches the file"
        if "deployment_id" in data:
            return (
                f"{{name}} {state}, and {{deployment_id}} is {{status}}.",
                "ppl backend call {name} --data JSON",
            )
        return f"{{name}} {state}.", "ppl backend deploy {name}"
    if "summary" in data:
        return "{backend} is at revision {revision}: {summary}", ""
    if "runtime_id" in data:
        return "{name} is {status} at revision {revision} ({id}).", "ppl backend call {backend} --data JSON"
    if verb == "delete" and "expires_at" in data:
        return "Moved {name} to the trash. To undo: ppl trash restore {id}", ""
    kind = "{kind}" if "kind" in data else noun
    return f"{verb.capitalize().removesuffix('e')}ed {kind} {{name}} ({{id}}).", ""


def _near(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)
