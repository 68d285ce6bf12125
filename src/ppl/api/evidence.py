"""What evals and a runtime's rules say about a deploy. The verbs are in `eval.py` and `proposal.py`."""

from typing import Annotated, Literal

from msgspec import UNSET, UnsetType

from ppl.api.fields import Sentence, flag
from ppl.api.results import Result

Rule = Literal["tests", "evals", "second-person"]
OverrideFlag = Annotated[
    Sentence | None, flag("Admins: go ahead though the runtime's rules are not met.", metavar="REASON")
]


class RuleState(Result, kw_only=True):
    rule: Rule
    # Approval waits while one is `waiting`, and is refused if one is `unmet`.
    status: Literal["met", "waiting", "unmet"]
    detail: str


class PairedTest(Result, kw_only=True):
    """The two revisions, compared case by case."""

    # `chance`: the scores differ by no more than luck explains. `same`: no case's score differs.
    verdict: Literal["better", "worse", "chance", "same"]
    # How often luck alone would give a difference this large, in either direction.
    p_value: float
    worse: int
    better: int


class EvalScore(Result, kw_only=True):
    """One eval of a proposed deploy."""

    id: str
    name: str
    # `missing` if it has not been run on its present cases.
    status: Literal["missing", "running", "done", "skipped"]
    # Mean scores, from 0 to 1. `running` is null if nothing runs there, or it could not be scored.
    running: float | None = None
    candidate: float | None = None
    # Null if it is not known, which is not a pass.
    passed: bool | None = None
    min: float | None
    cases: int
    # A person made it. No other counts for a runtime's rules.
    sealed: bool
    hidden: bool
    headline: str = ""
    # What was not scored, and why.
    reason: str = ""
    # Left out with no running score, and for agents if the eval is hidden or the runtime protected.
    paired: PairedTest | UnsetType = UNSET


class ScoredAnswer(Result, kw_only=True):
    # Null if the scorer failed, or the run's own conditions kept the answer from coming.
    score: float | None
    # A text as it is, and any other value as JSON. A long one is cut.
    output: str = ""
    # What was raised, or the first difference from what the case expects.
    fault: str = ""


class ScoredCase(Result, kw_only=True):
    # Its place among the eval's cases, from 1.
    number: int
    input: str
    expect: str
    running: ScoredAnswer | UnsetType = UNSET
    candidate: ScoredAnswer


class EvalReport(EvalScore, kw_only=True):
    # Up to twenty: those that lost the most, and then the lowest. Null if the reader may not see them.
    worst: list[ScoredCase] | None = None
    # What the code said, if it did not start. Only for those who may see the cases.
    notes: list[str] = []
