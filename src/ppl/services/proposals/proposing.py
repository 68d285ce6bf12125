"""Filing a proposal."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from ppl.api import backend, deployment
from ppl.api import proposal as api
from ppl.api.decoding import decode
from ppl.api.operation import Operation
from ppl.api.requests import Change
from ppl.api.table import TABLE
from ppl.errors import PplError
from ppl.services.common import lookup, uses
from ppl.services.context import Context, Work, serves_slowly
from ppl.services.proposals import proposal as proposals
from ppl.services.proposals.pinning import pin
from ppl.services.proposals.previews import Previewer
from ppl.store.oversight import Proposal, Use
from ppl.suggestions import (
    UNPROPOSED,
)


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
    if not isinstance(proposed, backend.Apply):
        return _prepare(ctx, request.reason, operation, proposed)
    if not proposed.deploy:
        raise _not_sealed(operation)
    # Publishing and editing are the agent's own to do, now. Only the deploy waits for a person.
    apply = ctx.step(backend.APPLY, replace(proposed, deploy=False))

    def apply_and_file() -> api.ProposalState:
        deploy = deployment.Deploy(backend=apply().id, runtime=proposed.runtime, timeout=proposed.timeout)
        return _prepare(ctx, request.reason, deployment.DEPLOY, deploy)()

    return apply_and_file


def _prepare(
    ctx: Context, reason: str, operation: Operation[Any, Any], request: Change
) -> Callable[[], api.ProposalState]:
    work = Work(trace_id=ctx.work.trace_id, progress=ctx.work.progress, rehearsing=True, db=ctx.work.db)
    work.kept = ctx.work.kept
    rehearsal = Context(ctx.workspace, ctx.caller, operation, work)
    rehearsal.request = request
    with rehearsal.reading():
        steps = pin(rehearsal, operation, request)
    runs = [rehearsal.step(*step) for step in steps]

    def file() -> api.ProposalState:
        previewer = Previewer(rehearsal)
        savepoint = ctx.db.begin_nested()
        with rehearsal.using(ctx.db):
            for step, run in zip(steps, runs, strict=True):
                previewer.rehearse(step, run)
        savepoint.rollback()
        if not work.effects:
            raise _not_sealed(operation)
        team_id = work.effects[-1].team_id
        if team_id is None or not ctx.caller.has_role(team_id, "developer"):
            team_id = lookup.working_team(ctx)
        preview = previewer.preview
        if not preview.changes:
            details = [line for effect in work.effects for line in effect.detail.splitlines()]
            preview.changes = [api.Section(title="Details", kind="text", lines=details)] if details else []
        subject = work.steps[-1].target.rpartition(" (")[0] or work.steps[-1].target
        proposal = Proposal(
            name=f"{operation.command} {subject}".strip(),
            status="pending",
            team_id=team_id,
            user_id=ctx.caller.user_id,
            user_name=ctx.caller.user,
            profile=ctx.caller.profile,
            reason=reason,
            actions=[effect.action for effect in work.effects],
            steps=[
                {"operation": step.operation.name, "request": msgspec.to_builtins(step.request)}
                for step in steps
            ],
            locks=work.locks,
            preview=msgspec.to_builtins(preview),
            outcome="",
        )
        _warn_of_rivals(ctx, previewer.replaced)
        ctx.db.add(proposal)
        uses.record(
            ctx.db,
            proposal.id,
            previewer.replaced | previewer.needed | {upload.digest for upload in work.kept},
        )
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


def _not_sealed(operation: Operation[Any, Any]) -> PplError:
    return PplError(
        "usage",
        f"This {operation.command} is not sealed, so it needs no proposal.",
        suggestion=UNPROPOSED,
    )
