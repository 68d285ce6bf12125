"""A deployment's last hour, its history and its way back: what its page in the browser shows."""

from datetime import datetime
from typing import Literal

from ppl.api.backend import GraphView
from ppl.api.deployment import CallError, Get, Status
from ppl.api.operation import reader
from ppl.api.proposal import Gain
from ppl.api.results import Result


class Minute(Result, kw_only=True):
    start: datetime
    # With those that failed or were refused.
    calls: int
    errors: int
    refused: int
    # Both are 0 if no call reached the graph.
    median_ms: float
    p95_ms: float


class RepeatedError(CallError, kw_only=True):
    """The time and the id are those of the latest call that got it."""

    vertex: str
    count: int
    # The call was at fault itself.
    refused: bool


class HistoryRow(Result, kw_only=True):
    id: str
    kind: Literal["deploy", "canary", "rollback"]
    status: Status
    revision: int
    # Only one that has run can be gone back to.
    has_run: bool
    created_at: datetime
    created_by: str
    proposal_id: str | None


class WayBack(Result, kw_only=True):
    """What `backend rollback --to` would do."""

    to: str
    # What would run afterwards. It is null where the first deploy would be cancelled.
    revision: int | None
    # It starts nothing, and only ends the deploy or canary that is under way.
    only_cancels: bool
    # The deployments that are live there now, oldest first.
    replacing: list[str]
    changes: list[str]
    gains: list[Gain]
    # The least role that may do it.
    role: str
    has_role: bool


class Activity(Result, kw_only=True):
    id: str
    name: str
    # Oldest first, and only those that had calls.
    minutes: list[Minute]
    # Newest first.
    errors: list[RepeatedError]
    # The latest deployments of this backend on this runtime, newest first.
    history: list[HistoryRow]
    # Back to this deployment if it has ended, and away from it if it is live.
    rollback: WayBack | None
    graph: GraphView


GET = reader(
    "deployment activity",
    Get,
    Activity,
    "Show the last hour's calls and errors, and what a rollback would change.",
    "demo@local",
)
