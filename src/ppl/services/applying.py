"""`backend apply`: publishes, edits and deploys, as steps of one transaction."""

import contextlib
from collections.abc import Callable

from msgspec.structs import replace
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import backend as api
from ppl.api import component, deployment
from ppl.errors import PplError
from ppl.formats.backend_file import parse_backend_file
from ppl.formats.model import BackendFile, FileVertex
from ppl.formats.signature import signature
from ppl.graph.diff import diff
from ppl.graph.edits import Replace
from ppl.graph.model import Vertex
from ppl.graph.problem import Problem, refusal
from ppl.services import backend as backends
from ppl.services import edits, endpoints, graphs, lookup, naming, uses, versions
from ppl.services.backend_files import Pinned, Resolution, noting, pinned_to
from ppl.services.context import Context, serves_slowly
from ppl.services.labels import with_names
from ppl.services.packages import Package
from ppl.services.planning import Launch
from ppl.services.secret import effects_of_starting_with
from ppl.store.assets import Component, Content, Secret, Version
from ppl.store.graphs import Backend, Runtime

_CHANGES_SHOWN = 20


@serves_slowly(api.APPLY)
def apply(ctx: Context, request: api.Apply) -> Callable[[], api.Applied]:
    file = parse_backend_file(request.content)
    with ctx.reading():
        team_id = lookup.working_team(ctx)
        existing = lookup.named_in_team(ctx, Backend, file.name, team_id)
        ctx.target = file.name
        runtime = endpoints.chosen_runtime(ctx, existing, request.runtime) if request.deploy else None
        folders = _Folders(ctx, request, file, team_id)
        draft = Resolution(ctx, file, team_id, folders.drafts)
        # Refuse now what the deploy step would refuse only after every build.
        ctx.authorize(*_effects_of_deploying(ctx, file.name, team_id, draft, runtime) if runtime else [])
    folders.build()
    if problems := folders.problems + draft.problems:
        raise _refusal(problems)

    def change() -> api.Applied:
        pinned, published = folders.publish()
        resolution = Resolution(ctx, file, team_id, pinned)
        if resolution.problems:
            raise _refusal(resolution.problems)
        backend, is_new = _backend(ctx, file, team_id)
        edits.require_revision(backend, request.if_revision)
        changes = with_names(ctx, [str(each)[:200] for each in diff(backend.graph, resolution.graph)])
        if changes:
            summary = f"apply a file ({len(changes)} change{'s' * (len(changes) > 1)})"
            edits.append(
                ctx,
                backend,
                Replace(graph=resolution.graph),
                resolution.graph,
                summary,
                resolution.signatures,
            )
        hidden = len(changes) - _CHANGES_SHOWN
        applied = api.Applied(
            id=backend.id,
            name=backend.name,
            revision=backend.revision,
            changed=is_new or bool(changes),
            changes=changes[:_CHANGES_SHOWN] + [f"and {hidden} more"] * (hidden > 0),
            published=published,
        )
        if runtime:
            _deploy(
                ctx,
                backend,
                deployment.Deploy(backend=backend.id, runtime=runtime.id, timeout=request.timeout),
                applied,
            )
        return applied

    return change


