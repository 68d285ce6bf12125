"""Reading, renaming and deleting components."""

import textwrap
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, func, select

from ppl.access.seals import Effect
from ppl.api import component as api
from ppl.api.results import Page, Trashed
from ppl.build.lock import read_lock
from ppl.errors import PplError
from ppl.formats.model import slug
from ppl.services.common import lookup
from ppl.services.common.deletion import move_to_trash, serves_deletes
from ppl.services.common.lookup import limit_of, page
from ppl.services.components import origins, versions
from ppl.services.context import Context, serves
from ppl.services.records import names, uses
from ppl.services.records.releases import signature_text
from ppl.services.records.views import extended, first_line, view
from ppl.store.assets import Component, Content, Port, Version
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment
from ppl.typelang.parse import parse_type
from ppl.typelang.unify import fits

_ROW_SIGNATURE = 80


@serves(api.LIST)
def list_components(ctx: Context, request: api.ListComponents) -> Page[api.ComponentRow]:
    wanted = {"accepts": request.accepts, "produces": request.produces}
    conditions = [_with_port(ctx, flag, text) for flag, text in wanted.items() if text]
    return page(ctx, request, Component, lambda component: _row(ctx, component), *conditions)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Component:
    version = version_meant(ctx, request, default="")
    component, manifest = version.component, version.content.manifest
    is_one_version = request.version or request.component == version.id
    return extended(
        _row(ctx, component),
        api.Component,
        signature=signature_text(manifest),
        description=component.description,
        used_by=_users(ctx, component),
        version_id=version.id,
        input_types=manifest.input_types,
        output_types=manifest.output_types,
        parameters={
            name: msgspec.convert(parameter, api.Parameter, from_attributes=True)
            for name, parameter in manifest.parameters.items()
        },
        files={
            name: view(api.FileSlot, slot, optional=slot.is_optional) for name, slot in manifest.files.items()
        },
        read_me=version.content.read_me,
        **_whole_version(ctx, version) if is_one_version else {},
    )


@serves(api.VERSIONS)
def list_versions(ctx: Context, request: api.Versions) -> list[api.VersionRow]:
    component = lookup.find(ctx, Component, request.component)
    newest = select(Version).where(versions.of(ctx, component)).order_by(Version.number.desc())
    return [versions.row(version) for version in ctx.db.scalars(newest.limit(limit_of(ctx, request)))][::-1]


@serves(api.PULL)
def pull(ctx: Context, request: api.Get) -> api.Source:
    version = version_meant(ctx, request, default="newest")
    digest = version.content.digest
    size = ctx.workspace.blobs.path(digest).stat().st_size
    return api.Source(
        id=version.id,
        name=version.component.name,
        digest=digest,
        bytes=size,
        is_folder=True,
        entry=version.content.manifest.entry,
        marks=origins.marks_for_a_copy(version.component),
    )


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.ComponentRow:
    component = lookup.owned(ctx, Component, request.component)
    changes = {"name": request.name, "label": request.display_name, "description": request.description}
    detail = "\n".join(f"New {part}: {text}" for part, text in changes.items() if text is not None)
    ctx.authorize(*_if_released(ctx, component, "change", detail))
    # The name must be one that a manifest can give, or no publish could reach the component again.
    name = request.name and slug(request.name)
    if name not in (None, component.name):
        ctx.warn("Publishing finds a component by the name in its source, so change that too.")
    listing = component.display_name, component.description
    names.update(ctx.db, component, name, request.display_name or request.name, request.description)
    if listing != (component.display_name, component.description):
        reason = f"The component {component.name} got another label or description."
        uses.moved(ctx.db, uses.releases_of(component.id), reason)
    return _row(ctx, component)


@serves_deletes(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Trashed:
    component = lookup.owned(ctx, Component, request.component)
    detail = f"Its {component.release_count} release(s) and any prereleases go to the trash."
    ctx.authorize(*_if_released(ctx, component, "delete", detail))
    return move_to_trash(ctx, component, ask_with=_row(ctx, component))


def _if_released(ctx: Context, component: Component, verb: str, detail: str) -> list[Effect]:
    effect = Effect(f"{verb} the released component {component.name}", component.team_id, detail=detail)
    # An approved deploy that is still starting will release it, under the name that was shown.
    return [effect] if component.release_count or uses.is_used_where_protected(ctx.db, component.id) else []


def version_meant(ctx: Context, request: api.Get, *, default: str) -> Version:
    if not request.version and (version := versions.by_id(ctx, request.component)):
        return version
    name, _, tag = request.component.partition("@")
    return versions.find(ctx, lookup.find(ctx, Component, name), request.version or tag or default)


def _with_port(ctx: Context, flag: str, text: str) -> ColumnElement[bool]:
    try:
        wanted = parse_type(text)
    except PplError as error:
        error.fields = {flag: error.message}
        raise
    side = Port.is_input == (flag == "accepts")
    distinct = ctx.db.execute(
        select(Port.type_hash, func.min(Port.type)).where(side).group_by(Port.type_hash)
    )
    fitting = [type_hash for type_hash, type_ in distinct if fits(wanted, parse_type(type_))]
    return Component.id.in_(select(Port.component_id).where(side, Port.type_hash.in_(fitting)))


def _whole_version(ctx: Context, version: Version) -> dict[str, Any]:
    content = version.content
    earlier = select(Content).where(Content.version_id == version.id, Content.id != content.id)
    return msgspec.structs.asdict(versions.row(version)) | {
        "manifest": msgspec.to_builtins(content.manifest),
        "dependencies": read_lock(content.lock).pins(),
        "tests": api.TestReport(passed=len(content.tests), cases=content.tests),
        "history": [view(api.Replaced, old) for old in ctx.db.scalars(earlier.order_by(Content.seq))],
    }


def _users(ctx: Context, component: Component) -> list[str]:
    """With the versions that each one pins, which tells who is behind."""

    def pins(user: uses.Dependant) -> str:
        vertices = user.graph.vertices.values() if isinstance(user, Backend | Deployment) else ()
        pinned = Version.id.in_({each.version_id for each in vertices if each.component_id == component.id})
        numbers = ctx.db.scalars(select(Version.number).where(pinned).order_by(Version.number))
        return " at " + ", ".join(f"v{number}" for number in numbers)

    return uses.described_dependants(ctx.db, ctx.caller, component.id, pins)


def _row(ctx: Context, component: Component) -> api.ComponentRow:
    is_member = ctx.caller.has_role(component.team_id, "viewer")
    return view(
        api.ComponentRow,
        component,
        status="released" if component.release_count else "prerelease",
        signature=textwrap.shorten(component.signature, _ROW_SIGNATURE, placeholder=" ..."),
        versions=component.version_count if is_member else component.release_count,
        description=first_line(component.description),
    )
