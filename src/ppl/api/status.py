"""`ppl status`: the workspace in one look."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.api.fields import wire
from ppl.api.operation import reader
from ppl.api.requests import Request
from ppl.api.results import Result
from ppl.api.session import Identity


class Look(Request, kw_only=True):
    brief: Annotated[bool, wire("Fit it in 2 KB, as for an agent.")] = False


class RuntimeState(Result, kw_only=True):
    name: str
    access: Literal["open", "protected", "protected, open to agents"]


class Trouble(Result, kw_only=True):
    # BACKEND@RUNTIME
    name: str
    status: Literal["failing", "degraded", "deploy_failed"]
    cause: str
    failed_at: datetime | None
    suggestion: str


class ProposalNews(Result, kw_only=True):
    id: str
    name: str
    status: str
    # Why it was rejected, failed or went stale.
    outcome: str


class Status(Identity, kw_only=True):
    sealed: str
    # How many there are in all. Each list below may hold only its first few.
    counts: dict[str, int]
    runtimes: list[RuntimeState]
    failing: list[Trouble]
    # BACKEND@RUNTIME, under its health, `deploying` or `tearing_down`.
    running: dict[str, list[str]]
    not_deployed: list[str]
    # Proposals that a person has yet to decide.
    waiting: list[ProposalNews]
    # The caller's own that came to nothing in the last days, and have not been filed again.
    turned_down: list[ProposalNews]
    # The lists that were cut short.
    cut: list[str]


STATUS = reader(
    "workspace status",
    Look,
    Status,
    "Show who you are, what runs, what is failing and why, and what waits for a person.",
    typed_as="status",
)