class _Folders:
    """The folders that a file names."""

    def __init__(self, ctx: Context, request: api.Apply, file: BackendFile, team_id: str) -> None:
        self._ctx, self._team_id = ctx, team_id
        self._packages: dict[str, tuple[Package, FileVertex]] = {}
        self._unchanged: dict[str, str] = {}
        self._publishing: dict[str, tuple[str, Callable[[], component.Published]]] = {}
        # Manifests stand in for versions that do not exist yet, so that one answer can hold every problem.
        self.drafts: dict[str, Pinned] = {}
        self.problems: list[Problem] = []
        named = {written.component: written for written in file.vertices.values() if written.is_folder}
        for folder, written in named.items():
            with noting(self.problems, folder):
                package = Package(ctx, request.packages.get(folder, ""), team_id)
                self.drafts[folder] = Vertex(version_id=folder), signature(package.manifest(), stateful=False)
                self._packages[folder] = package, written

    def build(self) -> None:
        """Build and test those that changed."""
        for folder, (package, written) in self._packages.items():
            with noting(self.problems, folder):
                self._prepare(folder, package, written)

    def publish(self) -> tuple[dict[str, Pinned], dict[str, str]]:
        """What each folder pins, and the new versions' ids by component name."""
        version_ids, published = dict(self._unchanged), {}
        by_digest: dict[str, component.Published] = {}
        for folder, (digest, store) in self._publishing.items():
            version = by_digest[digest] = by_digest.get(digest) or store()
            version_ids[folder] = published[version.name] = version.id
        pinned = {
            folder: pinned_to(versions.require_by_id(self._ctx, key)) for folder, key in version_ids.items()
        }
        return pinned, published

    def _prepare(self, folder: str, package: Package, written: FileVertex) -> None:
        ctx, digest = self._ctx, package.upload.digest
        same = (
            select(Version.id)
            .join(Version.content)
            .join(Version.component)
            .where(
                Content.digest == digest,
                Component.name == package.manifest().name,
                Component.team_id == self._team_id,
                Component.trashed_at.is_(None),
            )
        )
        with ctx.reading():
            # A release first, then the oldest, so that a later publish of the same content moves nothing.
            known = ctx.db.scalar(same.order_by(Version.status.desc(), Version.number).limit(1))
            secrets = [] if known else self._secrets_for_tests(package, written)
        if known:
            self._unchanged[folder] = known
            return
        ctx.work.progress("step", f"Publishing {folder}")
        request = component.Publish(package=package.upload.id, team=self._team_id, secret=secrets)
        self._publishing[folder] = (digest, ctx.step(component.PUBLISH, request))

    def _secrets_for_tests(self, package: Package, written: FileVertex) -> list[str]:
        """Those that the file binds and that are open to agents."""
        bindings = []
        for key, parameter in package.manifest().parameters.items():
            if parameter.secret and key in written.parameters:
                with contextlib.suppress(PplError):
                    secret = lookup.usable(self._ctx, Secret, str(written.parameters[key]), self._team_id)
                    bindings += [f"{key}={secret.id}"] * secret.agents
        return bindings


def _effects_of_deploying(
    ctx: Context, name: str, team_id: str, draft: Resolution, runtime: Runtime
) -> list[Effect]:
    bound = {
        secret_id
        for vertex in draft.graph.vertices.values()
        for _, secret_id in graphs.secrets_on(runtime.id, vertex, draft.signatures)
    }
    secrets = ctx.db.scalars(select(Secret).where(Secret.id.in_(bound)))
    return [
        *endpoints.effects_of_changing(Backend(team_id=team_id), runtime, f"deploy {name}"),
        *effects_of_starting_with(secrets, f"{name} on {runtime.name}", proposable=True),
    ]


def _backend(ctx: Context, file: BackendFile, team_id: str) -> tuple[Backend, bool]:
    backend = lookup.named_in_team(ctx, Backend, file.name, team_id)
    if backend is None:
        ctx.authorize()
        return backends.add(ctx, team_id, file.name, file.display_name, file.description), True
    lookup.about(ctx, backend)
    ctx.authorize(*uses.effects_of_renaming(ctx.db, backend, None, file.display_name or None))
    naming.update(ctx.db, backend, None, file.display_name or None, file.description or None)
    return backend, False


def _deploy(ctx: Context, backend: Backend, request: deployment.Deploy, applied: api.Applied) -> None:
    runtime = endpoints.chosen_runtime(ctx, backend, request.runtime)
    current = endpoints.newest(ctx, backend, runtime, "running")
    pins = Launch(ctx, backend, runtime, backend.revision, backend.graph).pins
    if current and current.pins == pins and not diff(current.graph, backend.graph):
        applied.deployment_id, applied.status = current.id, current.status
        applied.url = endpoints.url_if_reachable(ctx, current.endpoint)
        return
    deployed = ctx.step(deployment.DEPLOY, request)()

    def report() -> None:
        applied.deployment_id, applied.status, applied.url = deployed.id, deployed.status, deployed.url

    report()
    ctx.then(report)


def _refusal(problems: list[Problem]) -> PplError:
    # A graph's own suggestions are edit verbs, which the next apply would undo.
    page = "ppl docs get reference/backend-file"
    return refusal(
        [
            replace(each, suggestion=page) if each.suggestion.startswith("ppl backend ") else each
            for each in problems
        ]
    )
