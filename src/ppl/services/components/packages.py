"""A component's folder, as it was uploaded."""

from sqlalchemy import select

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

    def build(self) -> Build:
        ctx, digest = self._ctx, self.upload.digest
        lock = ctx.work.locks.get(digest) or self._previous_lock()
        build = build_component(self.upload.path, digest, ctx.workspace.node, ctx.work.progress, lock)
        ctx.work.locks[digest] = build.lock
        ctx.warn(*build.warnings)
        return build

    def _previous_lock(self) -> str:
        """It is used again if the requirements are the same, which keeps a code change from moving them."""
        ctx, name = self._ctx, self.manifest().name
        ctx.target = name
        with ctx.reading():
            locks = (
                select(Content.lock)
                .join(Component)
                .where(Component.name == name, Component.team_id == self.team_id)
            )
            return ctx.db.scalar(locks.order_by(Content.seq.desc()).limit(1)) or ""
