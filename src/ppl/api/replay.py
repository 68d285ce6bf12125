"""What a replay of recorded calls shows. Its verbs are in `proposal.py`."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, UnsetType

from ppl.api.results import Result

# The last two were not compared: the running revision does not repeat it, or declares that it varies.
FieldState = Literal["same", "different", "noise", "declared"]


class ReplayCounts(Result, kw_only=True):
    """All that an agent learns."""

    status: Literal["none", "running", "done", "skipped"] = "none"
    # `same` only if every call is. `different` if any is different or failed.
    verdict: Literal["same", "different", "inconclusive"] = "inconclusive"
    headline: str = "No call was replayed."
    calls: int = 0
    same: int = 0
    different: int = 0
    failed: int = 0
    unjudged: int = 0
    # Why it is `none` or `skipped`. Once it is `done`, what was not compared and why.
    reason: str = ""
    # False if a person ran it with secrets and the network.
    isolated: bool = True


class Shown(Result, kw_only=True):
    """A value for reading. A long one is cut."""

    text: str
    # A data URL, if the value is a picture.
    picture: str = ""


class InputField(Result, kw_only=True):
    path: str
    value: Shown


class Piece(Result, kw_only=True):
    """A stretch of a word diff. One that is `folded` is the same on both sides, and far from any change."""

    kind: Literal["same", "folded", "removed", "added"]
    text: str


class Drift(Result, kw_only=True):
    """How far the numbers of one field moved in one call."""

    numbers: int
    changed: int
    largest_difference: float
    # The cosine of the two vectors. Null for fewer than eight numbers.
    similarity: float | None
    # All of the above, in words.
    summary: str


class AnswerField(Result, kw_only=True):
    path: str
    state: FieldState
    # What the caller got. Given only in an unjudged call.
    production: Shown | None = None
    # None where that answer has no such field.
    running: Shown | None
    candidate: Shown | None
    # For two texts that have most of their words in common.
    words: list[Piece] = []
    # For a vector. The items that moved most are the next fields.
    drift: Drift | None = None


class Example(Result, kw_only=True):
    """A recorded call that the two revisions did not answer alike, or that could not be judged."""

    outcome: Literal["different", "failed", "unjudged"]
    # Why it is unjudged.
    cause: str = ""
    # The recorded call's id, which `eval add --call` takes.
    call: str = ""
    recorded_at: datetime
    # How many of the replayed calls had this very input.
    times: int
    input: list[InputField]
    fields: list[AnswerField]
    # Whether `input` or `fields` leaves any out.
    is_cut: bool
    production_error: str = ""
    running_error: str
    candidate_error: str


class Shift(Result, kw_only=True):
    running: str
    candidate: str
    calls: int


class ChangedField(Result, kw_only=True):
    # `[*]` stands for any item of a list.
    path: str
    calls: int
    # The commonest changes of a short value.
    shifts: list[Shift]
    # For numbers: the call in which they moved most.
    worst: Drift | UnsetType = UNSET


class Destination(Result, kw_only=True):
    # The method, host and path. Only the host, where the proxy saw no more.
    request: str
    running: int = 0
    candidate: int = 0
    # How many of both were not let through.
    refused: int = 0


class SentField(Result, kw_only=True):
    """A field of a request's query or body that the two revisions fill differently, in one of the calls."""

    request: str
    field: AnswerField
    calls: int = 0


class Outbound(Result, kw_only=True):
    """The requests that the two revisions made to other hosts."""

    destinations: list[Destination]
    # The recorded calls for which their requests differ in any way.
    calls: int
    changed: list[SentField]
    # Whether either list leaves any out.
    is_cut: bool


class Findings(Result, kw_only=True):
    """Made from recorded data, so only for people who may read the endpoint's logs."""

    revision: int
    # Medians, over the calls that both revisions answered.
    running_ms: float | None = None
    candidate_ms: float | None = None
    changed: list[ChangedField] = []
    # Fields that were not compared, since the running revision does not repeat them.
    noise: list[str] = []
    # Fields that the running revision lists under `varies`.
    declared: list[str] = []
    notes: list[str] = []
    examples: list[Example] = []
    # Null if no request went through a proxy.
    outbound: Outbound | None = None


class ReplayReport(ReplayCounts, kw_only=True):
    id: str
    # None until it has ended, and once the recording has been deleted.
    findings: Findings | None
