"""Which version a reference means, and how versions are shown."""

import re
import shlex

from msgspec import UNSET
from sqlalchemy import ColumnElement, select, true

from ppl.api import component as api
from ppl.errors import PplError
from ppl.formats.entry import split_entry
from ppl.graph.builtins import BUILTINS, PREFIX
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.records.releases import signature_text
from ppl.services.records.views import extended, view
from ppl.store.assets import Component, Version


def of(ctx: Context, component: Component) -> ColumnElement[bool]:
    """The component's versions that the caller may see."""
    is_member = ctx.caller.has_role(component.team_id, "viewer")
    return (Version.component_id == component.id) & (true() if is_member else Version.status == "released")


def find(ctx: Context, component: Component, reference: str) -> Version:
    """By id, number or tag. `newest` takes a prerelease too, and no reference means the default version."""
    found = select(Version).where(of(ctx, component)).order_by(Version.number.desc())
    # Tags come first, since one can look like a number.
    for release in ctx.db.scalars(found.filter_by(status="released")) if reference else ():
        if reference in release.tags:
            return release
    if number := re.fullmatch(r"v?([0-9]{1,9})", reference):
        found = found.where(Version.number == int(number[1]))
    elif reference != "newest":
        found = found.where(Version.id == (reference or component.version_id))
    if version := ctx.db.scalar(found.limit(1)):
        return version
    raise lookup.missing(
        f"version of {component.name} called",
        reference,
        detail="A tag is set when its version is promoted; `newest` takes a prerelease too.",
        suggestion=f"ppl component versions {component.id}",
    )


def by_id(ctx: Context, version_id: str) -> Version | None:
    version = ctx.db.scalar(select(Version).filter_by(id=version_id))
    if version is None or version.component.trashed_at:
        return None
    is_seen = version.status == "released" or ctx.caller.has_role(version.component.team_id, "viewer")
    return version if is_seen else None


def require_by_id(ctx: Context, version_id: str) -> Version:
    if version := by_id(ctx, version_id):
        return version
    raise lookup.missing("version", version_id, suggestion="ppl component list")


def for_graph(ctx: Context, reference: str, team_id: str, within: Component | None = None) -> Version:
    """COMPONENT, COMPONENT@TAG or a version id, for a graph of that team. With `within`, a bare tag too."""
    version = by_id(ctx, reference)
    if version is None:
        name, _, tag = reference.partition("@")
        if within and not tag:
            version = find(ctx, within, reference)
        else:
            version = find(ctx, _component_for(ctx, name, team_id), tag)
    if version.status != "released" and version.component.team_id != team_id:
        raise PplError(
            "forbidden",
            f"{version.label} is a prerelease, which only its own team's backends can use.",
            suggestion=f"ppl component versions {version.component_id}",
        )
    return version


def _component_for(ctx: Context, name: str, team_id: str) -> Component:
    try:
        return lookup.find(ctx, Component, name, near=team_id)
    except PplError as error:
        if error.code == "not_found" and name in BUILTINS:
            error.detail = f"Did you mean {PREFIX}{name}?"
            error.suggestion = "ppl docs get reference/builtins"
        elif error.code == "not_found" and (name.startswith((".", "/")) or split_entry(name)):
            error.detail = "A folder or a function is published first, and then named."
            error.suggestion = shlex.join(["ppl", "component", "publish", name])
        raise


def row(version: Version) -> api.VersionRow:
    return view(
        api.VersionRow,
        version,
        digest=version.content.digest,
        git_commit=version.content.git_commit or UNSET,
        git_clean=bool(version.content.git_clean) if version.content.git_commit else UNSET,
    )


def published(version: Version) -> api.Published:
    return extended(
        row(version),
        api.Published,
        name=version.component.name,
        signature=signature_text(version.content.manifest),
        tests_passed=len(version.content.tests),
    )
