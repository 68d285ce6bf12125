"""Running a folder's code with no version and no backend: `component run`, and its tests."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ppl.access.seals import Effect
from ppl.api import component as api
from ppl.api.backend import SETUP_SECONDS
from ppl.api.calls import CallResult, null
from ppl.build.build import Build
from ppl.errors import Code, PplError
from ppl.formats.cases import fault_in
from ppl.formats.model import Case, Manifest
from ppl.runtime.logs import delete_log, read_log
from ppl.runtime.plan import DeploymentPlan, Mount, OutputPlan, VertexPlan
from ppl.services import graphs, secret
from ppl.services.common import lookup, runtimes
from ppl.services.components import settings, worker_plans
from ppl.services.components.packages import Package, expected_volumes
from ppl.services.context import Context, serves_slowly
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.store.assets import File, Secret
from ppl.store.base import new_id
from ppl.store.deployments import Runtime
from ppl.suggestions import SeeDeployment, WithFlag

_OTHER_WAYS = (
    "A case in tests.yml can also set a parameter, a secret one too, to a value of its own."
    " `ppl deploy` and `backend apply` give tests only the secrets that are marked --agents."
)
_PRINTED_LINES = 20


class TrialCode(NamedTuple):
    """Code that has been built, and the team for which it is tried."""

    manifest: Manifest
    digest: str
    lock: str
    team_id: str


@serves_slowly(api.TEST)
def test(ctx: Context, request: api.Test) -> Callable[[], api.TestReport]:
    package, secrets = _authorized(ctx, request)
    build = package.build()
    if not build.cases:
        checked = "build and start-up were" if _try_start_up(ctx, package, build, secrets) else "build was"
        ctx.warn(f"tests.yml has no cases for {build.manifest.name}, so only its {checked} checked.")
    passed = run_cases(ctx, package, build, secrets)
    return lambda: api.TestReport(passed=len(passed), cases=passed)


@serves_slowly(api.RUN)
def run(ctx: Context, request: api.Run) -> Callable[[], CallResult]:
    package, secrets = _authorized(ctx, request)
    build = package.build()
    manifest = build.manifest
    parameters = settings.parameters(manifest, request.param)
    with ctx.reading():
        files = {
            slot: graphs.file_for(ctx, name, manifest.files[slot].file_types, package.team_id)
            for slot, name in settings.pairs("bind", request.bind, manifest.files).items()
        }
    plan = plan_of(ctx, _code_of(package, build), parameters, secrets, files, {})
    if ctx.work.dry_run:
        return lambda: CallResult(output=null(), output_type=", ".join(manifest.output_types))
    body = ctx.upload(request.upload).path.read_bytes() if request.upload else bytes(request.data)
    with running(ctx, plan):
        output, filename = _call(ctx, plan, manifest, body, bool(request.upload), request.filename)
    types = manifest.output_types
    output_type = types[0] if len(types) == 1 else f"({', '.join(types)})"
    return lambda: CallResult(
        output=output,
        output_type=f"[{output_type}]" if manifest.streaming else output_type,
        filename=filename or msgspec.UNSET,
    )


def named_secrets(ctx: Context, bindings: list[str], team_id: str) -> dict[str, Secret]:
    return {
        key: lookup.usable(ctx, Secret, name, team_id)
        for key, name in settings.pairs("secret", bindings).items()
    }


def effects_of(secrets: Mapping[str, Secret]) -> list[Effect]:
    return secret.effects_of_starting_with(secrets.values(), "this folder's code", proposable=False)


def run_cases(ctx: Context, package: Package, build: Build, secrets: Mapping[str, Secret]) -> list[str]:
    """The names of the cases, if none fails."""
    code = _code_of(package, build)
    faults = [
        each for cases in sharing_a_worker(build.cases) for each in faults_of(ctx, code, cases, secrets)
    ]
    return require_no_faults(ctx, build.cases, faults)


def require_no_faults(ctx: Context, cases: list[Case], faults: list[tuple[Case, str]]) -> list[str]:
    failures = {case.name: fault for case, fault in faults}
    if unchecked := [case.name for case in cases if not case.is_checked]:
        ctx.warn(
            f"These cases expect nothing, so they only show that the call succeeds: {', '.join(unchecked)}."
        )
    if failures:
        raise PplError(
            "test_failed",
            f"{len(faults)} of {len(cases)} case(s) in tests.yml failed.",
            detail="\n".join(f"{name}: {fault}" for name, fault in failures.items())[-8000:],
            suggestion="ppl docs get reference/tests-yml",
            fields={name: fault.partition("\n")[0] for name, fault in failures.items()},
        )
    return [case.name for case in cases]


def sharing_a_worker(cases: list[Case]) -> list[list[Case]]:
    """Groups the neighbours that have the same settings."""
    return [list(group) for _, group in itertools.groupby(cases, lambda case: (case.parameters, case.files))]


def faults_of(
    ctx: Context, code: TrialCode, cases: list[Case], secrets: Mapping[str, Secret]
) -> list[tuple[Case, str]]:
    """Runs cases that have the same settings. A set-up that fails is raised as `test_failed`."""
    plan = plan_of(ctx, code, cases[0].parameters, secrets, {}, cases[0].files)
    faults = []
    with running(ctx, plan, failing_as="test_failed"):
        for case in cases:
            ctx.work.peer.progress("step", f"Testing {case.name}")
            if fault := _fault(ctx, plan, code.manifest, case):
                faults.append((case, fault))
    return faults


def _try_start_up(ctx: Context, package: Package, build: Build, secrets: Mapping[str, Secret]) -> bool:
    """Starts a folder's code, which its build does not run, unless it needs values from a case."""
    manifest = build.manifest
    needs_values = any(each.required and key not in secrets for key, each in manifest.parameters.items())
    if manifest.entry or needs_values or not all(slot.is_optional for slot in manifest.files.values()):
        return False
    with running(ctx, plan_of(ctx, _code_of(package, build), {}, secrets, {}, {}), failing_as="test_failed"):
        return True


