"""Releases as proposals: which version is meant, and how its content differs from what it replaces."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ppl.api import component as api
from ppl.api.requests import Request
from ppl.services.common import uses
from ppl.services.common.facts import Built, Code
from ppl.services.common.proposable import Previewer, fixes_names, previews, with_ids
from ppl.services.components import gains, publishing, versions
from ppl.services.context import Context
from ppl.store.assets import Version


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


def compare(previewer: Previewer, label: str, against: str, old: Built | None, new: Built) -> None:
    # A promotion and the deploy after it would otherwise show the same code twice.
    shown = [(part.title, part.old, part.new) for part in previewer.facts.parts if isinstance(part, Code)]
    if (label, old, new) not in shown:
        previewer.facts.parts.append(Code(title=label, against=against, old=old, new=new))
        previewer.gain(*gains.of_code(label, old, new))


def _preview_release(previewer: Previewer, version_id: str, run: Callable[[], Any]) -> None:
    ctx = previewer.ctx
    version = versions.require_by_id(ctx, version_id)
    component = version.component
    current = version if version.status == "released" else versions.require_by_id(ctx, component.version_id)
    old = Built.of(current.content) if current.status == "released" else None
    against = f"against the release v{current.number}" if old else "the first release"
    run()
    new = Built.of(version.content)
    if old and current is version:
        # An overwrite is stored in the name of whoever runs the step, which differs at approval.
        new.created_by = "this proposal"
    compare(previewer, version.label, against, old, new)
    if old:
        previewer.gain(*gains.of_types(version.label, old.manifest, new.manifest))
    listing = {
        "Label": component.display_name if component.display_name != component.name else "",
        "Description": component.description,
        "Tags": ", ".join(version.tags),
    }
    if lines := [f"{name}: {text}" for name, text in listing.items() if text]:
        previewer.add(f"How every team will see {component.name}", lines)
    previewer.replaced.add(uses.releases_of(component.id))
    previewer.needed.add(component.id)
    previewer.affects(component.id)
