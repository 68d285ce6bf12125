"""Carries out the replays that the rows ask for, one at a time. After a crash, one starts over."""

from collections import Counter
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from ppl import sandbox
from ppl.api.replay import Findings
from ppl.progress import Progress
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.recordings import Recording
from ppl.services.common.tasks import Tasks
from ppl.services.replays import runs
from ppl.services.replays.rationing import Ration
from ppl.services.replays.replaying import Replaying, Skipped
from ppl.store.deployments import Deployment, Endpoint
from ppl.store.oversight import Proposal
from ppl.store.replays import Replay, ReplayStatus

if TYPE_CHECKING:
    from ppl.services.workspace import Workspace

_ATTEMPTS = 3
# Caps the timeout that a proposal asks for, since other replays wait behind it.
_LONGEST_SETUP_SECONDS = 900


class Candidate(Struct, kw_only=True):
    """What approval would start."""

    plan: DeploymentPlan
    # The parameters that hold a secret, by vertex.
    secret_keys: dict[str, list[str]]
    setup_timeout: float


class Replayer:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._tasks = Tasks()

    def reconcile(self) -> None:
        waiting = select(Replay.proposal_id, Replay.asked_by).join(Proposal).where(Replay.status == "running")
        with self._workspace.database.reading() as db:
            newest_first = db.execute(waiting.order_by(Proposal.seq.desc())).all()
        # People have a queue of their own, so that no agent's slow candidate keeps them waiting.
        oldest = {"people" if asked_by else "filings": proposal_id for proposal_id, asked_by in newest_first}
        for queue, proposal_id in oldest.items():
            self._tasks.run(queue, _Attempt(self._workspace, proposal_id, queue == "people").make)


class _Attempt:
    def __init__(self, workspace: "Workspace", proposal_id: str, is_a_persons: bool) -> None:
        self._workspace, self._proposal_id, self._is_a_persons = workspace, proposal_id, is_a_persons
        self._findings: Findings | None = None

    def make(self, progress: Progress) -> None:
        """An error leaves the row `running`, so that it is tried again."""
        with self._workspace.database.writing() as db:
            replay = db.get_one(Replay, self._proposal_id)
            if replay.status != "running" or bool(replay.asked_by) != self._is_a_persons:
                return
            replay.attempts += 1
            endpoint = db.scalars(select(Endpoint).filter_by(id=replay.endpoint_id)).one()
        recording = Recording(self._workspace.home, endpoint.runtime_id, endpoint.id)
        ration = Ration(self._workspace.database, replay)
        status: ReplayStatus
        try:
            outcomes = self._outcomes(replay, endpoint, recording, ration)
            status, reason = ("done", "") if outcomes else ("none", "No call has been recorded there yet.")
        except Skipped as skipped:
            status, reason, outcomes = "skipped", str(skipped), Counter()
        try:
            recording.keep_report(self._proposal_id, msgspec.json.encode(self._findings))
        except FileNotFoundError:
            status, reason, outcomes = "none", "Recording was turned off meanwhile.", Counter()
        ration.round_up_duration()
        with self._workspace.database.writing() as db:
            replay = db.get_one(Replay, self._proposal_id)
            replay.status, replay.reason = status, reason
            replay.same, replay.different, replay.failed = (
                outcomes[key] for key in ("same", "different", "failed")
            )

    def _outcomes(
        self, replay: Replay, endpoint: Endpoint, recording: Recording, ration: Ration
    ) -> Counter[str]:
        if replay.attempts > _ATTEMPTS:
            raise Skipped(f"It was interrupted {_ATTEMPTS} times.")
        self._workspace.gateway.save_recordings()
        if not (calls := recording.calls()):
            return Counter()
        replaying = self._replaying(replay, endpoint)
        self._findings = replaying.findings
        if self._is_a_persons:
            return replaying.outcomes(calls, lambda: None)
        ration.require()
        return replaying.outcomes(calls, ration.charge)

    def _replaying(self, replay: Replay, endpoint: Endpoint) -> Replaying:
        vault = self._workspace.vault
        with self._workspace.database.reading() as db:
            pending = select(Replay.encrypted_candidate).join(Proposal).where(Proposal.status == "pending")
            encrypted = db.scalar(pending.where(Proposal.id == self._proposal_id))
            serving = select(Deployment).filter_by(endpoint_id=endpoint.id, status="running")
            current = db.scalar(serving.order_by(Deployment.seq).limit(1))
            if not (encrypted and current and current.encrypted_plan):
                raise Skipped("The proposal was decided, or the endpoint stopped, before the replay began.")
            running = msgspec.json.decode(vault.decrypt(current.encrypted_plan), type=DeploymentPlan)
        candidate = msgspec.json.decode(vault.decrypt(encrypted), type=Candidate)
        plans, findings = [running, candidate.plan], Findings(revision=current.revision)
        if sandbox.level() == "none":
            raise Skipped("This machine has no sandbox to keep the candidate in.")
        if replay.is_isolated:
            if running.masked:
                raise Skipped("The running revision needs secrets, which an isolated replay withholds.")
            plans = [runs.isolated(running, {}), runs.isolated(candidate.plan, candidate.secret_keys)]
            if candidate.secret_keys:
                findings.notes.append("The candidate takes secrets, and was given empty ones.")
            if endpoint.runtime.protected:
                # Not on its Ray cluster: a build or a warm-up has the network, and could take that over.
                plans = [replace(plan, ray_address="") for plan in plans]
        return Replaying(
            workspace=self._workspace,
            running=plans[0],
            candidate=plans[1],
            setup_timeout=max(current.setup_timeout, min(candidate.setup_timeout, _LONGEST_SETUP_SECONDS)),
            is_isolated=replay.is_isolated,
            findings=findings,
        )
