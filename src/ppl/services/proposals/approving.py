"""Approving a proposal: its steps run, and are kept only if they do what was shown."""

import time
from collections.abc import Callable, Iterator

import msgspec
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import proposal as api
from ppl.api.table import TABLE
from ppl.errors import Code, PplError
from ppl.services.common.closing import close_proposal
from ppl.services.common.facts import Facts, Part, Shown, is_same
from ppl.services.common.proposable import Step
from ppl.services.context import Context, serves_slowly
from ppl.services.deployments import canaries
from ppl.services.proposals import previews, rehearsal
from ppl.services.proposals import proposal as proposals
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal

# A step that fails in one of these ways cannot work later either. Any other failure leaves it pending.
_LASTING: tuple[Code, ...] = (
    "not_found",
    "invalid",
    "type_mismatch",
    "build_failed",
    "test_failed",
    "deploy_failed",
)


@serves_slowly(api.APPROVE)
def approve(ctx: Context, request: api.Approve) -> Callable[[], api.ProposalState]:
    with ctx.reading():
        proposal = proposals.pending(ctx, request.proposal)
        detail = "\n".join(previews.settings(proposal))
        ctx.authorize(Effect(f"approve {proposal.name}", proposal.team_id, detail=detail, confirm=False))
        ctx.work.proposal_id, ctx.work.locks = proposal.id, dict(proposal.locks)
        steps, shown = _steps(proposal), previews.of(proposal)
    terms = canaries.terms_of(request)
    ctx.ask(f"approve {proposal.name}" + f" as {terms}" * bool(terms), "\n".join(proposal.actions))
    ctx.work.on_failure.append(lambda error: _note_failure(ctx, proposal.id, error))
    run_steps = rehearsal.perform(ctx, steps, ctx.work)

    def run_once() -> api.ProposalState:
        # Every step shares this transaction with the check, so a second approval finds it decided.
        current = proposals.pending(ctx, proposal.id)
        current.status, current.decided_by, current.decided_at = "running", ctx.caller.user, time.time()
        # The stored facts went through JSON, which makes a timeout of 300 into 300.0. So must these.
        facts = msgspec.json.decode(msgspec.json.encode(run_steps().facts), type=Facts)
        if difference := next(_differences(proposal.actions, shown, facts), None):
            raise proposals.no_longer_pending(proposal.id, "stale", difference)
        deployment = ctx.db.scalar(select(Deployment).filter_by(proposal_id=current.id))
        if terms:
            # This is the approver's own choice, so it comes after the comparison with what was shown.
            _as_canary(ctx, current, deployment, terms)
        # A deployment closes its proposal when it runs or fails, even after a crash of the server.
        if deployment is None:
            proposals.close(ctx, current, "approved")
        result = proposals.state(ctx, current)

        def report() -> None:
            with ctx.reading():
                now = proposals.state(ctx, ctx.db.get_one(Proposal, current.seq))
            result.status, result.outcome, result.canary = now.status, now.outcome, now.canary

        ctx.then(report)
        return result

    return run_once


def _as_canary(
    ctx: Context, proposal: Proposal, deployment: Deployment | None, terms: canaries.Terms
) -> None:
    if deployment is None or deployment.is_rollback:
        fault = "is only for a proposal that deploys or restarts a backend"
        raise PplError("usage", f"--canary {fault}.", fields={"canary": fault})
    try:
        canaries.make_canary(ctx, deployment, terms)
    except PplError as no_room:
        # The proposal itself could still run, so it must stay pending.
        no_room.code = "conflict"
        raise
    if deployment.canary:
        ctx.authorize(Effect(f"start it as {terms}", proposal.team_id, confirm=False))


def _steps(proposal: Proposal) -> list[Step]:
    stored = [(TABLE[step["operation"]], step["request"]) for step in proposal.steps]
    return [Step(operation, msgspec.convert(fields, operation.request)) for operation, fields in stored]


def _differences(actions: list[str], shown: previews.Preview, facts: Facts) -> Iterator[str]:
    """Sentences on how the facts differ from what was shown, the most telling first."""
    if facts.actions != actions:
        yield f"It would now {' and '.join(facts.actions) or 'do nothing that is sealed'}."
    if shown.facts is None:
        # A proposal that 0.1.0 filed has only its text. Check the files in it, which can have been renamed.
        lines = {line for section in shown.changes or [] for line in section.lines}
        for part in facts.parts:
            for line in part.section.lines if isinstance(part, Shown) else []:
                if line[1:].startswith(("add file ", "change file ")) and line not in lines:
                    yield f"It would now {line[1:]}."
    elif not is_same(shown.facts, facts):
        for part in facts.parts:
            if not any(is_same(part, each) for each in shown.facts.parts):
                yield f'What it showed under "{_title(part)}" is no longer true.'
        yield "Something that it showed, or a record that it names, has changed."


def _title(part: Part) -> str:
    return part.section.title if isinstance(part, Shown) else part.title


def _note_failure(ctx: Context, proposal_id: str, error: PplError) -> None:
    proposal = ctx.db.scalars(select(Proposal).filter_by(id=proposal_id)).one()
    if proposal.status != "pending":
        return
    if error.code == "stale":
        close_proposal(ctx.db, proposal, "stale", error.detail.removesuffix(proposals.FILE_AGAIN))
    elif error.code in _LASTING and ctx.work.confirmed:
        proposals.close(ctx, proposal, "failed", error.message)
