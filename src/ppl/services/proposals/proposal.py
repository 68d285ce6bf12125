"""Reading proposals, and closing them without running them."""

import itertools
import math
import time
from collections.abc import Callable

import msgspec
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import proposal as api
from ppl.api.evidence import RuleState
from ppl.api.results import Link, Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.facts import Facts
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.deployments import canaries, eval_runs
from ppl.services.deployments import deployment as deployments
from ppl.services.deployments.health import may_read_errors
from ppl.services.proposals import evals, previews, verdict
from ppl.services.records.events import close_proposal
from ppl.services.records.views import extended, first_line, view
from ppl.services.replays import storage as replays
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal, ProposalStatus

_POLL_SECONDS = 0.2
FILE_AGAIN = " It must be filed again, against what is there now."


@serves(api.LIST)
def list_proposals(ctx: Context, request: api.ListProposals) -> Page[api.ListedProposal]:
    def listed(proposal: Proposal) -> api.ListedProposal:
        return view(
            api.ListedProposal, proposal, user=proposal.user_name, description=first_line(proposal.reason)
        )

    in_state = [Proposal.status == request.status] if request.status else []
    return page(ctx, request, Proposal, listed, *in_state)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Proposal:
    proposal = find(ctx, request.proposal)
    preview = previews.of(proposal)
    facts = preview.facts
    evidence = api.Evidence(
        tests=preview.tests or api.TestEvidence(status="missing"),
        replay=replays.counts(ctx.db, proposal.id),
        evals=evals.scores(ctx, proposal),
    )
    rules = evals.rule_states(ctx, proposal) if proposal.status == "pending" else []
    return extended(
        state(ctx, proposal),
        api.Proposal,
        verdict=verdict.of(evidence, facts.gains, rules, is_deploy=facts.graph is not None),
        reason=proposal.reason,
        gains=facts.gains,
        evidence=evidence,
        rules=rules,
        override=proposal.override,
        decisions=_decisions(ctx, proposal, facts, rules),
        cause=_cause(ctx, proposal),
        steps=msgspec.convert(proposal.steps, list[api.Step]),
        affected_backends=previews.affected_backends(ctx, facts),
        graph=facts.graph,
        changes=previews.changes(ctx, proposal),
    )


@serves_slowly(api.WAIT)
def wait(ctx: Context, request: api.Wait) -> Callable[[], api.Waited]:
    deadline = time.monotonic() + request.timeout
    if request.evals:
        with ctx.reading():
            run_ids = [run.id for run in evals.runs_of(ctx, find(ctx, request.proposal)).values()]
        if not eval_runs.wait(ctx, run_ids, deadline):
            again = f"ppl proposal wait {request.proposal} --evals --timeout 600"
            raise PplError("timeout", "An eval is still running.", suggestion=again)
    if request.replay:
        with ctx.reading():
            proposal_id = find(ctx, request.proposal).id
        if not wait_for_replay(ctx, proposal_id, deadline):
            again = f"ppl proposal wait {proposal_id} --replay --timeout 600"
            raise PplError("timeout", "The replay is still running.", suggestion=again)
    if request.replay or request.evals:
        return lambda: _with_evidence(ctx, request)
    ctx.work.peer.progress("step", "Waiting for a person to decide")
    while True:
        with ctx.reading():
            proposal = find(ctx, request.proposal)
        if proposal.status == "approved":
            return lambda: extended(state(ctx, proposal), api.Waited)
        if proposal.status not in ("pending", "running"):
            raise no_longer_pending(proposal.id, proposal.status, proposal.outcome)
        if time.monotonic() >= deadline:
            with ctx.reading():
                now = state(ctx, proposal)
            raise PplError(
                "timeout",
                f"The proposal is still {proposal.status}.",
                detail=now.canary.summary if now.canary else f"A person decides it at {now.review_url}",
                suggestion=f"ppl proposal wait {proposal.id} --timeout 600",
            )
        time.sleep(_POLL_SECONDS)


def _with_evidence(ctx: Context, request: api.Wait) -> api.Waited:
    whole = get(ctx, api.Get(proposal=request.proposal))
    return extended(
        state(ctx, find(ctx, whole.id)),
        api.Waited,
        replay=whole.evidence.replay if request.replay else msgspec.UNSET,
        evals=whole.evidence.evals if request.evals else msgspec.UNSET,
        verdict=whole.verdict,
        rules=whole.rules or msgspec.UNSET,
    )


