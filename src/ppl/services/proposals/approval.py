"""Filing a proposal, and approving it. Both run its steps and gather the facts about them.

Filing rolls the steps back and stores the facts. Approval keeps the steps only if the facts are the same.
"""

import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from ppl.access.authorizer import Mode
from ppl.access.seals import Effect
from ppl.api import proposal as api
from ppl.api.decoder import decode
from ppl.api.table import TABLE
from ppl.errors import Code, PplError
from ppl.services import leases
from ppl.services.common import lookup, proposable
from ppl.services.common.facts import Facts, Part, Shown, is_same
from ppl.services.common.proposable import Previewer, Step
from ppl.services.context import Context, serves_slowly
from ppl.services.deployments import canaries, rules
from ppl.services.proposals import evals, previews
from ppl.services.proposals import proposal as proposals
from ppl.services.records import events, uses
from ppl.services.records.events import close_proposal
from ppl.services.work import Approval, Work
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal, Use

# A step that fails in one of these ways cannot work later either. Any other failure leaves it pending.
_LASTING: tuple[Code, ...] = (
    "not_found",
    "invalid",
    "type_mismatch",
    "build_failed",
    "test_failed",
    "deploy_failed",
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
    if proposed.dry_run or proposed.lease not in (None, request.lease):
        field = "dry_run" if proposed.dry_run else "lease"
        fault = "goes on the proposal, not on the command in it"
        raise PplError("usage", f"{field} {fault}.", fields={f"request.{field}": fault})
    proposed = replace(proposed, team=proposed.team or request.team, lease=None)
    if begin := proposable.begins_at_once.get(operation):
        do_unsealed_part = begin(ctx, proposed)
        return lambda: _prepare(ctx, request.reason, do_unsealed_part())()
    return _prepare(ctx, request.reason, Step(operation, proposed))


def _prepare(ctx: Context, reason: str, proposed: Step) -> Callable[[], api.ProposalState]:
    steps = _fixed_steps(ctx, proposed)
    with ctx.reading():
        if leases.needed_by(ctx, steps[-1].request):
            # Names are fixed again once what the command needs has left the lease.
            command = steps[-1]
            return lambda: _prepare(
                ctx, reason, command._replace(request=leases.keep_for(ctx, command.request))
            )()
    # The rehearsal asks for nobody's rights, and is rolled back.
    approval = Approval(Mode.REHEARSAL)
    work = ctx.work.branch(approval)
    run_steps = _perform(ctx, steps, work)

    def file() -> api.ProposalState:
        with ctx.work.boundary.lifted(ctx.db), work.using(ctx.db), work.undone():
            previewer = run_steps()
        facts, target = previewer.facts, previewer.ctx.target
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
            locks=approval.locks,
            preview=msgspec.to_builtins(previews.Preview(facts=facts, warnings=work.warnings)),
            outcome="",
        )
        _warn_of_rivals(ctx, previewer.replaced)
        ctx.db.add(proposal)
        events.about_proposal(ctx.db, proposal)
        uses.record(ctx.db, proposal.id, [*facts.relies_on, *(upload.digest for upload in work.kept)])
        if previewer.replay:
            # The proposal's row must be there first.
            ctx.db.flush()
            previewer.replay.proposal_id = proposal.id
            ctx.db.add(previewer.replay)
            ctx.then(ctx.workspace.replayer.reconcile)
        evals.start_all(ctx, proposal)
        graph = evals.tested_graph(ctx, proposal)
        ctx.then(lambda: previews.complete(ctx, proposal.id, facts, team_id, graph))
        lookup.about(ctx, proposal)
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


@serves_slowly(api.APPROVE)
def approve(ctx: Context, request: api.Approve) -> Callable[[], api.ProposalState]:
    with ctx.reading():
        proposal = proposals.pending(ctx, request.proposal)
        detail = "\n".join(previews.settings(proposal))
        ctx.authorize(Effect(f"approve {proposal.name}", proposal.team_id, detail=detail, confirm=False))
        ctx.work.approval = Approval(Mode.REAL, proposal.id, dict(proposal.locks))
        steps, shown = _steps(proposal), previews.of(proposal).facts
    terms = canaries.terms_of(request)
    rules.check_override(ctx, request.override)
    if request.override is None and not ctx.work.dry_run:
        evals.wait_for_required(ctx, proposal)
    ctx.ask(f"approve {proposal.name}" + f" as {terms}" * bool(terms), "\n".join(proposal.actions))
    ctx.work.on_failure.append(lambda error: _note_failure(ctx, proposal.id, error))
    run_steps = _perform(ctx, steps, ctx.work)

    def run_once() -> api.ProposalState:
        # Every step shares this transaction with the check, so a second approval finds it decided.
        current = proposals.pending(ctx, proposal.id)
        current.status, current.decided_by, current.decided_at = "running", ctx.caller.user, time.time()
        # The stored facts went through JSON, which makes a timeout of 300 into 300.0. So must these.
        facts = msgspec.json.decode(msgspec.json.encode(run_steps().facts), type=Facts)
        if difference := next(_differences(proposal.actions, shown, facts), None):
            raise proposals.no_longer_pending(proposal.id, "stale", difference)
        deployment = ctx.db.scalar(select(Deployment).filter_by(proposal_id=current.id))
        if deployment:
            current.override = rules.enforce(
                ctx, deployment, evals.rule_states(ctx, current), request.override
            )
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


def _differences(actions: list[str], shown: Facts, facts: Facts) -> Iterator[str]:
    """Sentences on how the facts differ from what was shown, the most telling first."""
    if facts.actions != actions:
        yield f"It would now {' and '.join(facts.actions) or 'do nothing that is sealed'}."
    if not is_same(shown, facts):
        for part in facts.parts:
            if not any(is_same(part, each) for each in shown.parts):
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


def _fixed_steps(ctx: Context, proposed: Step) -> list[Step]:
    """The steps of a command, in a form that will mean the same whenever they are approved."""
    operation = proposed.operation
    request = replace(proposed.request, yes=False, confirming="", dry_run=False, idempotency_key=None)
    # Names are looked up as the proposed command itself would look them up.
    own = Context(ctx.caller, operation, ctx.work)
    own.request = request
    with own.reading():
        fixed = proposable.fixes_names.get(operation, proposable.with_ids)(own, request)
        earlier = proposable.needs_first.get(operation)
        return [*(earlier(own, fixed) if earlier else []), Step(operation, fixed)]


def _perform(ctx: Context, steps: list[Step], work: Work) -> Callable[[], Previewer]:
    """Do the steps' slow work, and return the rest, to be called once in the write transaction."""
    contexts = [Context(ctx.caller, step.operation, work) for step in steps]
    for each in contexts:
        each.admit()
    runs = [each.prepare(step.request) for each, step in zip(contexts, steps, strict=True)]

    def run_steps() -> Previewer:
        previewer = Previewer(contexts[-1])
        *promotions, last = zip(steps, runs, strict=True)
        for step, run in promotions:
            # A promotion is checked and shown now, then undone. It is made once the deployment runs.
            with work.undone():
                previewer.watch(step, run)
        previewer.watch(*last)
        previewer.conclude([effect for each in contexts for effect in each.effects])
        return previewer

    return run_steps
