"""From the scores of an eval's cases to its verdict, and what each reader may learn of that."""

import heapq
import math
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ppl.api.evidence import EvalReport, PairedTest, ScoredAnswer, ScoredCase
from ppl.formats.eval_cases import EvalCase
from ppl.services.records.views import counted

_WORST, _LONGEST = 20, 4000
# A difference is beyond chance if luck alone gives one as large less often than this.
_SIGNIFICANCE = 0.05
# Up to this many changed cases the test is exact. Past it the normal curve is close enough.
_MOST_EXACT = 100
_ROUNDING = 1e-9
_SIDES = {"running": "running revision", "candidate": "candidate"}


class Mark(NamedTuple):
    """What one revision made of one case."""

    # None if it could not be scored. `cause` then says why, in ppl's own words.
    score: float | None
    output: bytes = b""
    fault: str = ""
    cause: str = ""


class Tally:
    """Takes the cases one at a time. It keeps the worst few, and eight bytes for each that changed."""

    def __init__(self) -> None:
        self._cases = 0
        self._totals = {"running": 0.0, "candidate": 0.0}
        self._scored: Counter[str] = Counter()
        self._causes: Counter[tuple[str, str]] = Counter()
        self._differences = array("d")
        # A heap, with the least bad on top.
        self._worst: list[tuple[tuple[float, float, int], ScoredCase]] = []

    def add(self, case: EvalCase, candidate: Mark, running: Mark | None = None) -> None:
        self._cases += 1
        for side, mark in (("candidate", candidate), ("running", running)):
            if mark and mark.score is not None:
                self._totals[side] += mark.score
                self._scored[side] += 1
            elif mark:
                self._causes[side, mark.cause] += 1
        gain = 0.0
        if running and running.score is not None and candidate.score is not None:
            gain = candidate.score - running.score
        if abs(gain) > _ROUNDING:
            self._differences.append(gain)
        badness = max(-gain, 0), -(candidate.score or 0), -self._cases
        if candidate.score != 1 and (len(self._worst) < _WORST or badness > self._worst[0][0]):
            shown = ScoredCase(
                number=self._cases,
                input=_text(bytes(case.input)),
                expect=_text(bytes(case.expect)),
                running=_answer(running) if running else UNSET,
                candidate=_answer(candidate),
            )
            push = heapq.heappush if len(self._worst) < _WORST else heapq.heapreplace
            push(self._worst, (badness, shown))

    def fill_in(self, report: EvalReport) -> None:
        report.worst = [case for _, case in sorted(self._worst, reverse=True)]
        report.reason = " ".join(
            f"For the {_SIDES[side]}, {counted(count, 'case')} could not be scored, because {cause}."
            for (side, cause), count in self._causes.most_common()
        )
        if not self._scored["candidate"]:
            report.status = "skipped"
            return
        # A case that was not scored counts as 0 for the candidate alone, so no gap can make it look better.
        report.status, report.candidate = "done", self._totals["candidate"] / self._cases
        if self._scored["running"]:
            report.running = self._totals["running"] / self._scored["running"]
            report.paired = paired_test(self._differences)
        report.passed = self._passed(report, report.candidate)

    def _passed(self, report: EvalReport, score: float) -> bool | None:
        if report.min is not None:
            at_best = score + 1 - self._scored["candidate"] / self._cases
            if score >= report.min - _ROUNDING:
                return True
            return None if at_best >= report.min - _ROUNDING else False
        if report.paired and report.paired.verdict == "worse":
            return False
        is_no_lower = report.running is not None and score >= report.running - _ROUNDING
        # Two revisions that get every case wrong show only that the eval cannot tell them apart.
        return True if is_no_lower and score and not self._causes else None


def paired_test(differences: Sequence[float]) -> PairedTest:
    """A permutation test: if neither revision is better, each case's difference may as well have either sign.

    For scores of 0 and 1 this is McNemar's test.
    """
    total, worse = math.fsum(differences), sum(each < 0 for each in differences)
    if not differences:
        return PairedTest(verdict="same", p_value=1, worse=0, better=0)
    if len(differences) > _MOST_EXACT:
        p_value = math.erfc(abs(total) / math.sqrt(2 * math.fsum(each * each for each in differences)))
    else:
        # In hundredths of the largest, so that there are few enough sums to count them all.
        largest = max(map(abs, differences))
        steps = [round(100 * each / largest) for each in differences]
        ways = Counter({0: 1})
        for step in steps:
            ways = Counter({at + step: n for at, n in ways.items()}) + Counter(
                {at - step: n for at, n in ways.items()}
            )
        seen = abs(sum(steps))
        p_value = sum(n for at, n in ways.items() if abs(at) >= seen) / 2 ** len(steps)
    return PairedTest(
        verdict="chance" if p_value >= _SIGNIFICANCE else "worse" if total < 0 else "better",
        p_value=float(f"{p_value:.3g}"),
        worse=worse,
        better=len(differences) - worse,
    )


def as_read(report: EvalReport, *, only_scores: bool, with_cases: bool) -> EvalReport:
    """With its headline, and without what the reader may not know."""
    places = 2 if only_scores else 4
    running, candidate = (each and round(each, places) for each in (report.running, report.candidate))
    report = replace(report, running=running, candidate=candidate)
    if only_scores:
        report.paired = UNSET
        # The candidate decides which cases go unscored, and why.
        if report.worst is not None and report.reason:
            report.reason = "Some cases could not be scored. A person can see why."
    if not with_cases:
        report.worst, report.notes = None, []
    report.headline = _headline(report)
    return report


def _headline(report: EvalReport) -> str:
    if report.candidate is None:
        states = {"running": "is still running", "skipped": "gave no score", "missing": "has not been run"}
        return f"{report.name} {states[report.status]}."
    text = f"{report.name} scores {report.candidate:g}"
    if report.running is not None:
        text += f", against {report.running:g} for what runs now"
    if report.paired and report.paired.verdict != "same":
        verdict = report.paired.verdict
        text += " (within chance)" if verdict == "chance" else f" ({verdict}, beyond chance)"
    if report.min is not None:
        outcome = {True: "reaches", False: "is below", None: "is not shown to reach"}[report.passed]
        return f"{text}. That {outcome} its pass mark of {report.min:g}."
    return f"{text}. It has no pass mark." if report.passed is None else f"{text}."


def _answer(mark: Mark) -> ScoredAnswer:
    return ScoredAnswer(score=mark.score, output=_text(mark.output), fault=mark.fault)


def _text(json: bytes) -> str:
    text = msgspec.json.decode(json, type=str) if json.startswith(b'"') else json.decode()
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
