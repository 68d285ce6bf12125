"""A deployment's timeline, errors and way back: what its page in the browser shows."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.api.backend import GraphView
from ppl.api.deployment import CallError, Get, Health, Status
from ppl.api.fields import flag
from ppl.api.operation import reader
from ppl.api.proposal import Gain
from ppl.api.results import Result

Span = Literal["hour", "day", "month"]
# The seconds of each period of a span, and how many periods it has.
SPANS: dict[Span, tuple[int, int]] = {"hour": (60, 60), "day": (1800, 48), "month": (43_200, 60)}


class GetActivity(Get, kw_only=True):
    span: Annotated[Span, flag("How far back: by the minute, the half hour or the half day.")] = "hour"


class Calls(Result, kw_only=True):
    # With those that failed, were refused or were abandoned.
    calls: int
    errors: int
    refused: int
    abandoned: int
    # Both are 0 if no call reached the graph.
    median_ms: float
    p95_ms: float


class Period(Calls, kw_only=True):
    start: datetime
    # The worst that was seen. It is null if it was idle, or the server was down.
    health: Health | None


class Served(Calls, kw_only=True):
    """One deployment's calls, in the latest hour that it served."""

    deployment_id: str
    revision: int


class RepeatedError(CallError, kw_only=True):
    """The time and the id are those of the latest call that got it."""

    vertex: str
    count: int
    first_at: datetime
    deployment_id: str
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
    # Its maker's: `human`, or an agent's.
    profile: str
    was_rolled_back: bool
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
    period_seconds: int
    # Those of all deployments there, oldest first. A period with no calls and no trouble is left out.
    minutes: list[Period]
    # The deployment that ran before this one, and this one.
    before: Served | None
    after: Served
    # Newest first.
    errors: list[RepeatedError]
    # What the errors say is left out.
    errors_withheld: bool
    # The last ten deployments of this backend on this runtime, and others within the span, newest first.
    history: list[HistoryRow]
    # Back to this deployment if it has ended, and away from it if it is live.
    rollback: WayBack | None
    graph: GraphView
    # Why the figures are missing, if they are.
    warning: str = ""


GET = reader(
    "deployment activity",
    GetActivity,
    Activity,
    "Show calls, errors and health across deploys, and what a rollback would change.",
    "demo@local",
)
