"""A component's folder, as it was uploaded."""

from sqlalchemy import ColumnElement, select

from ppl import archive, limits
from ppl.build.build import Build, build_component
from ppl.errors import PplError
from ppl.formats.manifest import parse_manifest
from ppl.formats.model import Manifest
from ppl.services.context import Context
from ppl.store.assets import Component, Content


class Package:
    def __init__(self, ctx: Context, upload_id: str, team_id: str) -> None:
        self._ctx = ctx
        self._manifest: Manifest | None = None
        self.upload = ctx.upload(upload_id)
        self.team_id = team_id

    def manifest(self) -> Manifest:
        """Read without unpacking or building anything."""
        if self._manifest is None:
            content = archive.read_member(self.upload.path, "component.yml", limits.MANIFEST)
            if content is None:
                raise PplError(
                    "invalid",
                    "The folder has no component.yml.",
                    suggestion="ppl docs get reference/component-yml",
                    fields={"component.yml": "missing, misnamed, or left out by an ignore file"},
                )
            self._manifest = parse_manifest(content)
        return self._manifest

    def build(self, *, upgrade: bool = False) -> Build:
        ctx, digest = self._ctx, self.upload.digest
        ctx.target = self.manifest().name
        build = build_component(
            self.upload.path,
            digest,
            ctx.workspace.node,
            ctx.work.progress,
            self._newest_lock(Component.name == self.manifest().name),
            find_lock=lambda opening: self._newest_lock(Content.lock.startswith(opening)),
            upgrade=upgrade,
            fixed_lock=ctx.work.locks.get(digest, ""),
        )
        ctx.work.locks[digest] = build.lock
        ctx.warn(*build.warnings)
        return build

    def _newest_lock(self, condition: ColumnElement[bool]) -> str:
        """Only the team's own locks count, since a lock can hold what a build script put there."""
        with self._ctx.reading():
            locks = select(Content.lock).join(Component).where(condition, Component.team_id == self.team_id)
            return self._ctx.db.scalar(locks.order_by(Content.seq.desc()).limit(1)) or ""
