"""`backend apply`: publishes, edits and deploys, as steps of one transaction."""

import contextlib
import posixpath
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from sqlalchemy import select

from ppl.api import backend as api
from ppl.api import component, deployment
from ppl.api import file as files
from ppl.errors import PplError
from ppl.formats.backend_file import parse_backend_file
from ppl.formats.cron import next_due
from ppl.formats.model import BackendFile, FileVertex, file_type_for
from ppl.formats.signature import signature
from ppl.graph.diff import diff
from ppl.graph.edits import Replace
from ppl.graph.model import Graph, Vertex, schedule_on
from ppl.graph.problem import Problem, refusal
from ppl.services import graphs
from ppl.services.backends import backend as backends
from ppl.services.backends import edits
from ppl.services.backends.backend_files import Pinned, Resolution, noting
from ppl.services.common import lookup
from ppl.services.common.proposable import Step, begins_at_once, not_sealed
from ppl.services.components import origins, versions
from ppl.services.components.packages import Package
from ppl.services.context import Context, serves_slowly
from ppl.services.deployments import endpoints, graph_tests
from ppl.services.deployments.launch import Launch
from ppl.services.graphs import with_names
from ppl.services.records import names, uses
from ppl.services.records.views import counted, first_few, moment, view
from ppl.store.assets import File, Secret, Version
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
        raise refusal_of(problems)

    def change() -> api.Applied:
        pinned, published = folders.publish()
        graph, signatures = draft.completed(pinned, partial(stored_file, ctx, request, team_id))
        if draft.problems:
            raise refusal_of(draft.problems)
        backend, is_new = _backend(ctx, file, team_id)
        edits.require_revision(backend, request.if_revision)
        graph = replace(graph, tests=_tests(ctx, request, backend, graph))
        changes = with_names(ctx, [each.brief for each in diff(backend.graph, graph)])
        if changes:
            summary = f"apply a file ({counted(len(changes), 'change')}): {changes[0]}"
            summary += ", ..." * (len(changes) > 1)
            edits.append(ctx, backend, Replace(graph=graph), graph, summary, signatures)
        applied = view(
            api.Applied,
            backend,
            changed=is_new or bool(changes),
            changes=first_few(changes, _CHANGES_SHOWN),
            published=published,
            tests_passed=sum(len(version.content.tests) for version in pinned.values()),
        )
        if graph.continuous:
            applied.continuous = True
        if runtime and runtime.protected and published:
            raise _unreleased(list(published), runtime)
        if runtime:
            _deploy(ctx, backend, runtime, request, applied)
        return applied

    return change


@begins_at_once(api.APPLY)
def _apply_and_propose_deploy(ctx: Context, request: api.Apply) -> Callable[[], Step]:
    """The agent may publish and edit by itself. Only the deploy waits for a person."""
    if not request.deploy:
        raise not_sealed(api.APPLY)
    edit = ctx.step(api.APPLY, replace(request, deploy=False, runtime=""))
    deploy = partial(
        deployment.Deploy, runtime=request.runtime, timeout=request.timeout, override=request.override
    )
    return lambda: Step(deployment.DEPLOY, deploy(backend=edit().id))


def _backend(ctx: Context, file: BackendFile, team_id: str) -> tuple[Backend, bool]:
    backend = lookup.named_in_team(ctx, Backend, file.name, team_id)
    if backend is None:
        ctx.authorize()
        return backends.add(ctx, team_id, file.name, file.display_name, file.description), True
    lookup.about(ctx, backend)
    ctx.authorize(*uses.effects_of_renaming(ctx.db, backend, None, file.display_name or None))
    names.update(ctx.db, backend, None, file.display_name or None, file.description or None)
    return backend, False


def _tests(ctx: Context, request: api.Apply, backend: Backend, graph: Graph) -> str:
    """A file that comes with no cases, as an export does, leaves the backend's as they are."""
    if request.tests is None:
        return backend.graph.tests
    launch = Launch(ctx, backend, lookup.find(ctx, Runtime, names.LOCAL_RUNTIME), backend.revision, graph)
    return graph_tests.keep(ctx, graph_tests.parse(ctx, launch, request.tests))


def _deploy(
    ctx: Context, backend: Backend, runtime: Runtime, request: api.Apply, applied: api.Applied
) -> None:
    current = endpoints.newest(ctx, backend, runtime, "running")
    launch = Launch(ctx, backend, runtime, backend.revision, backend.graph)
    if (schedule := schedule_on(backend.graph, runtime.id)) and not (current and current.is_paused):
        applied.next_run_at = moment(next_due(schedule, time.time()))
    # A proposal can take a backend out of a lease. Its deployment still ends with the lease, so deploy anew.
    current = current if current and current.lease_id == ctx.lease_id else None
    if current and current.content_ids == launch.content_ids and not diff(current.graph, backend.graph):
        applied.deployment_id, applied.status = current.id, current.status
        applied.url = endpoints.url_if_reachable(ctx, current.endpoint)
        applied.site_url = endpoints.site_url_if_reachable(ctx, current)
        return
    # The deploy would blame the revision that this refusal is about to roll back.
    launch.check()
    deploy = deployment.Deploy(
        backend=backend.id, runtime=runtime.id, timeout=request.timeout, override=request.override
    )
    deployed = ctx.step(deployment.DEPLOY, deploy)()

    def report() -> None:
        applied.deployment_id, applied.status, applied.url = deployed.id, deployed.status, deployed.url
        applied.site_url = deployed.site_url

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


def refusal_of(problems: list[Problem]) -> PplError:
    # Drop suggestions of edits, which the next apply would undo, and of flags that apply does not have.
    page = "ppl docs get reference/backend-file"
    return refusal(
        [
            replace(each, suggestion=page) if isinstance(each.suggestion, GraphCommand | WithFlag) else each
            for each in problems
        ]
    )


