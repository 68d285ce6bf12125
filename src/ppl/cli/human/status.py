"""`ppl status` for a person: what needs attention comes first."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from ppl.cli.human.text import age, one_line, status

_WHOLE_LISTS = {
    "failing": "ppl deployment list",
    "running": "ppl deployment list --status running",
    "runtimes": "ppl runtime list",
    "not_deployed": "ppl backend list",
    "waiting": "ppl proposal list --status pending",
    "turned_down": "ppl proposal list",
}


def overview(state: dict[str, Any]) -> Iterator[Text]:
    def section(key: str, title: str, lines: list[Text]) -> Iterator[Text]:
        if lines:
            yield Text.assemble("\n", (title, "bold"))
            yield from (Text("  ") + line for line in lines)
        if key in state["cut"]:
            yield Text(f"  and more: {_WHOLE_LISTS[key]}", "dim")

    counts = state["counts"]
    yield Text.assemble(one_line(state["user"], "bold"), one_line(f" at {state['server']}"))
    yield one_line(state["sealed"], "dim")
    kinds = ("components", "backends", "files", "secrets", "applications", "leases")
    held = [
        f"{counts[kind]} {kind[: -1 if counts[kind] == 1 else None]}" for kind in kinds if counts.get(kind)
    ]
    yield Text(", ".join(held) or "Nothing is here yet. Next: ppl docs get flows/quickstart", "dim")
    yield from section("failing", "Failing", [line for each in state["failing"] for line in _trouble(each)])
    waiting = [_proposal(each) for each in state["waiting"]]
    review = [Text("Next: ppl review", "dim")] if waiting else []
    yield from section("waiting", "Waiting for a person", waiting + review)
    yield from section("turned_down", "Turned down", [_proposal(each) for each in state["turned_down"]])
    margin = max(map(len, state["running"]), default=0) + 2
    running = [
        Text.assemble(status(health), " " * (margin - len(health)), one_line(name))
        for health, names in state["running"].items()
        for name in names
    ]
    yield from section("running", "Running", running)
    drafts = [one_line(", ".join(state["not_deployed"]))] if state["not_deployed"] else []
    yield from section("not_deployed", "Not deployed", drafts)
    runtimes = (
        each["name"] + (f" ({each['access']})" if each["access"] != "open" else "")
        for each in state["runtimes"]
    )
    yield from section("runtimes", "Runtimes", [one_line(", ".join(runtimes))])


def _trouble(trouble: dict[str, Any]) -> Iterator[Text]:
    when = f"  {age(trouble['failed_at'])}" if trouble["failed_at"] else ""
    yield Text.assemble(one_line(trouble["name"], "bold"), "  ", status(trouble["status"]), (when, "dim"))
    yield one_line(f"  {trouble['cause']}")
    yield one_line(f"  {trouble['suggestion']}", "dim")


def _proposal(proposal: dict[str, Any]) -> Text:
    ending = "" if proposal["status"] == "pending" else f"  {proposal['status']}: {proposal['outcome']}"
    return Text.assemble(one_line(proposal["id"], "cyan"), "  ", one_line(proposal["name"] + ending))
