"""The evals of a proposed deploy, and how it stands with its runtime's rules."""

import msgspec
from sqlalchemy import select

from ppl.api import deployment as deployment_api
from ppl.api.evidence import EvalReport, EvalScore, RuleState
from ppl.errors import PplError
from ppl.services.context import Context
from ppl.services.deployments import deploys, eval_runs, graph_tests, rules
from ppl.services.deployments.launch import Launch
from ppl.services.proposals import previews
from ppl.store.backends import Backend
from ppl.store.deployments import Runtime
from ppl.store.evals import Eval, EvalRun
from ppl.store.oversight import Proposal, Use

_DEPLOYS = (deployment_api.DEPLOY.name, deployment_api.REDEPLOY.name)


def deploy_in(proposal: Proposal) -> deployment_api.Deploy | None:
    """A restart or a rollback brings nothing new, so it has no evals and no rule holds it up."""
    step = proposal.steps[-1]
    return msgspec.convert(step["request"], deployment_api.Deploy) if step["operation"] in _DEPLOYS else None


def launch_of(ctx: Context, deploy: deployment_api.Deploy) -> Launch:
    backend = ctx.db.scalars(select(Backend).filter_by(id=deploy.backend)).one()
    runtime = ctx.db.scalars(select(Runtime).filter_by(id=deploy.runtime)).one()
    return deploys.launch_of(ctx, backend, runtime, deploy)


def tested_graph(ctx: Context, proposal: Proposal) -> graph_tests.Candidate | None:
    deploy = deploy_in(proposal)
    return graph_tests.Candidate(ctx, launch_of(ctx, deploy)) if deploy else None


def start_all(ctx: Context, proposal: Proposal) -> None:
    """It has just been filed."""
    if deploy := deploy_in(proposal):
        for exam in eval_runs.evals_of(ctx, deploy.backend):
            start(ctx, proposal, deploy, exam, is_filing=True)


def start_again(ctx: Context, exam: Eval) -> None:
    """The eval is new or has changed, so no pending proposal has its score."""
    relying = select(Use.owner_id).where(Use.used_id == exam.backend_id)
    pending = select(Proposal).where(Proposal.status == "pending", Proposal.id.in_(relying))
    for proposal in ctx.db.scalars(pending).all():
        if (deploy := deploy_in(proposal)) and deploy.backend == exam.backend_id:
            start(ctx, proposal, deploy, exam)


def start(
    ctx: Context,
    proposal: Proposal,
    deploy: deployment_api.Deploy,
    exam: Eval,
    *,
    is_filing: bool = False,
    unisolated: bool = False,
) -> EvalRun:
    if earlier := runs_of(ctx, proposal).get(exam.id):
        drop(earlier)
    launch = launch_of(ctx, deploy)
    run = eval_runs.new_run(ctx, exam, launch, is_filing=is_filing)
    run.proposal_id = proposal.id
    try:
        eval_runs.give_order(ctx, run, exam, launch, deploy.timeout, unisolated=unisolated)
    except PplError as error:
        run.cancel(error.message)
    ctx.db.add(run)
    ctx.then(ctx.workspace.replayer.reconcile)
    return run


def drop(run: EvalRun) -> None:
    run.proposal_id = None
    run.cancel("The eval was changed, deleted or started again meanwhile.")


def runs_of(ctx: Context, proposal: Proposal) -> dict[str, EvalRun]:
    """By eval id."""
    runs = select(EvalRun).filter_by(proposal_id=proposal.id).order_by(EvalRun.seq)
    return {run.eval_id: run for run in ctx.db.scalars(runs)}


def reports(ctx: Context, proposal: Proposal) -> list[EvalReport]:
    found = [eval_runs.report_of(ctx, run) for run in runs_of(ctx, proposal).values()]
    return sorted(found, key=lambda report: report.name)


def scores(ctx: Context, proposal: Proposal) -> list[EvalScore]:
    return [msgspec.convert(msgspec.to_builtins(each), EvalScore) for each in reports(ctx, proposal)]


def rule_states(ctx: Context, proposal: Proposal) -> list[RuleState]:
    """Ask only while it is pending, or being approved."""
    deploy = deploy_in(proposal)
    if not (deploy and ctx.db.scalar(select(Runtime.rules).filter_by(id=deploy.runtime))):
        return []
    proposer = proposal.user_id, proposal.user_name
    gathered = rules.Gathered(previews.of(proposal).tests, runs_of(ctx, proposal), proposer)
    return rules.states(ctx, launch_of(ctx, deploy), gathered)


def wait_for_required(ctx: Context, proposal: Proposal) -> None:
    """Unless a rule is unmet already, since then there is nothing to wait for."""
    with ctx.reading():
        proposal = ctx.db.get_one(Proposal, proposal.seq)
        found = {each.rule: each.status for each in rule_states(ctx, proposal)}
        run_ids = [run.id for run in runs_of(ctx, proposal).values() if run.report.sealed]
        facts = previews.of(proposal).facts
        graph = tested_graph(ctx, proposal) if found.get("tests") == "waiting" else None
    if "unmet" in found.values():
        return
    if found.get("evals") == "waiting":
        eval_runs.wait(ctx, run_ids)
    if found.get("tests") == "waiting":
        # The filing may have been cut short, so nothing else is sure to run them.
        previews.complete(ctx, proposal.id, facts, proposal.team_id, graph)
