"""What a backend does by itself: the runs of its schedule, or of its source."""

from datetime import datetime
from typing import Any, Literal

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import BackendName, RuntimeFlag
from ppl.api.deployment import DeploymentRow, OnRuntime
from ppl.api.operation import Operation, reader
from ppl.api.requests import Listing
from ppl.api.results import Page, Result


class ListRuns(Listing, kw_only=True):
    backend: BackendName
    runtime: RuntimeFlag = ""


class RunRow(Result, kw_only=True):
    # Also its trace id in the logs.
    id: str
    # A source is cancelled by a redeploy, an undeploy or a pause.
    status: Literal["running", "succeeded", "failed", "cancelled"]
    # When it began.
    time: datetime
    # When the schedule wanted it. A source has none.
    due_at: datetime | None
    # Null while it runs, and if it was interrupted by a crash.
    seconds: float | None
    deployment_id: str
    code: str
    error: str


LIST = reader(
    "backend runs",
    ListRuns,
    Page[RunRow],
    "List the latest runs of a schedule or a continuous graph.",
    "demo",
    outcome="It has not run by itself yet.",
    then="ppl docs get concepts/schedules",
)
_SWITCH: dict[str, Any] = {
    "capability": Capability.CHANGE_BACKEND,
    "seal": Seal.BY_EFFECT,
    "proposable": True,
}
PAUSE = Operation(
    "backend pause",
    OnRuntime,
    DeploymentRow,
    "Hold a schedule or a continuous graph. Calls are still answered.",
    "demo",
    outcome="{name} is paused.",
    then="ppl backend resume {backend}{on_runtime}",
    **_SWITCH,
)
RESUME = Operation(
    "backend resume",
    OnRuntime,
    DeploymentRow,
    "Let a paused schedule or continuous graph run again.",
    "demo",
    outcome="{name} is resumed.",
    then="ppl backend runs {backend}{on_runtime}",
    **_SWITCH,
)
