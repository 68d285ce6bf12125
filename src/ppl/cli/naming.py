"""Gives people names where an answer refers to other records by id."""

import contextlib
from typing import Any

from ppl.cli.handling import Cli
from ppl.command.parser import Invocation
from ppl.errors import PplError

# A deployment's name is BACKEND@RUNTIME.
_IN_THE_NAME = ("backend_id", "runtime_id")


def with_names(invocation: Invocation, cli: Cli, body: Any) -> Any:
    kind = invocation.operation.kind
    if not cli.surface.is_human or invocation.fields or not invocation.operation.served:
        return body
    if kind == "record":
        return _named([body], cli, shows_team=True)[0]
    if kind == "page":
        teams = {row.get("team_id") for row in body["items"]}
        return body | {"items": _named(body["items"], cli, shows_team=len(teams) > 1)}
    return body


def _named(rows: list[dict[str, Any]], cli: Cli, *, shows_team: bool) -> list[dict[str, Any]]:
    teams = _names("team", cli) if shows_team and any(row.get("team_id") for row in rows) else {}
    runtimes = _names("runtime", cli) if any(row.get("runtime_ids") for row in rows) else {}

    def named(key: str, value: Any) -> tuple[str, Any]:
        if key == "team_id":
            return "team", teams.get(value, value) if shows_team else None
        if key == "runtime_ids":
            return "runtimes", [runtimes.get(each, each) for each in value]
        return key, value

    return [dict(named(*item) for item in row.items() if item[0] not in _IN_THE_NAME) for row in rows]


def _names(noun: str, cli: Cli) -> dict[str, str]:
    """By id. The answer is already here, so failing to name its parts must not lose it."""
    with contextlib.suppress(PplError):
        return {row["id"]: row["name"] for row in cli.client.call(f"{noun} list")["items"]}
    return {}
