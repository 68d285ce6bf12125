"""Asking for a run of an eval, waiting for it, and reading its report."""

import time
from collections.abc import Collection

from sqlalchemy import select

from ppl import limits
from ppl.api.backend import SETUP_SECONDS
from ppl.api.evidence import EvalReport
from ppl.errors import PplError
from ppl.runtime.plan import DeploymentPlan
from ppl.services.common import lookup
from ppl.services.components import trials
from ppl.services.context import Context
from ppl.services.deployments import endpoints
from ppl.services.deployments.launch import Launch
from ppl.services.records import uses
from ppl.services.records.views import view
from ppl.services.replays import scores
from ppl.services.replays.evals import Order
from ppl.services.replays.storage import ProposedPlan
from ppl.store.assets import Secret, Version
from ppl.store.evals import Eval, EvalRun, Scorer
from ppl.store.volumes import Volume
from ppl.typelang.parse import parse_type
from ppl.typelang.types import Record

_POLL_SECONDS = 0.1
_REQUESTS_PER_CASE = 3
_SCORER_ARGUMENTS = {"input": "input", "output": "output", "expect": "expect", "expected": "expect"}


class _AsApproved(Launch):
    """Treats prereleases as released on a protected runtime, since approval will promote them."""

    @property
    def prereleases(self) -> list[Version]:
        return [] if self.runtime.protected else super().prereleases


def evals_of(ctx: Context, backend_id: str) -> list[Eval]:
    return list(ctx.db.scalars(select(Eval).filter_by(backend_id=backend_id).order_by(Eval.seq)))


def is_private(ctx: Context, exam: Eval, launch: Launch) -> bool:
    """Whether the run would see anything that agents may not."""
    secrets, volumes = list(launch.secrets.values()), list(launch.volumes.values())
    # What runs there is scored too and lends its volumes, and an agent may have unbound a secret since.
    if current := endpoints.newest(ctx, launch.backend, launch.runtime, "running"):
        secrets += Launch.like(ctx, current, launch.runtime).secrets.values()
        # By id, since it may have a lease's volumes, which their names no longer mean outside that lease.
        volumes += ctx.db.scalars(select(Volume).where(Volume.id.in_(uses.used_by(ctx.db, current.id))))
    if exam.scorer and not exam.sealed:
        secrets += ctx.db.scalars(select(Secret).where(Secret.id.in_(exam.scorer.secret_ids.values())))
    is_sealed = launch.runtime.protected or any(each.is_sealed for each in volumes)
    return exam.hidden or is_sealed or not all(each.agents for each in secrets)


def may_see_private(ctx: Context, team_id: str) -> bool:
    caller = ctx.caller
    return (
        not caller.is_agent and caller.has_role(team_id, "maintainer") and time.time() < caller.commit_until
    )


def new_run(ctx: Context, exam: Eval, launch: Launch, *, is_filing: bool = False) -> EvalRun:
    """A row that `give_order` makes ready to start."""
    return EvalRun(
        team_id=exam.team_id,
        eval_id=exam.id,
        status="running",
        is_private=is_private(ctx, exam, launch),
        asked_by=ctx.caller.user if may_see_private(ctx, exam.team_id) and not is_filing else None,
        # An agent can make any number of evals, so a team's unsealed ones share one ration.
        rationed_as=exam.id if exam.sealed else exam.team_id,
        report=view(EvalReport, exam, status="running"),
    )


def give_order(
    ctx: Context,
    run: EvalRun,
    exam: Eval,
    launch: Launch,
    timeout: float = SETUP_SECONDS,
    *,
    compares: bool = True,
    unisolated: bool = False,
) -> EvalRun:
    released = _AsApproved(
        ctx, launch.backend, launch.runtime, launch.revision, launch.graph, launch.content_ids
    )
    # A plan may write rows, and those are only for a real deploy.
    with ctx.work.undone():
        candidate = ProposedPlan(plan=released.plan(""), setup_timeout=timeout)
    order = Order(
        digest=exam.digest,
        runtime_id=launch.runtime.id,
        candidate=candidate,
        running=_running(ctx, launch),
        compares=compares,
        scorer=scorer_plan(ctx, exam.scorer, exam.team_id) if exam.scorer else None,
        scorer_arguments=arguments_of(exam.scorer) if exam.scorer else {},
        is_web_app=launch.is_web_app,
        is_isolated=run.is_private and not unisolated,
        # It grows only with a sealed eval's cases, since an agent could add any number to its own.
        budget=max(limits.REPLAY_REQUESTS.value, _REQUESTS_PER_CASE * exam.cases * exam.sealed),
    )
    run.encrypted_order = ctx.workspace.vault.encrypt_json(order)
    return run


