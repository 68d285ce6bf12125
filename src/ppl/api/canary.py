"""The flags that make a deploy a canary, and what is reported of one."""

from typing import Annotated, Literal

from msgspec import Meta

from ppl.api.fields import Duration, flag
from ppl.api.results import Result

DEFAULT_WATCH = "10m"

Percent = Annotated[int, Meta(ge=1, le=99)]
CanaryFlag = Annotated[
    Percent | None,
    flag("Give it only this share of calls at first, and withdraw it if it does worse.", metavar="PERCENT"),
]
WatchFlag = Annotated[
    Duration | None, flag(f"How long a canary is watched: 90s, 30m, 2h (default: {DEFAULT_WATCH}).")
]


class Tally(Result, kw_only=True):
    calls: int
    # A 5xx, or a full queue.
    errors: int
    # Any other 4xx.
    refused: int
    # The caller left before the end.
    abandoned: int


class Canary(Result, kw_only=True):
    deployment_id: str
    old_deployment_id: str
    # Ended: it was cancelled, or did not start, before any verdict.
    status: Literal["starting", "watching", "passed", "too_few_calls", "withdrawn", "ended"]
    percent: int
    seconds_left: int
    new: Tally
    old: Tally
    # All of the above, as a sentence.
    summary: str