def _code_of(package: Package, build: Build) -> TrialCode:
    return TrialCode(build.manifest, package.upload.digest, build.lock, package.team_id)


def _authorized(ctx: Context, request: api.Test | api.Run) -> tuple[Package, dict[str, Secret]]:
    with ctx.reading():
        team_id = lookup.working_team(ctx)
        secrets = named_secrets(ctx, request.secret, team_id)
        ctx.authorize(*effects_of(secrets))
    return Package(ctx, request, team_id), secrets


def _fault(ctx: Context, plan: DeploymentPlan, manifest: Manifest, case: Case) -> str | None:
    body = msgspec.json.encode(case.inputs[0] if len(case.inputs) == 1 else case.inputs)
    try:
        return fault_in(case, bytes(_call(ctx, plan, manifest, body)[0]), "")
    except PplError as error:
        if error.code == "unavailable" or ctx.work.peer.hung_up.done():
            raise
        return fault_in(case, b"", f"{error.message}\n{error.detail}")


def _call(
    ctx: Context, plan: DeploymentPlan, manifest: Manifest, body: bytes, raw: bool = False, filename: str = ""
) -> tuple[msgspec.Raw, str]:
    """The output, and its name if it is a file.

    Several inputs or outputs are arrays here, where a graph's edge has objects.
    """
    if len(plan.inputs) > 1:
        # The hook keeps each number as it was spelt, which a Decimal needs.
        values = None if raw else msgspec.json.Decoder(float_hook=msgspec.Raw).decode(body)
        if not isinstance(values, list) or len(values) != len(plan.inputs):
            expected = f"an array of {len(plan.inputs)} values, one for each input"
            raise PplError("type_mismatch", f"The data must be {expected}.", fields={"data": expected})
        body = msgspec.json.encode({str(port): value for port, value in enumerate(values)})
    answer = ctx.workspace.gateway.call(plan.id, body, raw, filename=filename)
    if len(plan.outputs) == 1:
        return answer.output, answer.filename
    replies = msgspec.json.decode(answer.output)
    arrays = [
        [reply[str(port)] for port in range(len(plan.outputs))]
        for reply in (replies if manifest.streaming else [replies])
    ]
    return msgspec.Raw(msgspec.json.encode(arrays if manifest.streaming else arrays[0])), ""


