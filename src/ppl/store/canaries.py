"""What a deployment's row holds of its time as a canary."""

from typing import Literal

from msgspec import Struct


class Tally(Struct, frozen=True, kw_only=True):
    calls: int = 0
    errors: int = 0
    refused: int = 0
    abandoned: int = 0


class Reading(Struct, frozen=True, kw_only=True):
    """The gateway's count of one deployment's calls, when it was last looked at."""

    counter_id: str
    seconds: float
    statuses: dict[int, int]


class Canary(Struct, frozen=True, kw_only=True):
    percent: int
    watch_seconds: int
    # The id of the deployment that keeps the other calls.
    old_id: str
    phase: Literal["starting", "watching", "passed", "too_few_calls", "withdrawn"] = "starting"
    # By the gateway's clock.
    watched_seconds: float = 0
    own: Tally = Tally()
    old: Tally = Tally()
    # By deployment id, for those of the two that have been seen running.
    readings: dict[str, Reading] = {}
    verdict: str = ""
