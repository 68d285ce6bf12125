"""One replay: the running revision, then the candidate, then the running revision again to find noise."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl import limits
from ppl.api.replay import Findings
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.recordings import RecordedCall
from ppl.services.replays import judging
from ppl.services.replays.findings import describe
from ppl.services.replays.runs import RUN_BYTES, Answer, DidNotStart, run

if TYPE_CHECKING:
    from ppl.services.workspace import Workspace

# The running revision uses a third of a run's time and memory, which leaves a candidate room to be worse.
_SHARE = 3
# A candidate's call may take this many times as long as the running revision's slowest.
_SLOWDOWN = 10
_SHORTEST_TIMEOUT_SECONDS = 10


class Skipped(Exception):
    """Its argument is the reason, which agents read. So it must never quote a component."""


@dataclass(kw_only=True)
class Replaying:
    workspace: "Workspace"
    running: DeploymentPlan
    candidate: DeploymentPlan
    setup_timeout: float
    is_isolated: bool
    # Filled in on the way, so that even a skipped replay can tell a person why.
    findings: Findings

    def outcomes(self, calls: list[RecordedCall], before_candidate: Callable[[], None]) -> Counter[str]:
        baseline = self._baseline(calls)
        calls = calls[: len(baseline)]
        # A call is left out if production answered it, but a fresh copy of the same code cannot.
        is_fair = [
            not (first.error and call.was_answered) for call, first in zip(calls, baseline, strict=True)
        ]
        if unfair := [first for first, fair in zip(baseline, is_fair, strict=True) if not fair]:
            self.findings.notes.append(
                f"{len(unfair)} of the calls are left out, because the running revision could not answer them"
                f" again. The first said: {unfair[0].error}"
            )
        if len(unfair) > len(calls) / 2:
            raise self._cannot("answer most of the recorded calls")

        before_candidate()
        timeout = max(_SHORTEST_TIMEOUT_SECONDS, _SLOWDOWN * max(first.seconds for first in baseline))
        answers = self._answers("The candidate", self.candidate, calls, timeout)
        replayed = list(map(judging.Replayed, calls, baseline, answers))
        if any(each.changes for each in replayed):
            again = self._answers("A second run of the running revision", self.running, calls, timeout)
            replayed = judging.without_noise(replayed, again)
        replayed = [each for each, fair in zip(replayed, is_fair, strict=True) if fair]
        describe(self.findings, replayed)
        return Counter(each.outcome for each in replayed)

    def _baseline(self, calls: list[RecordedCall]) -> list[Answer]:
        """The answers to as many of the calls as fit."""
        answers, seconds = [], limits.REPLAY_TIME.value
        try:
            with run(self.workspace, self.running, self.setup_timeout, seconds) as started:
                for call in calls:
                    answers.append(started.answer(call))
                    if started.seconds > seconds / _SHARE or started.kept_bytes > RUN_BYTES / _SHARE:
                        break
        except DidNotStart as cause:
            self.findings.notes.append(f"The running revision did not start: {cause}")
            raise self._cannot("start") from None
        if len(answers) < len(calls):
            self.findings.notes.append(
                f"Only {len(answers)} of the {len(calls)} recorded calls fit the replay's time and memory."
            )
        return answers

    def _answers(
        self, subject: str, plan: DeploymentPlan, calls: list[RecordedCall], timeout: float
    ) -> list[Answer]:
        try:
            with run(self.workspace, plan, self.setup_timeout, timeout) as started:
                return started.answers(calls)
        except DidNotStart as cause:
            self.findings.notes.append(f"{subject} did not start: {cause}")
            return [Answer(error="It did not start.", was_sent=False)] * len(calls)

    def _cannot(self, what: str) -> Skipped:
        if not self.is_isolated:
            return Skipped(f"The running revision could not {what} in the replay.")
        return Skipped(f"In isolation the running revision could not {what}. It may need the network.")
