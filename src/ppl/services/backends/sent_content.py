"""The folders and files that a backend file names on the client's disk, and that came with it."""

import contextlib
import posixpath
from collections.abc import Callable

from msgspec.structs import replace
from sqlalchemy import select

from ppl.api import backend as api
from ppl.api import component
from ppl.api import file as files
from ppl.errors import PplError
from ppl.formats.model import BackendFile, FileVertex, file_type_for
from ppl.formats.signature import signature
from ppl.graph.model import Vertex
from ppl.graph.problem import Problem
from ppl.services.backends.backend_files import Pinned, noting
from ppl.services.common import lookup
from ppl.services.components import origins, versions
from ppl.services.components.packages import Package
from ppl.services.context import Context
from ppl.store.assets import File, Secret, Version
from ppl.store.backends import Backend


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
        self.drafts[folder] = Vertex(version_id=folder), signature(package.manifest(), stateful=False)

    def _prepare(self, folder: str, package: Package, written: FileVertex) -> None:
        ctx = self._ctx
        if package.upgrade:
            package.build()
        with ctx.reading():
            if self._version_with(folder):
                return
            secrets = self._secrets_for_tests(package, written)
        ctx.work.progress("step", f"Publishing {folder.removeprefix('./') or package.name}")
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
    if known := ctx.db.scalar(same.where(File.type.in_(file_types)).order_by(File.seq).limit(1)):
        return known
    # A file's content never changes, so new content needs a name of its own.
    is_taken = lookup.named_in_team(ctx, File, filename, team_id) is not None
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
