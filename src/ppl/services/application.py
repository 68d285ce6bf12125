"""Applications: releases of static files, each with its roles routed to backends."""

import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace
from sqlalchemy import Select, func, select

from ppl import archive, limits
from ppl.access.seals import Effect
from ppl.api import application as api
from ppl.api.proposal import Gain
from ppl.api.requests import Request
from ppl.api.results import Page, Trashed
from ppl.errors import PplError
from ppl.formats.application import FILE, parse_application
from ppl.formats.model import ApplicationFile
from ppl.services.common import lookup
from ppl.services.common.deletion import move_to_trash, serves_deletes
from ppl.services.common.facts import Files, Lines, Stored
from ppl.services.common.lookup import page
from ppl.services.common.proposable import Previewer, fixes_names, previews, with_ids
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.deployments import endpoints
from ppl.services.deployments.health import conditions
from ppl.services.records import names, uses
from ppl.services.records.views import extended, first_line, view
from ppl.store.applications import Application, Release
from ppl.store.backends import Backend
from ppl.store.blobs import Upload
from ppl.store.deployments import Endpoint, Runtime
from ppl.store.domains import Domain


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.Application:
    return _whole(ctx, _add(ctx, request.name, request.display_name, request.description))


@serves_slowly(api.DEPLOY)
def deploy(ctx: Context, request: api.Deploy) -> Callable[[], api.Application]:
    upload = ctx.upload(request.package)
    described = _read_folder(ctx, upload)
    if not request.application:
        with ctx.reading():
            _warn_of_renamed(ctx, described.name)

    def release() -> api.Application:
        if request.application:
            application = lookup.owned(ctx, Application, request.application)
        else:
            existing = lookup.named_in_team(ctx, Application, described.name, lookup.working_team(ctx))
            application = existing or _add(ctx, described.name, None, "")
            lookup.about(ctx, application)
        needed = {
            role: endpoints.ensure(
                ctx,
                lookup.usable(ctx, Backend, need.backend, application.team_id),
                lookup.find(ctx, Runtime, need.runtime),
            )
            for role, need in described.needs.items()
        }
        ctx.authorize(
            *effects_of(ctx, application, f"deploy the application {application.name}", needed.values())
        )
        newest = ctx.db.scalar(select(func.max(Release.number)).filter_by(application_id=application.id)) or 0
        ctx.target += f", release {newest + 1}"
        added = Release(
            application_id=application.id,
            number=newest + 1,
            digest=upload.digest,
            roles={role: endpoint.id for role, endpoint in needed.items()},
            created_at=time.time(),
        )
        later = _releases(application).where(Release.number > (application.release or 0))
        for left_behind in ctx.db.scalars(later):
            left_behind.rolled_back_from = True
        ctx.db.add(added)
        ctx.keep(upload)
        application.description = described.description or application.description
        serve(ctx, application, added)
        return _whole(ctx, application)

    return release


@serves(api.ROLLBACK)
def rollback(ctx: Context, request: api.Rollback) -> api.Application:
    application = lookup.owned(ctx, Application, request.application)
    ctx.check(*effects_of(ctx, application, f"roll back the application {application.name}"))
    target = rollback_target(ctx, application, request.to)
    ctx.target += f", release {target.number}"
    action = f"roll the application {application.name} back to release {target.number}"
    ctx.authorize(*effects_of(ctx, application, action, routed(ctx, target).values()))
    target.rolled_back_from = False
    serve(ctx, application, target)
    return _whole(ctx, application)


@serves(api.LIST)
def list_applications(ctx: Context, request: api.ListApplications) -> Page[api.ApplicationRow]:
    candidates = (
        ctx.db.scalars(select(Application).where(lookup.in_scope(ctx, Application))) if request.unused else ()
    )
    serving = [each.id for each in candidates if is_serving(ctx, each)]
    return page(ctx, request, Application, _row, Application.id.not_in(serving))


def is_serving(ctx: Context, application: Application, *, drafts_count: bool = True) -> bool:
    """Whether it has pages that need no backend, or a backend that runs."""
    reached = routed_now(ctx, application).values()
    if not reached:
        return bool(application.release)
    return any(
        live.endpoint_id == endpoint.id and (drafts_count or endpoint.runtime.protected)
        for endpoint in reached
        for live in endpoints.live_deployments(ctx, endpoint.backend)
    )


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Application:
    return _whole(ctx, lookup.find(ctx, Application, request.application))


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.Application:
    application = lookup.owned(ctx, Application, request.application)
    renaming = f" and rename it {request.name}" if request.name else ""
    verb = "replace the URL of" if request.rotate else "change"
    ctx.authorize(*effects_of(ctx, application, f"{verb} the application {application.name}{renaming}"))
    if request.rotate:
        application.key = endpoints.new_key()
        ctx.then(ctx.workspace.rollouts.publish_routes)
    names.update(ctx.db, application, request.name, request.display_name, request.description)
    return _whole(ctx, application)


