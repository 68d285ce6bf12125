"""A runtime's rules: the evidence without which nothing new is deployed there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

import msgspec
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api.evidence import EvalReport, Rule, RuleState
from ppl.api.proposal import TestEvidence
from ppl.errors import PplError
from ppl.services.common.facts import Built, Code, Facts
from ppl.services.components import evidence
from ppl.services.context import Context
from ppl.services.deployments import endpoints, eval_runs, graph_tests
from ppl.services.deployments.launch import Launch
from ppl.services.records import events
from ppl.services.records.views import first_line, view
from ppl.services.replays import scores
from ppl.services.work import DeployEvidence, EvidenceNeeded
from ppl.store.deployments import Deployment
from ppl.store.evals import EvalRun
from ppl.suggestions import AS_PROPOSAL


@dataclass
class Gathered:
    """What there is to show for one deploy."""

    # None until the released cases have been run.
    tests: TestEvidence | None
    # By eval id.
    runs: Mapping[str, EvalRun]
    # The id and name of the user who proposed it. None for a direct deploy.
    proposer: tuple[str, str] | None = None


def named(text: str) -> list[Rule]:
    """Those that `--require` lists."""
    words = set(text.lower().replace(",", " ").split())
    if words != {"none"} and (unknown := words - set(get_args(Rule))):
        fault = f"takes any of {','.join(get_args(Rule))}, or none alone"
        raise PplError("usage", f"--require {fault}, and not {min(unknown)}.", fields={"require": fault})
    return [rule for rule in get_args(Rule) if rule in words]


def states(ctx: Context, launch: Launch, gathered: Gathered) -> list[RuleState]:
    checks = {"tests": _tests, "evals": _evals, "second-person": _second_person}
    return [checks[rule](ctx, launch, gathered) for rule in launch.runtime.rules]


def _tests(ctx: Context, launch: Launch, gathered: Gathered) -> RuleState:
    untested = [
        launch.versions[version_id].label
        for version_id, content in launch.contents.items()
        if not evidence.passed_cases(ctx, Built.of(content))
    ]
    if untested and not any(case.is_checked for case in graph_tests.kept(ctx, launch.graph.tests)):
        return _unmet("tests", f"No test checks an answer of {', '.join(untested)}.")
    if gathered.tests is None:
        return RuleState(rule="tests", status="waiting", detail="The cases have not all been run yet.")
    if gathered.tests.released_failed:
        return _unmet("tests", f"It fails {gathered.tests.released_failed} of the released cases.")
    if gathered.tests.failed:
        return _unmet("tests", f"It fails {gathered.tests.failed} of its own cases.")
    if any(finding.kind == "not_run" for finding in gathered.tests.findings):
        return _unmet("tests", "Some cases could not be run.")
    return RuleState(rule="tests", status="met", detail="Tests cover every component, and all pass.")


def _evals(ctx: Context, launch: Launch, gathered: Gathered) -> RuleState:
    reports = [
        eval_runs.report_of(ctx, gathered.runs[each.id])
        if each.id in gathered.runs
        else scores.as_read(view(EvalReport, each, status="missing"), only_scores=True, with_cases=False)
        for each in eval_runs.evals_of(ctx, launch.backend.id)
        if each.sealed
    ]
    if not reports:
        return _unmet("evals", f"{launch.backend.name} has no eval that a person made.")
    if short := [each for each in reports if each.status in ("done", "skipped") and not each.passed]:
        return _unmet("evals", _told(short))
    if waiting := [each for each in reports if not each.passed]:
        return RuleState(rule="evals", status="waiting", detail=_told(waiting))
    return RuleState(rule="evals", status="met", detail=_told(reports))


def _second_person(ctx: Context, launch: Launch, gathered: Gathered) -> RuleState:
    if gathered.proposer is None:
        return _unmet("second-person", "It must be proposed, and approved by someone else.")
    user_id, name = gathered.proposer
    if ctx.caller.is_agent or ctx.caller.user_id == user_id:
        return _unmet("second-person", f"A person other than {name} must approve it.")
    return RuleState(rule="second-person", status="met", detail=f"{name} proposed it, and not you.")


def _unmet(rule: Rule, detail: str) -> RuleState:
    return RuleState(rule=rule, status="unmet", detail=detail)


def _told(reports: Iterable[EvalReport]) -> str:
    return " ".join(f"{each.headline} {each.reason}".strip() for each in reports)


def check_override(ctx: Context, override: str | None) -> None:
    if override is not None:
        ctx.check(Effect("override a runtime's rules", None, "admin", proposable=False))
        if not override.strip():
            raise PplError("usage", "--override takes a reason.", fields={"override": "empty"})


def enforce(ctx: Context, deployment: Deployment, found: list[RuleState], override: str | None) -> str:
    """Refuses the deployment unless every rule is met. Gives the admin's reason, if it took one."""
    runtime = deployment.endpoint.runtime
    if not (short := [each for each in found if each.status != "met"]):
        return ""
    if override is None:
        # A refusal names a rule that is still waiting only if no other has failed.
        short = [each for each in short if each.status == "unmet"] or short
    names = " and ".join(each.rule for each in short)
    detail = "\n".join(f"{each.rule}: {each.detail}" for each in short)
    if override is None:
        needs_proposal = "second-person" in names and not ctx.work.proposal_id
        raise PplError(
            "conflict",
            f"The runtime {runtime.name} requires {names}, which this deploy does not meet.",
            detail=detail,
            suggestion=AS_PROPOSAL if needs_proposal else "ppl docs get concepts/rules",
            fields={each.rule: each.detail for each in short},
        )
    action = f"override the rules of {runtime.name} ({names}), with the reason: {override}"
    ctx.authorize(Effect(action, None, "admin", detail, proposable=False))
    ctx.target += f", overriding the rules: {first_line(override)}"
    events.about_override(ctx.db, deployment, [each.rule for each in short], ctx.caller.user, override)
    return override


