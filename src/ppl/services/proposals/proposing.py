"""Filing a proposal."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from ppl.api import proposal as api
from ppl.api.decoding import decode
from ppl.api.table import TABLE
from ppl.errors import PplError
from ppl.services.common import events, lookup, proposable, uses
from ppl.services.common.proposable import Step
from ppl.services.context import Context, serves_slowly
from ppl.services.proposals import previews, rehearsal
from ppl.services.proposals import proposal as proposals
from ppl.services.replays import storage as replays
from ppl.store.oversight import Proposal, Use


@serves_slowly(api.CREATE)
def create(ctx: Context, request: api.Create) -> Callable[[], api.ProposalState]:
    operation = TABLE.get(request.operation)
    if operation is None or not operation.proposable:
        raise PplError(
            "usage",
            f"{request.operation!r} cannot be proposed.",
            detail="A proposal holds a sealed change that neither takes nor gives a credential.",
            suggestion="ppl docs get concepts/proposals",
            fields={"operation": "cannot be proposed"},
        )
    proposed = decode(operation, msgspec.json.encode(request.request))
    if proposed.dry_run:
        fault = "goes on the proposal, not on the command in it"
        raise PplError("usage", f"dry_run {fault}.", fields={"request.dry_run": fault})
    proposed = replace(proposed, team=proposed.team or request.team)
    if begin := proposable.begins_at_once.get(operation):
        do_unsealed_part = begin(ctx, proposed)
        return lambda: _prepare(ctx, request.reason, do_unsealed_part())()
    return _prepare(ctx, request.reason, Step(operation, proposed))


def _prepare(ctx: Context, reason: str, proposed: Step) -> Callable[[], api.ProposalState]:
    steps = rehearsal.fixed_steps(ctx, proposed)
    rehearse = rehearsal.rehearse(ctx, steps)

    def file() -> api.ProposalState:
        previewer = rehearse()
        facts, work, target = previewer.facts, previewer.ctx.work, previewer.ctx.target
        if not work.effects:
            raise proposable.not_sealed(proposed.operation)
        team_id = work.effects[-1].team_id
        if team_id is None or not ctx.caller.has_role(team_id, "developer"):
            team_id = lookup.working_team(ctx)
        subject = target.rpartition(" (")[0] or target
        proposal = Proposal(
            name=f"{proposed.operation.command} {subject}".strip(),
            status="pending",
            team_id=team_id,
            user_id=ctx.caller.user_id,
            user_name=ctx.caller.user,
            profile=ctx.caller.profile,
            reason=reason,
            actions=facts.actions,
            steps=[
                {"operation": step.operation.name, "request": msgspec.to_builtins(step.request)}
                for step in steps
            ],
            locks=work.locks,
            preview=msgspec.to_builtins(previews.Preview(facts=facts, warnings=work.warnings)),
            outcome="",
        )
        _warn_of_rivals(ctx, previewer.replaced)
        ctx.db.add(proposal)
        events.about_proposal(ctx.db, proposal)
        uses.record(ctx.db, proposal.id, [*facts.relies_on, *(upload.digest for upload in work.kept)])
        if previewer.replay:
            replays.file(ctx, proposal.id, previewer.replay)
        ctx.then(lambda: previews.complete(ctx, proposal.id, facts, team_id))
        ctx.target, ctx.team_id = f"{proposal.name} ({proposal.id})", team_id
        ctx.warn(*work.warnings)
        return proposals.state(ctx, proposal)

    return file


def _warn_of_rivals(ctx: Context, replaced: set[str]) -> None:
    rivals = select(Proposal).where(Proposal.id.in_(select(Use.owner_id).where(Use.used_id.in_(replaced))))
    for rival in ctx.db.scalars(
        rivals.where(Proposal.status == "pending", lookup.visible(ctx, Proposal)).order_by(Proposal.seq)
    ):
        ctx.warn(
            f"{rival.id} ({rival.name}) is pending on the same target; approving one makes the other stale."
        )
