"""Making versions and releasing them, and how a proposal shows a release."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from sqlalchemy import func, select

from ppl.access.seals import Effect
from ppl.api import component as api
from ppl.api.requests import Request
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.facts import Built, Code
from ppl.services.common.proposable import Previewer, fixes_names, previews, with_ids
from ppl.services.components import gains, origins, trials, versions
from ppl.services.components.packages import Package
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.records import names, releases, uses
from ppl.services.records.releases import signature_text
from ppl.services.records.views import counted
from ppl.store.assets import Component, Content, Version
from ppl.store.base import ID_PATTERN, new_id

# With the digest and the entry, all that tells two versions apart.
_COMPARED = ("lock", "manifest", "created_by", "git_commit", "git_clean")


@serves_slowly(api.PUBLISH)
def publish(ctx: Context, request: api.Publish) -> Callable[[], api.Published]:
    with ctx.reading():
        replaced = overwritten(ctx, request) if request.overwrite else None
        team_id = replaced.component.team_id if replaced else lookup.working_team(ctx)
        secrets = trials.named_secrets(ctx, request.secret, team_id)
        ctx.authorize(*_effects_of_overwriting(replaced), *trials.effects_of(secrets))
    package = Package(ctx, request, team_id, request.name)
    if replaced:
        _require_replaceable(replaced, package)
    else:
        with ctx.reading():
            origins.require_own(ctx, package, request)
    build = package.build()
    passed = trials.run_cases(ctx, package, build, secrets)

    def store() -> api.Published:
        ctx.keep(package.upload)
        content = Content(
            digest=package.upload.digest,
            manifest=build.manifest,
            lock=build.lock,
            read_me=build.readme,
            tests=passed,
            created_by=ctx.caller.user,
            project=request.project or None,
            git_commit=request.git and request.git.commit,
            git_clean=request.git and request.git.clean,
        )
        if replaced:
            return _overwrite(ctx, versions.require_by_id(ctx, replaced.id), content)
        component = lookup.named_in_team(ctx, Component, package.name, team_id) or names.add(
            ctx.db, Component(name=package.name, team_id=team_id)
        )
        origins.claim(ctx, component, package, request)
        if twin := _newest_if_same(package, content):
            lookup.about(ctx, component)
            ctx.warn(f"Nothing has changed since {twin.label}, so no version was made.")
            return replace(versions.published(twin), unchanged=True)
        return _add_version(ctx, component, content)

    return store


@serves(api.PROMOTE)
def promote(ctx: Context, request: api.Promote) -> api.Published:
    version = promoted(ctx, request)
    component, content = version.component, version.content
    ctx.target += f", v{version.number}"
    detail = (
        f"{signature_text(content.manifest)}\n"
        f"By {version.created_by}; {counted(len(content.tests), 'case')} ran; digest {content.digest[:12]}."
    )
    ctx.authorize(Effect(releases.action(version), component.team_id, detail=detail))
    if version.status == "released":
        raise PplError(
            "conflict",
            f"{version.label} is already released.",
            suggestion=f"ppl component versions {component.id}",
        )
    releases.release(ctx.db, version)
    if ctx.work.approval:
        ctx.work.approval.releasing.add(version.id)
    return versions.published(version)


def promoted(ctx: Context, request: api.Promote) -> Version:
    if not (request.component or request.version):
        raise PplError(
            "usage",
            "Name the component to promote, or run this in its folder.",
            suggestion="ppl component list",
            fields={"component": "required"},
        )
    if not request.component or (not request.version and versions.by_id(ctx, request.component)):
        version = versions.require_by_id(ctx, request.version or request.component)
        lookup.owned(ctx, Component, version.component_id)
        return version
    component = lookup.owned(ctx, Component, request.component)
    if not origins.shares_a_mark(ctx, component, request):
        raise PplError(
            "conflict",
            f"The component {component.name} comes from another project than this function.",
            detail="Give the name of the component that you mean, in place of the path.",
            suggestion="ppl component list",
        )
    return versions.find(ctx, component, request.version) if request.version else _waiting(ctx, component)


def overwritten(ctx: Context, request: api.Publish) -> Version:
    if re.fullmatch(ID_PATTERN, request.overwrite):
        version = versions.require_by_id(ctx, request.overwrite)
        lookup.owned(ctx, Component, version.component_id)
        return version
    name = Package(ctx, request, "", request.name).name
    return versions.find(ctx, lookup.owned(ctx, Component, name), request.overwrite)


def _waiting(ctx: Context, component: Component) -> Version:
    own = Version.component_id == component.id
    released = ctx.db.scalar(select(func.max(Version.number)).where(own, Version.status == "released")) or 0
    waiting = ctx.db.scalars(
        select(Version).where(own, Version.number > released).order_by(Version.number)
    ).all()
    if not waiting:
        raise PplError(
            "conflict",
            f"{component.name} has no prerelease newer than its release.",
            suggestion=f"ppl component versions {component.id}",
        )
    newest_by_user = {version.created_by: version for version in waiting}
    if len(newest_by_user) > 1:
        raise PplError(
            "ambiguous",
            f"Several users have prereleases of {component.name} waiting, so the version must be named.",
            detail=", ".join(f"{user}: {version.id}" for user, version in newest_by_user.items()),
            suggestion=f"ppl component promote {component.id} --version {waiting[-1].id}",
        )
    return waiting[-1]


def _effects_of_overwriting(version: Version | None) -> list[Effect]:
    if version is None:
        return []
    detail = (
        "Graphs that pin it get the new content at their next deploy. The old content stays in its history."
    )
    return [Effect(f"replace the content of {version.label}", version.component.team_id, detail=detail)]


def _require_replaceable(version: Version, package: Package) -> None:
    if version.status != "released":
        message = f"{version.label} is a prerelease, and only a release can be overwritten."
        raise PplError("conflict", message, suggestion="Run the same command without --overwrite.")
    if (name := package.name) != version.component.name:
        raise PplError(
            "invalid",
            f"The folder holds {name}, which cannot replace {version.label}.",
            suggestion=f"ppl component pull {version.component_id} --version {version.id}",
            fields={"name": f"expected {version.component.name}"},
        )


def _newest_if_same(package: Package, new: Content) -> Version | None:
    """Only the caller's own prerelease, so that a promotion after a publish always has it to release."""
    for version in package.same_versions()[:1]:
        old, is_newest = version.content, version.number == version.component.version_count
        is_same = all(getattr(old, key) == getattr(new, key) for key in _COMPARED)
        if is_same and is_newest and version.status == "prerelease":
            return version
    return None