def plan_of(
    ctx: Context,
    code: TrialCode,
    parameters: Mapping[str, Any],
    secrets: Mapping[str, Secret],
    files: Mapping[str, File],
    paths: Mapping[str, str],
) -> DeploymentPlan:
    """`paths` fill file slots from the component's own folder."""
    manifest, digest, lock, team_id = code
    hidden = secret.masked(ctx, secrets.values())
    defaults = {key: each.default for key, each in manifest.parameters.items() if not each.required}
    config = defaults | dict(parameters) | secret.config_of(ctx, secrets)
    settings.require_secret_parameters(manifest, secrets)
    settings.require_all(manifest, config, {*files, *paths}, _OTHER_WAYS)
    with ctx.reading():
        local = lookup.find(ctx, Runtime, LOCAL_RUNTIME)
    # Shared with prereleases there, so a model fetched for the tests is not fetched again to deploy.
    cache = worker_plans.draft_cache(local.id, team_id, manifest.name, secrets.values(), ctx.lease_id)
    worker = worker_plans.worker_plan(manifest, digest, lock, cache, files, secret.held(ctx, secrets))
    expected = expected_volumes(ctx, team_id, manifest.name)
    worker = replace(worker, volumes=[Mount(name=name, path=path) for name, path in expected.items()])
    types = {key: each.type for key, each in manifest.parameters.items()}
    for slot, path in paths.items():
        key = manifest.files[slot].config_key
        del worker.files[key]
        config[key], types[key] = str(ctx.workspace.node.source(digest) / path), "String"
    inputs = ports("input", manifest.input_types)
    vertex = VertexPlan(
        name=manifest.name,
        worker=worker,
        sources=list(inputs),
        input_types=manifest.input_types,
        output_types=manifest.output_types,
        config=config,
        config_types=types,
    )
    outputs = {
        name: OutputPlan(source=f"{vertex.name}.{port}", type=type_)
        for port, (name, type_) in enumerate(ports("output", manifest.output_types).items())
    }
    return DeploymentPlan(id=new_id("try"), vertices=[vertex], inputs=inputs, outputs=outputs, masked=hidden)


def ports(side: str, types: list[str]) -> dict[str, str]:
    """The type of each port at one edge of a graph that has a single vertex."""
    return (
        {side: types[0]} if len(types) == 1 else {f"{side}.{port}": type_ for port, type_ in enumerate(types)}
    )


@contextlib.contextmanager
def running(ctx: Context, plan: DeploymentPlan, *, failing_as: Code = "deploy_failed") -> Iterator[None]:
    """Keeps the plan's worker up for the block. `failing_as` is the error's code if its set-up fails."""
    if plan.has_secrets and any(not effect.proposable for effect in ctx.effects):
        # The code is about to read a sealed secret, which no rollback takes back.
        ctx.work.require_confirmation()
    home = ctx.workspace.home
    require_client(ctx)
    with counted(ctx, plan.id):
        try:
            with ctx.workspace.rollouts.trial(plan, SETUP_SECONDS, ctx.work.peer.progress):
                require_client(ctx)
                yield
        except PplError as error:
            require_client(ctx)
            if isinstance(error.suggestion, SeeDeployment):  # A trial has no deployment to look up.
                error.suggestion = WithFlag("--verbosity", "all")
            if error.code == "deploy_failed":
                error.code, error.suggestion = failing_as, "ppl docs get troubleshooting/builds"
            raise
        finally:
            for line in read_log(home, plan.id, tail=_PRINTED_LINES):
                ctx.work.peer.progress("log", line.text)
            delete_log(home, plan.id)


@contextlib.contextmanager
def counted(ctx: Context, trial_id: str, workers: int = 1) -> Iterator[None]:
    workspace = ctx.workspace

    def stop(_: object) -> None:
        if trial_id in workspace.trials:
            workspace.gateway.stop(trial_id, 0)

    try:
        # Under the write lock, so that no deploy or other trial takes the same room.
        with ctx.work.writing():
            runtimes.require_room(ctx, lookup.find(ctx, Runtime, LOCAL_RUNTIME), "A trial", workers)
            workspace.trials.add(trial_id)
        ctx.work.peer.hung_up.add_done_callback(stop)
        yield
    finally:
        workspace.trials.discard(trial_id)


def require_client(ctx: Context) -> None:
    if ctx.work.peer.hung_up.done():
        raise PplError("unavailable", "The trial was ended, because its client had gone.")
