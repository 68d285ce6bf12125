"""A component's source as it was uploaded: its own folder, or the project around a function."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

from sqlalchemy import ColumnElement, select

from ppl import archive, limits
from ppl.access.profiles import Capability
from ppl.build.build import Build, build_folder, build_function, read_settings
from ppl.build.dependencies import LockOptions
from ppl.errors import PplError
from ppl.formats.entry import packed_entry
from ppl.formats.function_settings import FunctionSettings
from ppl.formats.manifest import parse_manifest
from ppl.formats.model import Manifest, slug
from ppl.graph import volumes
from ppl.graph.model import Vertex
from ppl.graph.problem import refusal
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.records import uses
from ppl.store.assets import Component, Content, Version
from ppl.store.backends import Backend


class Sent(Protocol):
    """A request that carries a component's source."""

    package: str
    entry: str
    upgrade: bool


class Package:
    def __init__(self, ctx: Context, sent: Sent, team_id: str, name: str | None = None) -> None:
        """`name` renames a function."""
        self._ctx, self._name = ctx, name
        self.upload = ctx.upload(sent.package)
        self.entry, self.upgrade = sent.entry, sent.upgrade
        self.team_id = team_id
        # The functions of one project have one digest, but may each have their own lock.
        self._key = f"{self.upload.digest} {self.entry} {name or ''}".strip()

    @property
    def name(self) -> str:
        """Read without unpacking or building anything."""
        return self._declared.name

    def manifest(self) -> Manifest:
        """A function's types come from its code, so it is built unless a version has the same source."""
        if isinstance(self._declared, Manifest):
            return self._declared
        with self._ctx.reading():
            if not self.upgrade and (same := self.same_versions()):
                return same[0].content.manifest
        return self.build().manifest

    def expect_volumes(self, paths: dict[str, str]) -> None:
        """For a deploy or an apply, which builds the component before any graph gives it these."""
        if problems := list(volumes.problems(self.name, Vertex(volumes=paths))):
            raise refusal(problems)
        self._ctx.work.volumes[self.name] = paths

    def same_versions(self) -> list[Version]:
        """The component's versions that were made from this source, newest first."""
        same = select(Version).join(Version.content).where(Content.digest == self.upload.digest)
        named = same.join(Version.component).filter_by(name=self.name, team_id=self.team_id, trashed_at=None)
        named = named.filter_by(lease_id=self._ctx.lease_id)
        found = self._ctx.db.scalars(named.order_by(Version.number.desc()))
        return [version for version in found if version.content.manifest.entry == self.entry]

    def build(self) -> Build:
        """Done once in a request, however many of its steps ask."""
        work = self._ctx.work
        self._ctx.target = self._ctx.target or self.name
        if self._key not in work.builds:
            # A build runs the sender's code, and `apply` may need one before it comes to its publish step.
            self._ctx.caller.require_capability(Capability.CHANGE_COMPONENT, "run component publish")
            locks = work.approval.locks if work.approval else {}
            build = work.builds[self._key] = self._build(locks.get(self._key, ""))
            locks[self._key] = build.lock
            self._ctx.warn(*build.warnings)
        return work.builds[self._key]

    @cached_property
    def _declared(self) -> Manifest | FunctionSettings:
        if self.entry:
            settings = read_settings(self.upload.path, packed_entry(self.entry))
            if self._name and not slug(self._name):
                message = f"{self._name} has no letter or digit, so it cannot name a component."
                raise PplError("invalid", message, fields={"name": "has no letter or digit"})
            return replace(settings, display_name=self._name or settings.display_name)
        content = archive.read_member(self.upload.path, "component.yml", limits.MANIFEST)
        if content is None:
            raise PplError(
                "invalid",
                "The folder has no component.yml.",
                suggestion="ppl docs get reference/component-yml",
                fields={"component.yml": "missing, misnamed, or left out by an ignore file"},
            )
        return parse_manifest(content)

    def _build(self, fixed_lock: str) -> Build:
        ctx, declared = self._ctx, self._declared
        paths = expected_volumes(ctx, self.team_id, self.name)
        build = (
            build_folder
            if isinstance(declared, Manifest)
            else partial(build_function, declared, volumes=paths)
        )
        locks = LockOptions(
            previous=self._newest_lock(Component.name == self.name),
            find=lambda opening: self._newest_lock(Content.lock.startswith(opening)),
            upgrade=self.upgrade,
            fixed=fixed_lock,
        )
        return build(self.upload.path, self.upload.digest, ctx.workspace.node, locks, ctx.work.peer.progress)

    def _newest_lock(self, condition: ColumnElement[bool]) -> str:
        """Only the team's own locks count, since a lock can hold what a build script put there."""
        with self._ctx.reading():
            locks = select(Content.lock).join(Component).where(condition, Component.team_id == self.team_id)
            locks = locks.where(Component.lease_id.in_(("", self._ctx.lease_id)))
            return self._ctx.db.scalar(locks.order_by(Content.seq.desc()).limit(1)) or ""


def expected_volumes(ctx: Context, team_id: str, component_name: str) -> dict[str, str]:
    """Paths by name, from this request or else from a backend. Its import and its tests get empty ones."""
    if paths := ctx.work.volumes.get(component_name):
        return paths
    with ctx.reading():
        if not (component := lookup.named_in_team(ctx, Component, component_name, team_id)):
            return {}
        for user in uses.dependants(ctx.db, component.id):
            if isinstance(user, Backend) and user.lease_id == ctx.lease_id:
                for vertex in user.graph.vertices.values():
                    if vertex.component_id == component.id and vertex.volumes:
                        return vertex.volumes
    return {}
