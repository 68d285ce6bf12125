"""What only a person may do with a replay: read the answers, and run it again."""

from collections.abc import Callable

import msgspec
from sqlalchemy import select

from ppl.access.roles import Role
from ppl.access.seals import Effect
from ppl.api import proposal as api
from ppl.api.replay import Findings, ReplayReport
from ppl.errors import PplError
from ppl.runtime.recordings import RecordedCall, Recording
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.proposals import proposal as proposals
from ppl.services.records.views import extended
from ppl.services.replays import report, storage
from ppl.store.deployments import Endpoint
from ppl.store.replays import Replay

_CONSEQUENCES = (
    "The proposed code, which nobody has approved, gets the recorded calls and can send them anywhere."
    " Each call is made up to three times, so whatever it does to other systems happens again."
)


@serves(api.ANSWERS)
def answers(ctx: Context, request: api.Get) -> ReplayReport:
    proposal_id = proposals.find(ctx, request.proposal).id
    _, endpoint = _replay_of(ctx, proposal_id)
    role: Role = "maintainer" if endpoint.runtime.closed_to_agents else "developer"
    action = f"read the recorded calls of {endpoint.name}"
    ctx.authorize(Effect(action, endpoint.backend.team_id, role, confirm=False, proposable=False))
    return _report(ctx, proposal_id, endpoint)


@serves_slowly(api.REPLAY)
def replay_again(ctx: Context, request: api.ReplayAgain) -> Callable[[], ReplayReport]:
    with ctx.reading():
        proposal_id = proposals.pending(ctx, request.proposal).id
        _, endpoint = _replay_of(ctx, proposal_id)
    means = "in isolation" if request.isolated else "with secrets and the network"
    effect = Effect(
        f"replay the recorded calls of {endpoint.name} {means}",
        endpoint.backend.team_id,
        detail=_CONSEQUENCES,
        confirm=not request.isolated,
        proposable=False,
    )
    ctx.authorize(effect)
    if not endpoint.runtime.record:
        turn_on = f"ppl runtime update {endpoint.runtime_id} --record 100"
        raise PplError("conflict", storage.NOT_RECORDING, suggestion=turn_on)
    if not (request.no_wait or ctx.work.dry_run):
        proposals.wait_for_replay(ctx, proposal_id)

    def start() -> ReplayReport:
        replay, _ = _replay_of(ctx, proposals.pending(ctx, proposal_id).id)
        if replay.status == "running":
            wait = f"ppl proposal wait {proposal_id} --replay"
            raise PplError("conflict", "A replay for this proposal is under way.", suggestion=wait)
        replay.status, replay.reason, replay.attempts = "running", "", 0
        replay.is_isolated, replay.asked_by = request.isolated, ctx.caller.user
        replay.count({})
        result = _report(ctx, proposal_id, endpoint)

        def wait_for_it() -> None:
            proposals.wait_for_replay(ctx, proposal_id)
            with ctx.reading():
                for key, value in msgspec.structs.asdict(_report(ctx, proposal_id, endpoint)).items():
                    setattr(result, key, value)

        ctx.then(ctx.workspace.replayer.reconcile)
        if not request.no_wait:
            ctx.then(wait_for_it)
        return result

    return start


def recorded_call(ctx: Context, proposal_id: str, call_id: str) -> tuple[RecordedCall, str]:
    """One that the proposal's replay shows, and the id of the backend that it went to."""
    _, endpoint = _replay_of(ctx, proposal_id)
    for call in Recording(ctx.workspace.home, endpoint.runtime_id, endpoint.id).calls():
        if report.call_id(call) == call_id:
            return call, endpoint.backend_id
    raise PplError(
        "not_found",
        "No such call is recorded. Newer calls may have pushed it out.",
        suggestion=f"ppl proposal answers {proposal_id}",
    )


def _replay_of(ctx: Context, proposal_id: str) -> tuple[Replay, Endpoint]:
    if found := ctx.db.execute(
        select(Replay, Endpoint).join(Endpoint).where(Replay.proposal_id == proposal_id)
    ).first():
        return found[0], found[1]
    raise PplError(
        "not_found",
        "This proposal has no replay, since it does not deploy over something that runs.",
        suggestion="ppl docs get concepts/replay",
    )


def _report(ctx: Context, proposal_id: str, endpoint: Endpoint) -> ReplayReport:
    counts = storage.counts(ctx.db, proposal_id)
    recording = Recording(ctx.workspace.home, endpoint.runtime_id, endpoint.id)
    stored = None if counts.status == "running" else recording.report(proposal_id)
    findings = msgspec.json.decode(stored, type=Findings | None) if stored else None
    return extended(counts, ReplayReport, id=proposal_id, findings=findings)
