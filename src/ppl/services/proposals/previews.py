"""What a proposal would change, found by running its steps in a transaction that is rolled back."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from ppl.api import application, component, deployment
from ppl.api.backend import GraphView
from ppl.api.proposal import Section
from ppl.graph.diff import diff
from ppl.graph.model import Graph
from ppl.services import application as applications
from ppl.services.backends import graph_views
from ppl.services.common import lookup, uses
from ppl.services.common.labels import with_names
from ppl.services.components import publishing, versions
from ppl.services.context import Context
from ppl.services.deployments import endpoints
from ppl.services.proposals.pinning import Step
from ppl.services.proposals.source_diff import folder_diff, line_diff
from ppl.store.applications import Application, Release
from ppl.store.assets import Content, Version
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Runtime


class Preview(Struct, kw_only=True):
    changes: list[Section] = []
    affected_backends: list[str] = []
    graph: GraphView | None = None


class Previewer:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._shown: set[tuple[str | None, str]] = set()
        self.preview = Preview()
        # What it would replace, and what else it relies on. A change to either makes it stale.
        self.replaced: set[str] = set()
        self.needed: set[str] = set()

    def rehearse(self, step: Step, run: Callable[[], Any]) -> None:
        match step.request:
            case component.Promote():
                self._release(versions.require_by_id(self._ctx, step.request.version), run)
            case component.Publish() if step.request.overwrite:
                self._release(versions.require_by_id(self._ctx, step.request.overwrite), run)
            case deployment.OnRuntime():
                self._rollout(step.request, run)
            case application.Deploy() | application.Rollback():
                self._application(run)
            case _:
                self._record(step.request)
                run()

    def _record(self, request: Any) -> None:
        for noun in ("application", "backend", "component", "file", "runtime", "secret"):
            if record_id := getattr(request, noun, ""):
                self.needed |= {record_id, publishing.releases_of(record_id)}
                self._affects(record_id)

    def _release(self, version: Version, run: Callable[[], Any]) -> None:
        subject = version.component
        current = (
            version if version.status == "released" else versions.require_by_id(self._ctx, subject.version_id)
        )
        old = current.content if current.status == "released" else None
        against = f"against the release v{current.number}" if old else "the first release"
        run()
        self._contents(version.label, against, old, version.content)
        self.replaced.add(publishing.releases_of(subject.id))
        self.needed.add(subject.id)
        self._affects(subject.id)

    def _rollout(self, request: deployment.OnRuntime, run: Callable[[], Any]) -> None:
        ctx = self._ctx
        backend, runtime = (
            lookup.find(ctx, Backend, request.backend),
            lookup.find(ctx, Runtime, request.runtime),
        )
        current = endpoints.newest(ctx, backend, runtime, "running")
        result = run()
        self.replaced.add(uses.place(backend.id, runtime.id))
        self.needed |= {backend.id, runtime.id}
        self._add_affected(backend.name)
        if not isinstance(request, deployment.Restart):
            return
        coming = ctx.db.scalars(select(Deployment).filter_by(id=result.id)).one()
        self.needed |= {*coming.content_ids, *uses.used_by(ctx.db, coming.id)}
        self.preview.graph, _ = graph_views.typed_view(ctx, coming.graph, backend.name)
        against = (
            f"against revision {current.revision}, which runs there" if current else "nothing runs there now"
        )
        changes = [
            change
            for change in diff(current.graph if current else Graph(), coming.graph)
            if change.runtime_id in ("", runtime.id)
        ]
        signs = {"add": "+", "remove": "-", "change": " "}
        lines = with_names(ctx, [signs[change.action] + str(change) for change in changes])
        title = f"Graph of {coming.endpoint.name}, revision {coming.revision} ({against})"
        self.preview.changes.insert(0, Section(title=title, kind="diff", lines=lines or [" no change"]))
        for name, vertex in coming.graph.vertices.items():
            if vertex.builtin:
                continue
            before = current.graph.vertices.get(name) if current else None
            old = self._content(current.content_ids.get(before.version_id)) if current and before else None
            new, version = (
                self._content(coming.content_ids[vertex.version_id]),
                versions.by_id(ctx, vertex.version_id),
            )
            if new and version and old is not new:
                self._contents(version.label, "against what runs there" if old else "new there", old, new)

    def _application(self, run: Callable[[], Any]) -> None:
        ctx = self._ctx
        served = {each.id: each.release for each in ctx.db.scalars(select(Application))}
        subject = lookup.find(ctx, Application, run().id)
        old = ctx.db.get(Release, (subject.id, served.get(subject.id) or 0))
        new = applications.current_release(ctx, subject)
        routes = [
            [f"api/{role} -> {endpoint.name}" for role, endpoint in applications.routed(ctx, release).items()]
            if release
            else []
            for release in (old, new)
        ]
        self._add("Routes", line_diff(*routes))
        self.preview.changes += folder_diff(
            subject.name, self._path(old.digest) if old else None, self._path(new.digest)
        )
        self.replaced.add(subject.id)
        self.needed |= uses.used_by(ctx.db, subject.id)
        for endpoint in applications.routed(ctx, new).values():
            self._add_affected(endpoint.backend.name)

    def _contents(self, label: str, against: str, old: Content | None, new: Content) -> None:
        pair = (old.id if old else None, new.id)
        if pair in self._shown:
            return
        self._shown.add(pair)
        tests = f"Tests passed: {', '.join(new.tests)}." if new.tests else "It has no tests."
        about = [f"Built for {new.created_by}; digest {new.digest[:12]}.", tests]
        self.preview.changes.append(Section(title=f"{label} ({against})", kind="text", lines=about))
        self._add(f"{label}: types", line_diff(_interface(old), _interface(new)))
        before = versions.dependencies(old.lock) if old else []
        self._add(f"{label}: dependencies", line_diff(before, versions.dependencies(new.lock)))
        self.preview.changes += folder_diff(
            label, self._path(old.digest) if old else None, self._path(new.digest)
        )

    def _add(self, title: str, lines: list[str]) -> None:
        if lines:
            self.preview.changes.append(Section(title=title, kind="diff", lines=lines))

    def _affects(self, used_id: str) -> None:
        for dependant in uses.dependants(self._ctx.db, used_id):
            backend = dependant.endpoint.backend if isinstance(dependant, Deployment) else dependant
            if isinstance(backend, Backend):
                is_seen = self._ctx.caller.has_role(backend.team_id, "viewer")
                self._add_affected(backend.name if is_seen else uses.described(backend, self._ctx.caller))

    def _add_affected(self, name: str) -> None:
        self.preview.affected_backends = sorted({*self.preview.affected_backends, name})

    def _content(self, content_id: str | None) -> Content | None:
        return self._ctx.db.scalar(select(Content).filter_by(id=content_id))

    def _path(self, digest: str) -> Path:
        arrived = {upload.digest: upload.path for upload in self._ctx.work.kept}
        return arrived.get(digest) or self._ctx.workspace.blobs.path(digest)


def _interface(content: Content | None) -> list[str]:
    if content is None:
        return []
    manifest = content.manifest
    return [
        versions.signature_text(manifest),
        *(
            f"{'secret' if each.secret else 'parameter'} {key}: {each.type}"
            for key, each in manifest.parameters.items()
        ),
        *(f"file {slot}: {' | '.join(each.file_types)}" for slot, each in manifest.files.items()),
    ]
