"""Releases as proposals: which version is meant, and how its content differs from what it replaces."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ppl.api import component as api
from ppl.api.requests import Request
from ppl.services.common import uses
from ppl.services.common.proposable import Previewer, fixes_names, previews, with_ids
from ppl.services.components import publishing, versions
from ppl.services.context import Context
from ppl.store.assets import Content, Version


@fixes_names(api.PROMOTE)
def _fix_promotion(ctx: Context, request: api.Promote) -> Request:
    return promotion_of(publishing.promoted(ctx, request))


@fixes_names(api.PUBLISH)
def _fix_overwrite(ctx: Context, request: api.Publish) -> Request:
    if request.overwrite:
        request = replace(request, overwrite=publishing.overwritten(ctx, request).id)
    return with_ids(ctx, request)


@previews(api.PROMOTE)
def _preview_promotion(previewer: Previewer, request: api.Promote, run: Callable[[], Any]) -> None:
    _preview_release(previewer, request.version, run)


@previews(api.PUBLISH)
def _preview_overwrite(previewer: Previewer, request: api.Publish, run: Callable[[], Any]) -> None:
    # A publish that overwrites nothing is not sealed, and will be refused as a proposal.
    if request.overwrite:
        _preview_release(previewer, request.overwrite, run)


def promotion_of(version: Version) -> api.Promote:
    return api.Promote(component=version.component_id, version=version.id)


def compare(previewer: Previewer, label: str, against: str, old: Content | None, new: Content) -> None:
    pair = (old.id if old else None, new.id)
    if pair in previewer.compared:
        return
    previewer.compared.add(pair)
    tests = f"Tests passed: {', '.join(new.tests)}." if new.tests else "It has no tests."
    previewer.add(f"{label} ({against})", [f"Built for {new.created_by}; digest {new.digest[:12]}.", tests])
    previewer.compare(f"{label}: types", _interface(old) if old else [], _interface(new))
    before = versions.dependencies(old.lock) if old else []
    previewer.compare(f"{label}: dependencies", before, versions.dependencies(new.lock))
    previewer.compare_folders(label, old.digest if old else None, new.digest)


def _preview_release(previewer: Previewer, version_id: str, run: Callable[[], Any]) -> None:
    ctx = previewer.ctx
    version = versions.require_by_id(ctx, version_id)
    component = version.component
    current = version if version.status == "released" else versions.require_by_id(ctx, component.version_id)
    old = current.content if current.status == "released" else None
    against = f"against the release v{current.number}" if old else "the first release"
    run()
    compare(previewer, version.label, against, old, version.content)
    previewer.replaced.add(uses.releases_of(component.id))
    previewer.needed.add(component.id)
    previewer.affects_users_of(component.id)


def _interface(content: Content) -> list[str]:
    manifest = content.manifest
    return [
        versions.signature_text(manifest),
        *(
            f"{'secret' if each.secret else 'parameter'} {key}: {each.type}"
            for key, each in manifest.parameters.items()
        ),
        *(f"file {slot}: {' | '.join(each.file_types)}" for slot, each in manifest.files.items()),
    ]
