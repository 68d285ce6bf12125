"""Evals. One that a person made is sealed, and only such evals count for a runtime's rules."""

import base64
import itertools
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from functools import partial

import msgspec
from msgspec import UNSET, Raw
from sqlalchemy import select

from ppl import limits
from ppl.access.roles import Role
from ppl.access.seals import Effect
from ppl.api import eval as api
from ppl.api import proposal as proposal_api
from ppl.api.deployment import Deploy
from ppl.api.evidence import EvalReport
from ppl.api.results import Named, Page
from ppl.errors import PplError
from ppl.formats.data_file import DataFile
from ppl.formats.eval_cases import EvalCase, cases_in_lines, cases_in_table, stored_cases
from ppl.graph import triggers
from ppl.services import secret
from ppl.services.common import confinement, lookup
from ppl.services.components import settings, trials
from ppl.services.components.packages import Package
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.deployments import eval_runs
from ppl.services.deployments.launch import Launch
from ppl.services.proposals import evals as proposed
from ppl.services.proposals import proposal as proposals
from ppl.services.proposals.replay import recorded_call
from ppl.services.records import names, uses
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.records.views import counted, extended, lines_of, view
from ppl.store.backends import Backend
from ppl.store.deployments import Runtime
from ppl.store.evals import Eval, EvalRun, Scorer
from ppl.store.oversight import Proposal
from ppl.typelang.literals import parse_literal
from ppl.typelang.parse import parse_type
from ppl.typelang.types import Record, Type, Var, record

_UNISOLATED = (
    "Code that nobody has approved gets the cases and the secrets, and can send them anywhere."
    " Whatever it does to other systems happens for each case."
)


@serves_slowly(api.CREATE)
def create(ctx: Context, request: api.Create) -> Callable[[], api.Eval]:
    with ctx.reading():
        backend = lookup.owned(ctx, Backend, request.backend)
    is_sealed = not ctx.caller.is_agent
    role: Role = "maintainer" if request.hidden else "developer"
    action = f"create the {'hidden' if request.hidden else 'sealed'} eval {request.name}"
    effect = Effect(action, backend.team_id, role, confirm=False, proposable=False)
    ctx.authorize(*[effect] if is_sealed or request.hidden else [])
    scorer = _scorer(ctx, request, backend.team_id)
    digest, count = _stored(ctx, _uploaded(ctx, request, backend, scorer))
    if request.hidden:
        ctx.warn(f"ppl hides only its own copy. Keep {request.filename} where agents cannot read it.")
        ctx.warn(*confinement.warnings())

    def add() -> api.Eval:
        exam = Eval(
            name=request.name,
            team_id=backend.team_id,
            backend_id=lookup.find(ctx, Backend, backend.id).id,
            digest=digest,
            cases=count,
            scorer=scorer,
            min=request.min,
            hidden=request.hidden,
            sealed=is_sealed,
            created_by=ctx.caller.user,
        )
        return _changed(ctx, lookup.add(ctx, exam))

    return add


@serves(api.LIST)
def list_evals(ctx: Context, request: api.ListEvals) -> Page[api.EvalRow]:
    of = [Eval.backend_id == lookup.find(ctx, Backend, request.backend).id] if request.backend else []
    return lookup.page(ctx, request, Eval, _row, *of)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Eval:
    return _whole(lookup.find(ctx, Eval, request.eval))