def hold_direct_deploy(ctx: Context, launch: Launch, deployment: Deployment, override: str | None) -> None:
    """Holds a deploy that has no proposal to the rules. `proposal approve` holds the others.

    The request runs twice: the first time is rolled back to gather the evidence, outside the write lock.
    """
    if ctx.work.approval:
        if override is not None:
            message = "--override goes on `proposal approve`, not on the command in a proposal."
            raise PplError("usage", message, fields={"override": "not in a proposal"})
        return
    check_override(ctx, override)
    found = states(ctx, launch, _gathered_by_request(ctx, launch))
    awaited = {each.rule for each in found if each.status == "waiting"}
    is_hopeless = any(each.status == "unmet" for each in found)
    if awaited and override is None and not (ctx.work.evidence or is_hopeless):
        if ctx.work.dry_run:
            ctx.would(f"run its {' and '.join(sorted(awaited))} first, and stop unless they pass")
            return
        # Nobody should wait for evidence, and only then be asked whether they meant it.
        ctx.work.require_confirmation()
        raise _evidence_needed(ctx, launch, deployment, awaited)
    enforce(ctx, deployment, found, override)


def _gathered_by_request(ctx: Context, launch: Launch) -> Gathered:
    if ctx.work.evidence is None:
        return Gathered(None, {})
    subject, tests, run_ids = ctx.work.evidence
    if subject != _fingerprint(ctx, launch):
        raise PplError("stale", f"{launch.backend.name} changed while its evidence was gathered.")
    runs = ctx.db.scalars(select(EvalRun).where(EvalRun.id.in_(run_ids)))
    return Gathered(tests, {run.eval_id: run for run in runs})


def _evidence_needed(
    ctx: Context, launch: Launch, deployment: Deployment, rules: set[Rule]
) -> EvidenceNeeded:
    """Reads now what `gather` needs, since by then the rows that this request added are rolled back."""
    subject, team_id = _fingerprint(ctx, launch), launch.backend.team_id
    runs = [
        eval_runs.give_order(
            ctx, eval_runs.new_run(ctx, each, launch), each, launch, deployment.setup_timeout
        )
        for each in eval_runs.evals_of(ctx, launch.backend.id)
        if each.sealed and "evals" in rules
    ]
    run_ids, facts = [run.id for run in runs], Facts(parts=list(_changed_code(ctx, launch)))
    graph = graph_tests.Candidate(ctx, launch)

    def gather() -> None:
        # What this request uploaded has no row yet, so nothing else keeps it from being collected.
        with ctx.workspace.blobs.uncollected():
            with ctx.work.writing() as db:
                db.add_all(runs)
                ctx.workspace.blobs.keep_files({each.digest: each.path for each in ctx.work.kept})
            eval_runs.wait_or_cancel(ctx, run_ids)
            tests = evidence.gather(ctx, facts, team_id, graph) if "tests" in rules else None
        ctx.work.evidence = DeployEvidence(subject, tests, run_ids)

    return EvidenceNeeded(gather)


def _changed_code(ctx: Context, launch: Launch) -> Iterable[Code]:
    current = endpoints.newest(ctx, launch.backend, launch.runtime, "running")
    if current is None:
        return
    old = Launch.like(ctx, current, launch.runtime)
    for name, vertex in launch.graph.vertices.items():
        before = old.counterpart(name, vertex)
        was, now = old.contents.get(before.version_id), launch.contents.get(vertex.version_id)
        if was and now and was is not now:
            title = launch.versions[vertex.version_id].label
            yield Code(title=title, against="", old=Built.of(was), new=Built.of(now))


def _fingerprint(ctx: Context, launch: Launch) -> str:
    """Of what the evidence is about. It holds no id of a version or file, which differs in the two runs."""
    plan, current = launch.plan(""), endpoints.newest(ctx, launch.backend, launch.runtime, "running")
    wiring = [(each.builtin, each.sources, each.config) for each in plan.vertices]
    workers = (each.worker for each in plan.vertices if each.worker)
    code = [(each.digest, each.entry, each.lock, each.files, each.secrets) for each in workers]
    volumes = [(each.name, each.path) for each in plan.mounts]
    subject = (
        wiring,
        code,
        volumes,
        plan.outputs,
        launch.graph.tests,
        current and current.id,
        launch.runtime.rules,
    )
    return ctx.workspace.vault.fingerprint(msgspec.json.encode(subject))
