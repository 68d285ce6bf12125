"""`component list` among 5,000 components, beside the same among 100."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.harness import Workspace

from bench import seeding
from bench.listing import component_list
from bench.report import Row, check, interleaved, timed

_FEW, _MANY = 100, 5_000


def measure(scratch: Path, many_url: str = "", few_url: str = "") -> Iterator[Row]:
    """With no database URLs, the workspaces are on SQLite."""
    among = f"among {_MANY:,} components" + (" on PostgreSQL" if many_url else "")
    names = seeding.names(_MANY)
    # Both workspaces hold this one.
    wanted = next(name for name in names[:_FEW] if name.count("_") == 2)
    middle = len(wanted) // 2
    # Each query, with the name that must come first, or none for the newest that holds the query.
    queries = {
        "a whole name": (wanted, wanted),
        "a name with a typo": (wanted[:middle] + wanted[middle + 1 :], wanted),
        "a common word": (wanted.split("_")[1], ""),
        "two letters": (wanted[:2], ""),
    }
    with (
        Workspace(scratch / "many", PPL_DATABASE_URL=many_url) as many,
        Workspace(scratch / "few", PPL_DATABASE_URL=few_url) as few,
    ):
        held = [(many, names), (few, names[:_FEW])]
        for workspace, own in held:
            workspace.login()
            seeding.add_components(workspace.home, own, workspace.environment["PPL_DATABASE_URL"])
        yield _row(f"`component list` {among}", [_newest(*each) for each in held], 1.5)
        for kind, (query, best) in queries.items():
            commands = [_search(*each, query, best) for each in held]
            count = json.loads(commands[0]())["count"]
            yield _row(f"`--query` with {kind} ({count:,} matches) {among}", commands, 3)


def _newest(workspace: Workspace, names: list[str]) -> Callable[[], bytes]:
    command = component_list(workspace)
    page = json.loads(command())
    check("The list", (page["count"], [item["name"] for item in page["items"]]), (len(names), names[:-21:-1]))
    return command


def _search(workspace: Workspace, names: list[str], query: str, best: str) -> Callable[[], bytes]:
    command = component_list(workspace, f"--query={query}")
    page = json.loads(command())
    containing = [name for name in reversed(names) if query in name]
    check(f"The best match for {query}", page["items"][0]["name"], best or containing[0])
    check(f"Whether all names with {query} are counted", page["count"] >= len(containing), True)
    return command


def _row(work: str, commands: list[Callable[[], bytes]], target: float) -> Row:
    ours, theirs = interleaved(30, *map(timed, commands))
    return Row(work, "ms", ours, f"among {_FEW}", theirs, "at most", target)