@serves_slowly(api.UPDATE)
def update(ctx: Context, request: api.Update) -> Callable[[], api.Eval]:
    with ctx.reading():
        found = lookup.owned(ctx, Eval, request.eval)
        ctx.check(*_effects_of_updating(ctx, found, request))
        backend, old_scorer = lookup.find(ctx, Backend, found.backend_id), found.scorer
    scorer = _scorer(ctx, request, found.team_id)
    cases = _stored(ctx, _uploaded(ctx, request, backend, scorer or old_scorer)) if request.upload else None

    def change() -> api.Eval:
        exam = lookup.owned(ctx, Eval, found.id)
        ctx.authorize(*_effects_of_updating(ctx, exam, request))
        if request.hidden and not exam.sealed:
            message = f"An agent made {exam.name}, so its cases cannot be hidden from agents."
            raise PplError("conflict", message, suggestion="ppl eval create --help")
        names.update(ctx.db, exam, request.name)
        exam.digest, exam.cases = cases or (exam.digest, exam.cases)
        exam.scorer = scorer or exam.scorer
        exam.min = exam.min if request.min is None else request.min
        exam.hidden = exam.hidden if request.hidden is None else request.hidden
        return _changed(ctx, exam)

    return change


@serves(api.ADD)
def add(ctx: Context, request: api.Add) -> api.Eval:
    proposal = proposals.find(ctx, request.proposal)
    exam = lookup.owned(ctx, Eval, request.eval)
    ctx.authorize(Effect(f"add a recorded call to the eval {exam.name}", exam.team_id, confirm=False))
    call, backend_id = recorded_call(ctx, proposal.id, request.call)
    if not exam.hidden or backend_id != exam.backend_id:
        message = "A recorded call goes only into a hidden eval of its own backend."
        raise PplError("conflict", message, suggestion=f"ppl eval list --backend {backend_id}")
    _, expects, _ = _types(ctx, lookup.find(ctx, Backend, backend_id), exam.scorer)
    body = b'"%b"' % base64.b64encode(call.body) if call.is_raw else _compact(call.body)
    case = EvalCase(Raw(body), Raw(_expected(request.expect, expects)))
    # A second answer for the same input corrects the first.
    others = (
        each for each in stored_cases(ctx.workspace.blobs.path(exam.digest)) if each.input != case.input
    )
    exam.digest, exam.cases = _stored(ctx, itertools.chain(others, [case]))
    return _changed(ctx, exam)