def _add_version(ctx: Context, component: Component, content: Content) -> api.Published:
    lookup.about(ctx, component)
    before = releases.default_manifest(ctx.db, component)
    component.version_count += 1
    content.component_id, content.version_id = component.id, new_id(Version.prefix)
    version = Version(
        id=content.version_id,
        component=component,
        number=component.version_count,
        status="prerelease",
        content=content,
        created_by=ctx.caller.user,
    )
    ctx.db.add(version)
    releases.update_default(ctx.db, component, before)
    return versions.published(version)


def _overwrite(ctx: Context, version: Version, content: Content) -> api.Published:
    before = releases.default_manifest(ctx.db, version.component)
    content.component_id, content.version_id = version.component_id, version.id
    version.content = content
    releases.update_default(ctx.db, version.component, before)
    for moved in (version.id, uses.releases_of(version.component_id)):
        uses.moved(ctx.db, moved, f"{version.label} was overwritten.")
    return versions.published(version)


@fixes_names(api.PROMOTE)
def _fix_promotion(ctx: Context, request: api.Promote) -> Request:
    return promotion_of(promoted(ctx, request))


@fixes_names(api.PUBLISH)
def _fix_overwrite(ctx: Context, request: api.Publish) -> Request:
    if request.overwrite:
        request = replace(request, overwrite=overwritten(ctx, request).id)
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