class Folders:
    """The component folders and functions that a file names."""

    def __init__(
        self, ctx: Context, request: api.Apply, file: BackendFile, team_id: str, existing: Backend | None
    ) -> None:
        self._ctx, self._team_id = ctx, team_id
        self._in_graph = (
            {vertex.version_id for vertex in existing.graph.vertices.values()} if existing else set()
        )
        self._packages: dict[str, tuple[Package, FileVertex]] = {}
        self._sent: dict[str, component.Publish] = {}
        self._publishing: dict[str, Callable[[], component.Published]] = {}
        # Manifests stand in for versions that do not exist yet, so that one answer can hold every problem.
        self.drafts: dict[str, Pinned] = {}
        self.problems: list[Problem] = []
        named = {written.component: written for written in file.vertices.values() if written.is_folder}
        for folder, written in named.items():
            with noting(self.problems, folder):
                sent = self._sent[folder] = component.Publish(
                    package=request.packages.get(folder, ""),
                    entry=request.entries.get(folder, ""),
                    name=request.names.get(folder),
                    project=request.projects.get(folder, ""),
                    marks=request.marks.get(folder, []),
                    git=request.git.get(folder),
                    upgrade=request.upgrade,
                    replace=request.replace,
                    team=team_id,
                )
                package = Package(ctx, sent, team_id, sent.name)
                package.expect_volumes(written.volumes)
                if not sent.entry:
                    self._draft(folder, package)
                self._packages[folder] = package, written

    def build(self) -> None:
        """Build and test those that changed. Only now do functions get their drafts, since that runs them."""
        for folder, (package, written) in self._packages.items():
            with noting(self.problems, folder):
                with self._ctx.reading():
                    origins.require_own(self._ctx, package, self._sent[folder])
                self._draft(folder, package)
                self._prepare(folder, package, written)

    def publish(self) -> tuple[dict[str, Version], dict[str, str]]:
        """The version that the graph pins for each folder, and the new versions' ids by component name."""
        pinned, published = {}, {}
        for folder, (package, _) in self._packages.items():
            # Asked again, since another folder or another request may have stored the same content by now.
            version_id = self._version_with(folder)
            if version_id is None:
                if folder not in self._publishing:
                    raise PplError("conflict", f"The component in {folder} was deleted or changed meanwhile.")
                version = self._publishing[folder]()
                version_id = published[version.name] = version.id
            pinned[folder] = versions.require_by_id(self._ctx, version_id)
            origins.claim(self._ctx, pinned[folder].component, package, self._sent[folder])
        return pinned, published

    def _draft(self, folder: str, package: Package) -> None:
        self.drafts[folder] = Vertex(version_id=folder), signature(package.manifest())

    def _prepare(self, folder: str, package: Package, written: FileVertex) -> None:
        ctx = self._ctx
        if package.upgrade:
            package.build()
        with ctx.reading():
            if self._version_with(folder):
                return
            secrets = self._secrets_for_tests(package, written)
        ctx.work.peer.progress("step", f"Preparing {folder.removeprefix('./') or package.name}")
        self._publishing[folder] = ctx.step(component.PUBLISH, replace(self._sent[folder], secret=secrets))

    def _version_with(self, folder: str) -> str | None:
        """Of several with this source: a release, or else the one that the graph has, or the newest."""
        package, _ = self._packages[folder]
        # Taking a component over takes a new version, so that its bare name means this project's code.
        same = [] if origins.taken(self._ctx, package, self._sent[folder]) else package.same_versions()
        # Versions with one source differ in their locks, and only --upgrade moves a graph to another.
        in_graph = [version.content.lock for version in same if version.id in self._in_graph]
        if locks := [package.build().lock] if package.upgrade else in_graph:
            same = [version for version in same if version.content.lock in locks]
        same.sort(key=lambda version: (version.status != "released", version.id not in self._in_graph))
        return same[0].id if same else None

    def _secrets_for_tests(self, package: Package, written: FileVertex) -> list[str]:
        """KEY=SECRET_ID for each secret that the file binds and agents may use.

        A binding for all runtimes wins over a binding for a single runtime.
        """
        bindings: dict[str, str] = {}
        declared = package.manifest().parameters
        for values in (written.parameters, *(there.parameters for there in written.runtimes.values())):
            for key in (key for key in values if key in declared and declared[key].secret):
                with contextlib.suppress(PplError):
                    secret = lookup.usable(self._ctx, Secret, str(values[key]), self._team_id)
                    if secret.agents:
                        bindings.setdefault(key, f"{key}={secret.id}")
        return list(bindings.values())


def stored_file(ctx: Context, request: api.Apply, team_id: str, path: str, file_types: list[str]) -> str:
    """The id of the team's file with this content, which is made if there is none."""
    upload, filename = ctx.upload(request.files.get(path, "")), posixpath.basename(path)
    same = select(File.id).filter_by(
        digest=upload.digest, filename=filename, team_id=team_id, trashed_at=None
    )
    same = same.where(File.lease_id.in_(("", ctx.lease_id)))
    if known := ctx.db.scalar(same.where(File.type.in_(file_types)).order_by(File.seq).limit(1)):
        return known
    # A file's content never changes, so new content needs a name of its own.
    is_taken = ctx.db.scalar(
        select(File.id).filter_by(name=filename, team_id=team_id).where(lookup.in_scope(ctx, File))
    )
    name = f"{filename}-{upload.digest[:8]}" if is_taken else filename
    new = files.Upload(
        upload=upload.id,
        name=name,
        filename=filename,
        type=file_type_for(filename, file_types),
        readme=f"From {path}",
        team=team_id,
    )
    return ctx.step(files.UPLOAD, new)().id