@serves(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Named:
    exam = lookup.owned(ctx, Eval, request.eval)
    action = f"delete the eval {exam.name} for good"
    gains = (f"Deploys are no longer held to the eval {exam.name}.",)
    ctx.authorize(*[Effect(action, exam.team_id, _role(ctx, exam), gains=gains)] if exam.sealed else [])
    ctx.ask(action, f"It has {counted(exam.cases, 'case')}, and does not go to the trash.")
    _drop_runs(ctx, exam, "deleted")
    for run in ctx.db.scalars(select(EvalRun).filter_by(eval_id=exam.id)):
        run.report = msgspec.structs.replace(run.report, worst=run.report.worst and [], notes=[])
    uses.record(ctx.db, exam.id)
    names.remove(ctx.db, exam)
    return Named(id=exam.id, name=exam.name)


@serves(api.RUN)
def run(ctx: Context, request: api.Run) -> api.Scored:
    proposal = proposals.pending(ctx, request.proposal) if request.proposal else None
    exam = lookup.owned(ctx, Eval, request.eval)
    deploy = _deploy_meant(ctx, request, exam, proposal)
    launch = proposed.launch_of(ctx, deploy)
    effects, effect = [], partial(Effect, team_id=exam.team_id, proposable=False)
    if request.unisolated:
        effects.append(effect(f"run the eval {exam.name} with secrets and the network", detail=_UNISOLATED))
    # An agent could run it until chance let it pass. A maintainer logs in again to see private cases.
    is_maintainer = not ctx.caller.is_agent and ctx.caller.has_role(exam.team_id, "maintainer")
    if proposal or (is_maintainer and eval_runs.is_private(ctx, exam, launch)):
        effects.append(effect(f"run the eval {exam.name} and read its cases", confirm=False))
    ctx.authorize(*effects)
    if proposal:
        row = proposed.start(ctx, proposal, deploy, exam, unisolated=request.unisolated)
    else:
        row = eval_runs.new_run(ctx, exam, launch)
        ctx.db.add(
            eval_runs.give_order(ctx, row, exam, launch, compares=False, unisolated=request.unisolated)
        )
    result = view(api.Scored, exam, score=None, passed=None, headline="", reason="")

    def wait() -> None:
        (eval_runs.wait if proposal else eval_runs.wait_or_cancel)(ctx, [row.id])
        with ctx.reading():
            report = eval_runs.report_of(ctx, ctx.db.get_one(EvalRun, row.seq))
        if report.candidate is None:
            raise _no_score(report)
        result.score, result.passed, result.headline = report.candidate, report.passed, report.headline
        result.reason, result.worst = report.reason, UNSET if report.worst is None else report.worst

    ctx.then(wait)
    return result


@serves(api.CASES)
def cases(ctx: Context, request: proposal_api.Get) -> list[EvalReport]:
    return proposed.reports(ctx, proposals.find(ctx, request.proposal))


def _deploy_meant(ctx: Context, request: api.Run, exam: Eval, proposal: Proposal | None) -> Deploy:
    if proposal is None:
        backend = lookup.find(ctx, Backend, exam.backend_id)
        runtime = lookup.find(ctx, Runtime, request.runtime or LOCAL_RUNTIME)
        return Deploy(backend=backend.id, runtime=runtime.id, revision=request.revision)
    if request.runtime or request.revision is not None:
        raise PplError("usage", "A proposal names its own revision and runtime.")
    if (deploy := proposed.deploy_in(proposal)) is None or deploy.backend != exam.backend_id:
        raise PplError("usage", f"The proposal does not deploy the backend that {exam.name} scores.")
    return deploy


def _no_score(report: EvalReport) -> PplError:
    """The audit keeps an error's message, so what the code said goes in the detail."""
    faults = report.notes or [case.candidate.fault for case in (report.worst or [])[:1]]
    detail = lines_of(report.reason, *faults)
    return PplError("test_failed", report.headline, detail=detail, suggestion="ppl docs get concepts/evals")


def _effects_of_updating(ctx: Context, exam: Eval, request: api.Update) -> list[Effect]:
    if not exam.sealed:
        return []
    gains = [f"Agents may read the cases of {exam.name}."] * (exam.hidden and request.hidden is False)
    if request.min is not None and request.min < (1 if exam.min is None else exam.min):
        gains.append(f"{exam.name} passes with a score of {request.min:g}.")
    effect = Effect(
        f"change the sealed eval {exam.name}",
        exam.team_id,
        "maintainer" if request.hidden else _role(ctx, exam),
        detail="\n".join(gains),
        gains=tuple(gains),
        # An agent that wrote the cases or the scorer would be setting its own exam.
        proposable=not (request.upload or request.package),
    )
    return [effect]


def _role(ctx: Context, exam: Eval) -> Role:
    return "developer" if exam.created_by == ctx.caller.user and not exam.hidden else "maintainer"


def _changed(ctx: Context, exam: Eval) -> api.Eval:
    _drop_runs(ctx, exam, "changed")
    uses.record(ctx.db, exam.id, exam.scorer.secret_ids.values() if exam.scorer else ())
    proposed.start_again(ctx, exam)
    return _whole(exam)


def _drop_runs(ctx: Context, exam: Eval, fate: str) -> None:
    """Only a decided proposal keeps its score, as a record of what was shown."""
    uses.moved(ctx.db, exam.id, f"The eval {exam.name} was {fate}.")
    decided = select(Proposal.id).where(Proposal.status != "pending")
    is_open = EvalRun.proposal_id.is_(None) | EvalRun.proposal_id.not_in(decided)
    for run in ctx.db.scalars(select(EvalRun).filter_by(eval_id=exam.id).where(is_open)).all():
        proposed.drop(run)


def _scorer(ctx: Context, request: api.Create | api.Update, team_id: str) -> Scorer | None:
    if not request.package:
        if request.param or request.secret:
            raise PplError("usage", "--param and --secret go with --scorer.", fields={"scorer": "missing"})
        return None
    with ctx.reading():
        secrets = trials.named_secrets(ctx, request.secret, team_id)
    ctx.authorize(*secret.effects_of_starting_with(secrets.values(), "the scorer", proposable=False))
    package = Package(ctx, _Sent(request.package, request.entry), team_id)
    build = package.build()
    scorer = Scorer(
        manifest=build.manifest,
        digest=package.upload.digest,
        lock=build.lock,
        parameters=settings.parameters(build.manifest, request.param),
        secret_ids={key: each.id for key, each in secrets.items()},
    )
    # Both refuse now what could never be run.
    eval_runs.arguments_of(scorer)
    with ctx.reading():
        eval_runs.scorer_plan(ctx, scorer, team_id)
    ctx.keep(package.upload)
    return scorer


class _Sent(msgspec.Struct):
    package: str
    entry: str
    upgrade: bool = False


def _uploaded(
    ctx: Context, request: api.Create | api.Update, backend: Backend, scorer: Scorer | None
) -> Iterable[EvalCase]:
    file = DataFile(ctx.upload(request.upload).path, request.filename, request.encoding)
    if not file.is_table:
        return cases_in_lines(file)
    with ctx.reading():
        return cases_in_table(file, *_types(ctx, lookup.find(ctx, Backend, backend.id), scorer), ctx.warn)


def _stored(ctx: Context, cases: Iterable[EvalCase]) -> tuple[str, int]:
    """Their digest and their count."""
    blobs, user_id = ctx.workspace.blobs, ctx.caller.user_id
    upload = blobs.receive(user_id, (case.line for case in cases), limits.PACKAGE)
    with upload.path.open("rb") as lines:
        if not (count := sum(1 for _ in lines)):
            raise PplError("invalid", "The file has no cases.", suggestion="ppl docs get concepts/evals")
    ctx.keep(upload)
    ctx.then(partial(blobs.discard, user_id, upload.id))
    return upload.digest, count


def _types(ctx: Context, backend: Backend, scorer: Scorer | None) -> tuple[Type, Type, bool]:
    """Those of a case's input and of what it expects, and whether a function checks the input itself."""
    launch = Launch(ctx, backend, lookup.find(ctx, Runtime, LOCAL_RUNTIME), backend.revision, backend.graph)
    typed = launch.typed()
    if not typed.outputs:
        message = f"{backend.name} has no output yet, so the type of an answer is not known."
        raise PplError("invalid", message, suggestion=f"ppl backend get {backend.id}")
    takes, expects = triggers.input_type(typed) or record({}), triggers.answer_type(typed)
    if scorer and isinstance(arguments := parse_type(scorer.manifest.input_types[0]), Record):
        declared = dict(arguments.fields)
        expects = declared.get("expect") or declared.get("expected") or Var("expect")
    elif scorer:
        expects = Var("expect")
    return takes, expects, any(each.manifest.validates for each in launch.contents.values())


def _expected(text: str, type_: Type) -> bytes:
    """A browser's form ends each line with a carriage return, which is no part of the answer."""
    return msgspec.json.encode(parse_literal(text.replace("\r\n", "\n"), type_))


def _compact(body: bytes) -> bytes:
    """On one line, with each number as it was spelt. A graph that takes nothing may be sent nothing."""
    return msgspec.json.format(body.removeprefix(BOM_UTF8) or b"null", indent=-1)


def _row(exam: Eval) -> api.EvalRow:
    return view(api.EvalRow, exam, status="active")


def _whole(exam: Eval) -> api.Eval:
    scorer = exam.scorer and (exam.scorer.manifest.entry or exam.scorer.manifest.name)
    return extended(_row(exam), api.Eval, scorer=scorer, created_by=exam.created_by)
