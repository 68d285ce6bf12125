"""Carries out the replays that the rows ask for, one at a time. After a crash, one starts over."""

import dataclasses
from collections import Counter
from functools import partial

import msgspec
from sqlalchemy import select

from ppl import limits, sandbox
from ppl.api.replay import Findings
from ppl.build.node import NodeState
from ppl.home import Home
from ppl.progress import Progress
from ppl.runtime.control import Gateway
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.recordings import RecordedCall, Recording
from ppl.services.replays import outbound, report, secrets
from ppl.services.replays.compare import Judge, Replayed, declared_by
from ppl.services.replays.evals import Evaluator
from ppl.services.replays.ration import Ration
from ppl.services.replays.storage import ProposedPlan
from ppl.services.replays.trial import OVER_BUDGET, RUN_BYTES, Answer, DidNotStart, Skipped, Trials
from ppl.services.rollouts.reconciler import Rollouts
from ppl.services.tasks import Tasks
from ppl.store.database import Database
from ppl.store.deployments import Deployment, Endpoint
from ppl.store.oversight import Proposal
from ppl.store.replays import Replay, ReplayStatus
from ppl.store.vault import Vault

_ATTEMPTS = 3
# The running revision uses a third of a run's time, memory and requests. A candidate may need more.
_SHARE = 3
# A candidate's call may take this many times as long as the running revision's slowest.
_SLOWDOWN = 10
_SHORTEST_TIMEOUT_SECONDS = 10

_NEEDS_SECRETS = (
    "The running revision needs secrets, which an isolated replay withholds unless they have --replay."
)


class Replayer:
    def __init__(
        self,
        home: Home,
        database: Database,
        vault: Vault,
        node: NodeState,
        gateway: Gateway,
        rollouts: Rollouts,
    ) -> None:
        self._home, self._database, self._vault, self._gateway = home, database, vault, gateway
        self._new_trials = partial(Trials, node=node, gateway=gateway, rollouts=rollouts)
        self._tasks = Tasks()
        self.evaluator = Evaluator(home, database, vault, self._new_trials)

    def reconcile(self) -> None:
        self.evaluator.reconcile()
        waiting = select(Replay.proposal_id, Replay.asked_by).join(Proposal).where(Replay.status == "running")
        with self._database.reading() as db:
            newest_first = db.execute(waiting.order_by(Proposal.seq.desc())).all()
        # People have a queue of their own, so that no agent's slow candidate keeps them waiting.
        oldest = {"people" if asked_by else "filings": proposal_id for proposal_id, asked_by in newest_first}
        for queue, proposal_id in oldest.items():
            self._tasks.run(queue, partial(self._replay, proposal_id, queue == "people"))

    def _replay(self, proposal_id: str, is_a_persons: bool, progress: Progress) -> None:
        """An error leaves the row `running`, so that it is tried again."""
        with self._database.writing() as db:
            replay = db.get_one(Replay, proposal_id)
            if replay.status != "running" or bool(replay.asked_by) != is_a_persons:
                return
            replay.attempts += 1
            endpoint = db.scalars(select(Endpoint).filter_by(id=replay.endpoint_id)).one()
        recording = Recording(self._home, endpoint.runtime_id, endpoint.id)
        ration = Ration(self._database, replay)
        findings: Findings | None = None
        status: ReplayStatus = "none"
        reason, replayed = "No call has been recorded there yet.", []
        try:
            if replay.attempts > _ATTEMPTS:
                raise Skipped(f"It was interrupted {_ATTEMPTS} times.")
            self._gateway.save_recordings()
            if calls := recording.calls():
                comparison = self._comparison(replay, ration)
                findings = comparison.findings
                with comparison.trials.copying_volumes():
                    replayed = comparison.judged(calls)
                status, reason = "done", report.not_compared(replayed, findings.declared)
        except Skipped as skipped:
            status, reason = "skipped", str(skipped)
        try:
            recording.keep_report(proposal_id, msgspec.json.encode(findings))
        except FileNotFoundError:
            status, reason, replayed = "none", "Recording was turned off meanwhile.", []
        ration.round_up_duration()
        with self._database.writing() as db:
            replay = db.get_one(Replay, proposal_id)
            replay.status, replay.reason = status, reason
            replay.has_requests = bool(findings and findings.outbound)
            replay.count(Counter(each.outcome for each in replayed))

    def _comparison(self, replay: Replay, ration: Ration) -> "_Comparison":
        with self._database.reading() as db:
            pending = select(Replay.encrypted_candidate).join(Proposal).where(Proposal.status == "pending")
            encrypted = db.scalar(pending.where(Proposal.id == replay.proposal_id))
            serving = select(Deployment).filter_by(endpoint_id=replay.endpoint_id, status="running")
            current = db.scalar(serving.order_by(Deployment.seq).limit(1))
            if not (encrypted and current and current.encrypted_plan):
                raise Skipped("The proposal was decided, or the endpoint stopped, before the replay began.")
            running = self._vault.decrypt_json(current.encrypted_plan, DeploymentPlan)
            candidate = self._vault.decrypt_json(encrypted, ProposedPlan)
            plan, needs_secrets = candidate.plan, running.has_secrets
            if replay.is_isolated:
                plan, running = (secrets.isolated(db, self._vault, each) for each in (plan, running))
        findings = Findings(revision=current.revision)
        if sandbox.level() == "none":
            raise Skipped("This machine has no sandbox to keep the candidate in.")
        if replay.is_isolated and needs_secrets and not secrets.calls_out(running):
            raise Skipped(_NEEDS_SECRETS)
        if replay.is_isolated and candidate.plan.masked:
            findings.notes.append("The candidate takes secrets, and was given empty ones.")
        if ration.is_used_up():
            most = limits.REPLAYS.value
            raise Skipped(f"This endpoint has used its allowance of replays, which is {most} a day.")
        trials = self._new_trials(
            production=running,
            setup_timeout=max(current.setup_timeout, candidate.bounded_setup_timeout),
            is_isolated=replay.is_isolated,
            runtime_id=current.endpoint.runtime_id,
        )
        return _Comparison(trials, plan, ration, findings)


