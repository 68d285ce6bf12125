"""Reading proposals, and deciding them."""

import time
from collections.abc import Callable

import msgspec
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import proposal as api
from ppl.api.results import Link, Page
from ppl.api.table import TABLE
from ppl.errors import Code, PplError
from ppl.services.common import lookup
from ppl.services.common.clock import moment, moment_if_any
from ppl.services.common.closing import close_proposal
from ppl.services.common.paging import page
from ppl.services.common.proposable import Preview, Step
from ppl.services.common.views import extended
from ppl.services.context import Context, serves, serves_slowly
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal, ProposalStatus

_POLL_SECONDS = 0.2
# A step that fails in one of these ways cannot work later either. Any other failure leaves it pending.
_LASTING: tuple[Code, ...] = (
    "not_found",
    "invalid",
    "type_mismatch",
    "build_failed",
    "test_failed",
    "deploy_failed",
)


@serves(api.LIST)
def list_proposals(ctx: Context, request: api.ListProposals) -> Page[api.ProposalRow]:
    return page(ctx, request, Proposal, _row, *[Proposal.status == request.status] if request.status else [])


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Proposal:
    proposal = _find(ctx, request.proposal)
    return extended(
        state(ctx, proposal),
        api.Proposal,
        reason=proposal.reason,
        steps=msgspec.convert(proposal.steps, list[api.Step]),
        **msgspec.structs.asdict(msgspec.convert(proposal.preview, Preview)),
    )


@serves_slowly(api.WAIT)
def wait(ctx: Context, request: api.Wait) -> Callable[[], api.ProposalState]:
    deadline = time.monotonic() + request.timeout
    ctx.work.progress("step", "Waiting for a person to decide")
    while True:
        with ctx.reading():
            proposal = _find(ctx, request.proposal)
        if proposal.status == "approved":
            return lambda: state(ctx, proposal)
        if proposal.status not in ("pending", "running"):
            raise _decided(proposal)
        if time.monotonic() >= deadline:
            raise PplError(
                "timeout",
                f"The proposal is still {proposal.status}.",
                detail=f"A person decides it at {state(ctx, proposal).review_url}",
                suggestion=f"ppl proposal wait {proposal.id} --timeout 600",
            )
        time.sleep(_POLL_SECONDS)


@serves(api.WITHDRAW)
def withdraw(ctx: Context, request: api.Decide) -> api.ProposalState:
    proposal = _pending(ctx, request.proposal)
    if proposal.user_id != ctx.caller.user_id:
        message = f"Only {proposal.user_name}, who filed it, can withdraw this proposal."
        raise PplError("forbidden", message, suggestion=f"ppl proposal get {proposal.id}")
    return _close(ctx, proposal, "withdrawn")


@serves(api.REJECT)
def reject(ctx: Context, request: api.Reject) -> api.ProposalState:
    proposal = _pending(ctx, request.proposal)
    ctx.authorize(Effect(f"reject {proposal.name}", proposal.team_id))
    return _close(ctx, proposal, "rejected", request.reason)


@serves_slowly(api.APPROVE)
def approve(ctx: Context, request: api.Decide) -> Callable[[], api.ProposalState]:
    with ctx.reading():
        proposal = _pending(ctx, request.proposal)
        ctx.authorize(Effect(f"approve {proposal.name}", proposal.team_id, confirm=False))
        ctx.work.proposal_id, ctx.work.locks = proposal.id, dict(proposal.locks)
        steps = _steps(proposal)
    ctx.ask(f"approve {proposal.name}", "\n".join(proposal.actions))
    ctx.work.on_failure.append(lambda error: _fail(ctx, proposal.id, error))
    runs = [ctx.step(*step) for step in steps]

    def run_once() -> api.ProposalState:
        # Every step shares this transaction with the check, so a second approval finds it decided.
        current = _pending(ctx, proposal.id)
        current.status, current.decided_by, current.decided_at = "running", ctx.caller.user, time.time()
        for run in runs:
            run()
        # A deployment closes its proposal when it starts or fails, even after a crash of the server.
        if not ctx.db.scalar(select(Deployment.id).filter_by(proposal_id=current.id)):
            _close(ctx, current, "approved")
        result = state(ctx, current)

        def report() -> None:
            result.status = "approved"

        ctx.then(report)
        return result

    return run_once


@serves(api.REVIEW)
def review(ctx: Context, request: api.Review) -> Link:
    # The page has a login of its own, so its address commits nothing.
    ctx.authorize()
    return Link(url=f"{ctx.workspace.url}/review")


def state(ctx: Context, proposal: Proposal) -> api.ProposalState:
    return extended(
        _row(proposal),
        api.ProposalState,
        actions=proposal.actions,
        decided_by=proposal.decided_by,
        decided_at=moment_if_any(proposal.decided_at),
        outcome=proposal.outcome,
        review_url=f"{ctx.workspace.url}/review/proposals/{proposal.id}",
    )


def _steps(proposal: Proposal) -> list[Step]:
    stored = [(TABLE[step["operation"]], step["request"]) for step in proposal.steps]
    return [Step(operation, msgspec.convert(fields, operation.request)) for operation, fields in stored]


def _find(ctx: Context, proposal_id: str) -> Proposal:
    proposal = ctx.db.scalar(
        select(Proposal).where(Proposal.id == proposal_id, lookup.in_scope(ctx, Proposal))
    )
    if proposal is None:
        raise lookup.missing("proposal", proposal_id)
    ctx.target, ctx.team_id = f"{proposal.name} ({proposal.id})", proposal.team_id
    return proposal


def _pending(ctx: Context, proposal_id: str) -> Proposal:
    proposal = _find(ctx, proposal_id)
    if proposal.status != "pending":
        raise _decided(proposal)
    return proposal


def _decided(proposal: Proposal) -> PplError:
    is_stale = proposal.status == "stale"
    return PplError(
        "stale" if is_stale else "conflict",
        f"The proposal is no longer pending: its status is {proposal.status}.",
        detail=proposal.outcome + " It must be filed again, against what is there now." * is_stale,
        suggestion=f"ppl proposal get {proposal.id}",
        fields={"status": proposal.status},
    )


def _close(ctx: Context, proposal: Proposal, status: ProposalStatus, outcome: str = "") -> api.ProposalState:
    proposal.decided_by = ctx.caller.user
    close_proposal(ctx.db, proposal, status, outcome)
    return state(ctx, proposal)


def _fail(ctx: Context, proposal_id: str, error: PplError) -> None:
    proposal = ctx.db.scalars(select(Proposal).filter_by(id=proposal_id)).one()
    if proposal.status == "pending" and error.code in _LASTING and ctx.work.confirmed:
        _close(ctx, proposal, "failed", error.message)


def _row(proposal: Proposal) -> api.ProposalRow:
    return api.ProposalRow(
        id=proposal.id,
        name=proposal.name,
        status=proposal.status,
        team_id=proposal.team_id,
        user=proposal.user_name,
        profile=proposal.profile,
        created_at=moment(proposal.created_at),
    )
