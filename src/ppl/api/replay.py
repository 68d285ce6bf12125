"""What a replay of recorded calls shows. Its verbs are in `proposal.py`."""

from datetime import datetime
from typing import Literal

from ppl.api.results import Result


class ReplayCounts(Result, kw_only=True):
    """All that an agent learns."""

    status: Literal["none", "running", "done", "skipped"] = "none"
    calls: int = 0
    same: int = 0
    different: int = 0
    failed: int = 0
    # Why it is `none` or `skipped`.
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


class AnswerField(Result, kw_only=True):
    path: str
    state: Literal["same", "different", "noise"]
    # None where that answer has no such field.
    running: Shown | None
    candidate: Shown | None


class Example(Result, kw_only=True):
    """A recorded call that the two revisions did not answer alike."""

    outcome: Literal["different", "failed"]
    recorded_at: datetime
    # How many of the replayed calls had this very input.
    times: int
    input: list[InputField]
    fields: list[AnswerField]
    # Whether `input` or `fields` leaves any out.
    is_cut: bool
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


class Findings(Result, kw_only=True):
    """Made from recorded data, so only for people who may read the endpoint's logs."""

    revision: int
    # Medians, over the calls that both revisions answered.
    running_ms: float | None = None
    candidate_ms: float | None = None
    changed: list[ChangedField] = []
    # Fields that differ between two runs of the running revision.
    noise: list[str] = []
    notes: list[str] = []
    examples: list[Example] = []


class ReplayReport(ReplayCounts, kw_only=True):
    id: str
    # None until it has ended, and once the recording has been deleted.
    findings: Findings | None
