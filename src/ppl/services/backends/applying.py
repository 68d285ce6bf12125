"""`backend apply`: publishes, edits and deploys, as steps of one transaction."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ppl.api import backend as api
from ppl.api import deployment
from ppl.errors import PplError
from ppl.formats.backend_file import parse_backend_file
from ppl.formats.model import BackendFile
from ppl.graph.diff import diff
from ppl.graph.edits import Replace
from ppl.graph.problem import Problem, refusal
from ppl.services import graphs
from ppl.services.backends import backend as backends
from ppl.services.backends import edits
from ppl.services.backends.backend_files import Resolution
from ppl.services.backends.sent_content import Folders, stored_file
from ppl.services.common import lookup, naming, uses
from ppl.services.common.labels import with_names
from ppl.services.common.proposable import Step, begins_at_once, not_sealed
from ppl.services.common.views import first_few
from ppl.services.context import Context, serves_slowly
from ppl.services.deployments import endpoints
from ppl.services.deployments.planning import Launch
from ppl.store.backends import Backend
from ppl.store.deployments import Runtime
from ppl.suggestions import AS_PROPOSAL, GraphCommand, WithFlag

_CHANGES_SHOWN = 20


@serves_slowly(api.APPLY)
def apply(ctx: Context, request: api.Apply) -> Callable[[], api.Applied]:
    file = parse_backend_file(request.content)
    with ctx.reading():
        team_id = lookup.working_team(ctx)
        existing = lookup.named_in_team(ctx, Backend, file.name, team_id)
        ctx.target = file.name
        runtime = (
            endpoints.chosen_runtime(ctx, existing, request.runtime, may_guess=True)
            if request.deploy
            else None
        )
        folders = Folders(ctx, request, file, team_id, existing)
        draft = Resolution(ctx, file, team_id, folders.drafts)
        if runtime:
            # Refuse now what the deploy step would refuse only after every build.
            bound = graphs.secrets_in(ctx, draft.graph, draft.signatures, runtime.id, team_id).values()
            ctx.check(
                *endpoints.effects_of_starting(Backend(team_id=team_id), runtime, "deploy", file.name, bound)
            )
        ctx.check()
    if request.runtime and not request.deploy:
        ctx.warn("--runtime does nothing without --deploy.")
    folders.build()
    if request.entries:
        # Functions were left out above, because their types are known only now.
        with ctx.reading():
            draft = Resolution(ctx, file, team_id, folders.drafts)
    if problems := folders.problems + draft.problems:
        raise _refusal(problems)

    def change() -> api.Applied:
        pinned, published = folders.publish()
        graph, signatures = draft.completed(pinned, partial(stored_file, ctx, request, team_id))
        if draft.problems:
            raise _refusal(draft.problems)
        backend, is_new = _backend(ctx, file, team_id)
        edits.require_revision(backend, request.if_revision)
        changes = with_names(ctx, [each.brief for each in diff(backend.graph, graph)])
        if changes:
            summary = f"apply a file ({len(changes)} change{'s' * (len(changes) > 1)}): {changes[0]}"
            summary += ", ..." * (len(changes) > 1)
            edits.append(ctx, backend, Replace(graph=graph), graph, summary, signatures)
        applied = api.Applied(
            id=backend.id,
            name=backend.name,
            revision=backend.revision,
            changed=is_new or bool(changes),
            changes=first_few(changes, _CHANGES_SHOWN),
            published=published,
            tests_passed=sum(len(version.content.tests) for version in pinned.values()),
        )
        if runtime and runtime.protected and published:
            raise _unreleased(list(published), runtime)
        if runtime:
            _deploy(ctx, backend, runtime, request.timeout, applied)
        return applied

    return change


@begins_at_once(api.APPLY)
def _apply_and_propose_deploy(ctx: Context, request: api.Apply) -> Callable[[], Step]:
    """The agent may publish and edit by itself. Only the deploy waits for a person."""
    if not request.deploy:
        raise not_sealed(api.APPLY)
    edit = ctx.step(api.APPLY, replace(request, deploy=False, runtime=""))
    deploy = partial(deployment.Deploy, runtime=request.runtime, timeout=request.timeout)
    return lambda: Step(deployment.DEPLOY, deploy(backend=edit().id))


def _backend(ctx: Context, file: BackendFile, team_id: str) -> tuple[Backend, bool]:
    backend = lookup.named_in_team(ctx, Backend, file.name, team_id)
    if backend is None:
        ctx.authorize()
        return backends.add(ctx, team_id, file.name, file.display_name, file.description), True
    lookup.about(ctx, backend)
    ctx.authorize(*uses.effects_of_renaming(ctx.db, backend, None, file.display_name or None))
    naming.update(ctx.db, backend, None, file.display_name or None, file.description or None)
    return backend, False


def _deploy(ctx: Context, backend: Backend, runtime: Runtime, timeout: float, applied: api.Applied) -> None:
    current = endpoints.newest(ctx, backend, runtime, "running")
    launch = Launch(ctx, backend, runtime, backend.revision, backend.graph)
    if current and current.content_ids == launch.content_ids and not diff(current.graph, backend.graph):
        applied.deployment_id, applied.status = current.id, current.status
        applied.url = endpoints.url_if_reachable(ctx, current.endpoint)
        return
    # The deploy would blame the revision that this refusal is about to roll back.
    launch.check()
    request = deployment.Deploy(backend=backend.id, runtime=runtime.id, timeout=timeout)
    deployed = ctx.step(deployment.DEPLOY, request)()

    def report() -> None:
        applied.deployment_id, applied.status, applied.url = deployed.id, deployed.status, deployed.url

    report()
    ctx.then(report)


def _unreleased(names: list[str], runtime: Runtime) -> PplError:
    """The deploy step would suggest promoting versions that this refusal is about to roll back."""
    return PplError(
        "invalid",
        f"{runtime.name} runs only releases, and this would be a new prerelease of {', '.join(names)}.",
        detail="Nothing was stored. Publish and promote first, or approve a proposal, which does it all.",
        suggestion=AS_PROPOSAL,
    )


def _refusal(problems: list[Problem]) -> PplError:
    # Those suggestions are edits, which the next apply would undo, or flags that apply does not have.
    page = "ppl docs get reference/backend-file"
    return refusal(
        [
            replace(each, suggestion=page) if isinstance(each.suggestion, GraphCommand | WithFlag) else each
            for each in problems
        ]
    )