def _running(ctx: Context, launch: Launch) -> ProposedPlan | None:
    current = endpoints.newest(ctx, launch.backend, launch.runtime, "running")
    if not (current and current.encrypted_plan):
        return None
    plan = ctx.workspace.vault.decrypt_json(current.encrypted_plan, DeploymentPlan)
    return ProposedPlan(plan=plan, setup_timeout=current.setup_timeout)


def scorer_plan(ctx: Context, scorer: Scorer, team_id: str) -> ProposedPlan:
    secrets = {key: lookup.usable(ctx, Secret, each, team_id) for key, each in scorer.secret_ids.items()}
    code = trials.TrialCode(scorer.manifest, scorer.digest, scorer.lock, team_id)
    plan = trials.plan_of(ctx, code, scorer.parameters, secrets, {}, {})
    return ProposedPlan(plan=plan, setup_timeout=SETUP_SECONDS)


def arguments_of(scorer: Scorer) -> dict[str, str]:
    """What each of its arguments gets. Empty if it has only one, which gets the output."""
    takes = parse_type(scorer.manifest.input_types[0])
    if not isinstance(takes, Record):
        return {}
    if "output" not in takes.names or takes.required - _SCORER_ARGUMENTS.keys():
        raise PplError(
            "invalid",
            f"A scorer takes output, and may take expect and input. This one takes {', '.join(takes.names)}.",
            suggestion="ppl docs get concepts/evals",
            fields={"scorer": "has other arguments"},
        )
    return {name: _SCORER_ARGUMENTS[name] for name in takes.names if name in _SCORER_ARGUMENTS}


def wait(ctx: Context, run_ids: Collection[str], deadline: float = float("inf")) -> bool:
    """False if one is still running at the deadline, or when the client hangs up."""
    evaluator, said = ctx.workspace.replayer.evaluator, ""
    unfinished = select(EvalRun).where(EvalRun.id.in_(run_ids)).filter_by(status="running")
    while True:
        evaluator.reconcile()
        with ctx.reading():
            if (run := ctx.db.scalar(unfinished.order_by(EvalRun.seq).limit(1))) is None:
                return True
            # A candidate could leak a hidden case to an agent through the timing of these steps.
            shows_steps = not run.is_private or may_see_private(ctx, run.team_id)
            step = evaluator.steps.get(run.id, "Waiting for its turn") if shows_steps else "Running"
            text = f"Eval {run.report.name}. {step}"
        if time.monotonic() >= deadline or ctx.work.peer.hung_up.done():
            return False
        if text != said:
            ctx.work.peer.progress("step", said := text)
        time.sleep(_POLL_SECONDS)


def wait_or_cancel(ctx: Context, run_ids: Collection[str]) -> None:
    """For runs that nobody else will read."""
    if not wait(ctx, run_ids):
        with ctx.work.writing() as db:
            for run in db.scalars(select(EvalRun).where(EvalRun.id.in_(run_ids))):
                run.cancel("Its client had gone.")
        raise PplError("unavailable", "The eval was ended, because its client had gone.")


def report_of(ctx: Context, run: EvalRun) -> EvalReport:
    caller = ctx.caller
    with_cases = (
        may_see_private(ctx, run.team_id) if run.is_private else caller.has_role(run.team_id, "viewer")
    )
    # As with a replay's counts, a person needs no fresh login for the paired test.
    only_scores = run.is_private and caller.is_agent
    return scores.as_read(run.report, only_scores=only_scores, with_cases=with_cases)
