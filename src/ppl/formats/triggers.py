"""The keys of a backend file that make a graph run by itself: `schedule`, `runtimes` and `continuous`."""

from collections.abc import Callable
from typing import Any

from ppl.formats import schemas
from ppl.formats.cron import read_cron, read_timezone
from ppl.formats.document import Node
from ppl.formats.model import BackendFile
from ppl.graph.model import Continuous, Schedule
from ppl.typelang.literals import BOOLS, Quoted


def read_schedules(root: Node) -> dict[str, Schedule | None]:
    common = _schedule(root["schedule"], None)
    schedules: dict[str, Schedule | None] = {"": common} if common else {}
    for runtime, there in root["runtimes"].entries().items():
        there.check_keys(schemas.ON_RUNTIME)
        if there["schedule"].is_written:
            schedules[runtime] = _schedule(there["schedule"], common)
    return schedules


def read_continuous(node: Node) -> Continuous:
    if not isinstance(node.value, dict):
        return "wait" if node.flag() else ""
    node.check_keys(schemas.CONTINUOUS)
    overflow = node["overflow"].text("wait")
    if overflow not in ("wait", "drop_oldest"):
        node["overflow"].fail("expected wait or drop_oldest")
    return "drop_oldest" if overflow == "drop_oldest" else "wait"


def as_tree(backend: BackendFile) -> dict[str, Any]:
    common = backend.schedules.get("")
    own = {name: {"schedule": _tree(each, common)} for name, each in backend.schedules.items() if name}
    continuous = {"": None, "wait": "true", "drop_oldest": {"overflow": "drop_oldest"}}[backend.continuous]
    return {"schedule": common and _tree(common, None), "runtimes": own, "continuous": continuous}


def _schedule(node: Node, common: Schedule | None) -> Schedule | None:
    """What a runtime's own schedule leaves out is as in the common one."""
    if isinstance(node.value, dict):
        node.check_keys(schemas.SCHEDULE)
    elif not node.is_set or BOOLS.get(node.text().lower()) is False:
        return None
    common = common or Schedule(cron="")
    cron, timezone = node["cron"] if isinstance(node.value, dict) else node, node["timezone"]
    if not (cron.is_set or common.cron):
        cron.fail("cron is required")
    given = node["input"]
    # `input: null` takes the common input away.
    inherited = None if given.is_written else common.input
    return Schedule(
        cron=_checked(cron, read_cron) or common.cron,
        timezone=_checked(timezone, read_timezone) or common.timezone,
        input=given.tree() if given.is_set else inherited,
    )


def _checked(node: Node, read: Callable[[str], str]) -> str | None:
    return node.attempt(lambda: read(node.text())) if node.is_set else None


def _tree(schedule: Schedule | None, common: Schedule | None) -> Any:
    if schedule is None:
        return "off"
    tree = {"cron": Quoted(schedule.cron), "timezone": schedule.timezone}
    if schedule.input is not None or (common and common.input is not None):
        tree["input"] = "null" if schedule.input is None else schedule.input
    return tree