@serves_deletes(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Trashed:
    application = lookup.owned(ctx, Application, request.application)
    ctx.authorize(*effects_of(ctx, application, f"delete the application {application.name}"))
    if application.release:
        ctx.then(ctx.workspace.rollouts.publish_routes)
    return move_to_trash(ctx, application, ask_with=_row(application))


@fixes_names(api.DEPLOY)
def _fix_deploy(ctx: Context, request: api.Deploy) -> Request:
    return with_ids(ctx, request if request.application else replace(request, team=lookup.working_team(ctx)))


@fixes_names(api.ROLLBACK)
def _fix_rollback(ctx: Context, request: api.Rollback) -> Request:
    application = lookup.owned(ctx, Application, request.application)
    return with_ids(ctx, replace(request, to=rollback_target(ctx, application, request.to).number))


@previews(api.DEPLOY, api.ROLLBACK)
def _preview(previewer: Previewer, request: Request, run: Callable[[], api.Application]) -> None:
    ctx = previewer.ctx
    served = {each.id: each.release for each in ctx.db.scalars(select(Application))}
    application = lookup.find(ctx, Application, run().id)
    old = ctx.db.get(Release, (application.id, served.get(application.id) or 0))
    new = current_release(ctx, application)
    before, after = routed(ctx, old) if old else {}, routed(ctx, new)
    was, now = ([f"api/{role} -> {each.name}" for role, each in roles.items()] for roles in (before, after))
    name = application.name
    previewer.facts.parts += [
        Lines(title="Routes", old=was, new=now),
        Files(
            title=name,
            old=Stored(name=name, digest=old.digest) if old else None,
            new=Stored(name=name, digest=new.digest),
        ),
    ]
    # A new application gets another id each time that this runs.
    if application.id in served:
        previewer.replaced.add(application.id)
    previewer.needed |= uses.used_by(ctx.db, application.id)
    for endpoint in after.values():
        previewer.affects(endpoint.backend_id)
        if endpoint not in before.values():
            previewer.gain(
                Gain(kind="access", text=f"Whoever has the URL of {name} may call {endpoint.name}.")
            )


def effects_of(
    ctx: Context, application: Application, action: str, coming: Iterable[Endpoint] = ()
) -> list[Effect]:
    """Sealed if it has a domain, routes to a protected runtime, or would with the `coming` endpoints."""
    if domains := _domains(ctx, application):
        action += f", at {', '.join(each.name for each in domains)}"
    reached = [*routed_now(ctx, application).values(), *coming]
    protected = sorted({endpoint.name for endpoint in reached if endpoint.runtime.protected})
    action += f", which routes to {', '.join(protected)}" if protected else ""
    return [Effect(action, application.team_id)] if protected or domains else []


def require_protected(domain: Domain, reached: Iterable[Endpoint]) -> None:
    if exposed := next((each for each in reached if not each.runtime.protected), None):
        raise PplError(
            "conflict",
            f"{domain.name} cannot lead to {exposed.name}, since a domain needs a protected runtime.",
            detail="Elsewhere an agent could change what the public is served.",
            suggestion="ppl docs get concepts/sites",
        )


def serve(ctx: Context, application: Application, release: Release) -> None:
    coming = routed(ctx, release)
    for role in release.roles:
        if role not in coming or coming[role].backend.trashed_at:
            raise PplError(
                "conflict",
                f"The backend or runtime behind the role {role} was deleted.",
                suggestion="ppl trash list",
            )
        if endpoints.newest(ctx, coming[role].backend, coming[role].runtime, "running") is None:
            ctx.warn(f"{coming[role].name} is not running, so api/{role} answers 404 until it is deployed.")
    for domain in _domains(ctx, application):
        require_protected(domain, coming.values())
    was_closed = any(each.runtime.closed_to_agents for each in routed_now(ctx, application).values())
    if not was_closed and any(each.runtime.closed_to_agents for each in coming.values()):
        # Agents have seen the old key, and it would now open a protected deployment.
        application.key = endpoints.new_key()
        if application.release:
            ctx.warn("The application has a new URL, since it now reaches what agents may not call.")
    application.release = release.number
    used = [used_id for each in coming.values() for used_id in (each.backend_id, each.runtime_id)]
    uses.record(ctx.db, application.id, used)
    uses.moved(ctx.db, application.id, f"The application {application.name} was deployed since.")
    ctx.then(ctx.workspace.rollouts.publish_routes)


def current_release(ctx: Context, application: Application) -> Release:
    return ctx.db.get_one(Release, (application.id, application.release))


def rollback_target(ctx: Context, application: Application, number: int | None) -> Release:
    earlier = ~Release.rolled_back_from & (Release.number < (application.release or 0))
    if target := ctx.db.scalar(
        _releases(application).where(earlier if number is None else Release.number == number).limit(1)
    ):
        return target
    raise PplError(
        "not_found",
        f"{application.name} has no {'earlier release' if number is None else f'release {number}'}.",
        suggestion=f"ppl application get {application.id}",
    )


def routed(ctx: Context, release: Release) -> dict[str, Endpoint]:
    found = {
        each.id: each
        for each in ctx.db.scalars(select(Endpoint).where(Endpoint.id.in_(release.roles.values())))
    }
    return {role: found[endpoint_id] for role, endpoint_id in release.roles.items() if endpoint_id in found}


def _releases(application: Application) -> Select[Release]:
    return select(Release).filter_by(application_id=application.id).order_by(Release.number.desc())


def _domains(ctx: Context, application: Application) -> list[Domain]:
    serving = select(Domain).filter_by(application_id=application.id, trashed_at=None)
    return list(ctx.db.scalars(serving.order_by(Domain.seq)))


def routed_now(ctx: Context, application: Application) -> dict[str, Endpoint]:
    return routed(ctx, current_release(ctx, application)) if application.release else {}


def _read_folder(ctx: Context, upload: Upload) -> ApplicationFile:
    names = {member.name for member in archive.check(upload.path, limits.PACKAGE)}
    content = archive.read_member(upload.path, FILE, limits.MANIFEST)
    if content is None:
        raise PplError(
            "invalid",
            f"The folder has no {FILE}.",
            suggestion="ppl docs get reference/application-json",
            fields={FILE: "missing"},
        )
    if "index.html" not in names:
        ctx.warn("The folder has no index.html, so the application's own URL answers 404.")
    return parse_application(content)


def _warn_of_renamed(ctx: Context, name: str) -> None:
    team_id = lookup.working_team(ctx)
    if ctx.lease_id or lookup.named_in_team(ctx, Application, name, team_id):
        return
    served = select(Application, Release.digest).join(Release).where(Release.number == Application.release)
    for other, digest in ctx.db.execute(
        served.where(Application.team_id == team_id, lookup.in_scope(ctx, Application))
    ):
        content = archive.read_member(ctx.workspace.blobs.path(digest), FILE)
        if content and parse_application(content).name == name:
            ctx.warn(
                f"This makes a second application: {other.name} was deployed from a folder with this name."
                f" To update that one, change the name in {FILE}, or add --application {other.id}."
            )


def _add(ctx: Context, name: str, display_name: str | None, description: str) -> Application:
    team_id, key = lookup.working_team(ctx), endpoints.new_key()
    return lookup.add(
        ctx,
        Application(name=name, display_name=display_name, description=description, team_id=team_id, key=key),
    )


def _row(application: Application) -> api.ApplicationRow:
    return view(
        api.ApplicationRow,
        application,
        status="deployed" if application.release else "draft",
        description=first_line(application.description),
    )


def _whole(ctx: Context, application: Application) -> api.Application:
    reached = routed_now(ctx, application)
    running = {
        role: deployment
        for role, each in reached.items()
        if (deployment := endpoints.newest(ctx, each.backend, each.runtime, "running"))
    }
    found = conditions(ctx, running.values())
    needs = {
        role: api.Need(
            backend=each.backend.name,
            runtime=each.runtime.name,
            live=role in running,
            health=found[running[role].id].health if role in running else None,
        )
        for role, each in reached.items()
    }
    releases = [view(api.ReleaseRow, each) for each in ctx.db.scalars(_releases(application).limit(10))][::-1]
    whole = extended(
        _row(application),
        api.Application,
        description=application.description,
        needs=needs,
        releases=releases,
    )
    if application.release and all(endpoints.may_reach(ctx, each) for each in reached.values()):
        whole.url = ctx.workspace.gateway.url(application.key, "application")
        whole.site_url = ctx.workspace.gateway.site_url(application.key) + "/"
    return whole