@serves(api.WITHDRAW)
def withdraw(ctx: Context, request: api.Decide) -> api.ProposalState:
    proposal = pending(ctx, request.proposal)
    if proposal.user_id != ctx.caller.user_id:
        message = f"Only {proposal.user_name}, who filed it, can withdraw this proposal."
        raise PplError("forbidden", message, suggestion=f"ppl proposal get {proposal.id}")
    return close(ctx, proposal, "withdrawn")


@serves(api.REJECT)
def reject(ctx: Context, request: api.Reject) -> api.ProposalState:
    proposal = pending(ctx, request.proposal)
    ctx.authorize(Effect(f"reject {proposal.name}", proposal.team_id))
    return close(ctx, proposal, "rejected", request.reason)


@serves(api.REVIEW)
def review(ctx: Context, request: api.Review) -> Link:
    # Giving the address needs no confirmation, since the page has a login of its own.
    ctx.authorize()
    return Link(url=f"{ctx.workspace.url}/review")


def state(ctx: Context, proposal: Proposal) -> api.ProposalState:
    return view(
        api.ProposalState,
        proposal,
        user=proposal.user_name,
        review_url=f"{ctx.workspace.url}/review/proposals/{proposal.id}",
        canary=canaries.view(ctx.db.scalar(select(Deployment).filter_by(proposal_id=proposal.id))),
    )


def find(ctx: Context, proposal_id: str) -> Proposal:
    proposal = ctx.db.scalar(
        select(Proposal).where(Proposal.id == proposal_id, lookup.in_scope(ctx, Proposal))
    )
    if proposal is None:
        raise lookup.missing("proposal", proposal_id)
    lookup.about(ctx, proposal)
    return proposal


def pending(ctx: Context, proposal_id: str) -> Proposal:
    proposal = find(ctx, proposal_id)
    if proposal.status != "pending":
        raise no_longer_pending(proposal.id, proposal.status, proposal.outcome)
    return proposal


def no_longer_pending(proposal_id: str, status: ProposalStatus, outcome: str) -> PplError:
    is_stale = status == "stale"
    state = (
        "was approved, but failed" if status == "failed" else f"is no longer pending: its status is {status}"
    )
    return PplError(
        "stale" if is_stale else "conflict",
        f"The proposal {state}.",
        detail=outcome + FILE_AGAIN if is_stale else outcome,
        suggestion=f"ppl proposal get {proposal_id}",
        fields={"status": status},
    )


def close(ctx: Context, proposal: Proposal, status: ProposalStatus, outcome: str = "") -> api.ProposalState:
    proposal.decided_by = ctx.caller.user
    close_proposal(ctx.db, proposal, status, outcome)
    return state(ctx, proposal)


def _decisions(ctx: Context, proposal: Proposal, facts: Facts, rules: list[RuleState]) -> list[api.Decision]:
    caller = ctx.caller
    if proposal.status != "pending" or caller.is_agent or not caller.has_role(proposal.team_id, "maintainer"):
        return []
    if not all(caller.has_role(*needed) for needed in facts.roles):
        return ["reject"]
    may_override = caller.is_admin and any(rule.status != "met" for rule in rules)
    return ["approve", "reject", "override"] if may_override else ["approve", "reject"]


def _cause(ctx: Context, proposal: Proposal) -> str | None:
    failed = select(Deployment).filter_by(proposal_id=proposal.id, status="failed")
    deployment = ctx.db.scalar(failed) if proposal.status == "failed" else None
    if deployment is None or deployment.failure is None or deployment.was_withdrawn:
        return ""
    if not may_read_errors(ctx, deployment):
        return None
    return deployments.failure_in_full(deployment.failure)


def wait_for_replay(ctx: Context, proposal_id: str, deadline: float = math.inf) -> bool:
    """False if it is still running at the deadline, or when the client hangs up."""
    for polls in itertools.count():
        with ctx.reading():
            if replays.counts(ctx.db, proposal_id).status != "running":
                return True
        if time.monotonic() >= deadline or ctx.work.peer.hung_up.done():
            break
        if not polls:
            ctx.work.peer.progress("step", "Replaying the recorded calls")
        time.sleep(_POLL_SECONDS)
    return False