@dataclasses.dataclass
class _Comparison:
    """The running revision, then the candidate, then the running revision again if anything disagrees."""

    trials: Trials
    candidate: DeploymentPlan
    ration: Ration
    # Filled in on the way, so that even a skipped replay can tell a person why.
    findings: Findings
    warms_up_running: bool = False

    def judged(self, calls: list[RecordedCall]) -> list[Replayed]:
        first = self._baseline(calls)
        sent = calls[: len(first)]
        timeout = max(_SHORTEST_TIMEOUT_SECONDS, _SLOWDOWN * max(answer.seconds for answer in first))
        self.ration.charge()
        answers = list(map(self.trials.excused, self._candidate_answers(sent, timeout)))
        replayed = list(map(Replayed, sent, first, answers, first))
        if any(
            outbound.differ(each) or (each.candidate.output and not each.is_unanimous) for each in replayed
        ):
            try:
                again = self._answers(self.trials.production, sent, timeout, self.warms_up_running)
            except DidNotStart as cause:
                self.findings.notes.append(f"A second run of the running revision did not start: {cause}")
                again = [cause.answer] * len(sent)
            replayed = list(map(Replayed, sent, first, answers, again))
        unsent = Answer(obstacle=OVER_BUDGET)
        replayed += [Replayed(call, unsent, unsent, unsent) for call in calls[len(sent) :]]
        declared = declared_by(self.trials.production)
        judge = Judge(replayed, frozenset(declared.values()))
        for each in replayed:
            judge.decide(each)
        differing = outbound.changed(replayed)
        for each in (each for each in differing if each.outcome == "same"):
            each.outcome, each.cause = "different", "its requests to other hosts change"
        self.findings.declared = list(declared)
        report.describe(self.findings, replayed, judge)
        self.findings.outbound = outbound.compared(replayed, differing)
        return replayed

    def _baseline(self, calls: list[RecordedCall]) -> list[Answer]:
        """The running revision's answers to as many of the calls as fit."""
        answers, lost = self._try_baseline(calls)
        if lost and self.trials.is_isolated:
            if self.trials.production.ray_address:
                self.warms_up_running = True
                answers, lost = self._try_baseline(calls)
            elif self.trials.has_more_than_models():
                self.trials.copies_whole_caches = True
                self.findings.notes.append("Both revisions ran with a copy of production's whole cache.")
                answers, lost = self._try_baseline(calls)
        if len(lost) <= len(answers) / 2:
            return answers
        what = "answer most of the recorded calls" if answers else "start"
        self.findings.notes.append(f"The running revision could not {what}: {lost[0].error}")
        if lost[0].obstacle:
            raise Skipped(f"The running revision could not {what}, because {lost[0].obstacle}.")
        if self.trials.is_isolated:
            raise Skipped(f"In isolation the running revision could not {what}. It may need the network.")
        raise Skipped(f"The running revision could not {what} in the replay.")

    def _try_baseline(self, calls: list[RecordedCall]) -> tuple[list[Answer], list[Answer]]:
        """Its answers, and those among them that are errors where production had none."""
        answers, seconds, budget, spent = [], limits.REPLAY_TIME.value, limits.REPLAY_REQUESTS.value, 0
        try:
            with self.trials.run(
                self.trials.production, seconds, warms_up=self.warms_up_running, budget=budget
            ) as run:
                for call in calls:
                    answers.append(run.answer(call))
                    spent += sum(each.fate == "sent" for each in answers[-1].requests)
                    used = max(run.seconds / seconds, run.kept_bytes / RUN_BYTES, spent / (budget + 1))
                    if _SHARE * used > 1:
                        break
        except DidNotStart as cause:
            return [], [cause.answer]
        pairs = zip(calls, answers, strict=False)
        return answers, [answer for call, answer in pairs if answer.error and call.was_answered]

    def _candidate_answers(
        self, calls: list[RecordedCall], timeout: float, warms_up: bool = False
    ) -> list[Answer]:
        try:
            return self._answers(self.candidate, calls, timeout, warms_up)
        except DidNotStart as cause:
            if warms_up or not self.trials.is_isolated:
                self.findings.notes.append(f"The candidate did not start: {cause}")
                return [cause.answer] * len(calls)
        # It may lack a model, so retry with a warm-up, which has the network. The delay is rounded up
        # first, or the code could leak what it read in production's cache by when it goes online.
        self.ration.round_up_duration()
        return self._candidate_answers(calls, timeout, warms_up=True)

    def _answers(
        self, plan: DeploymentPlan, calls: list[RecordedCall], timeout: float, warms_up: bool
    ) -> list[Answer]:
        with self.trials.run(plan, timeout, warms_up=warms_up, budget=limits.REPLAY_REQUESTS.value) as run:
            return list(map(run.answer, calls))
