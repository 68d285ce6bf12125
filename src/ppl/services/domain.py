"""Domains. What one serves is public, so it stays on protected runtimes, where only people change it."""

import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.access.seals import Effect
from ppl.api import domain as api
from ppl.api.requests import Listing, Request
from ppl.api.results import Page, Trashed
from ppl.errors import PplError
from ppl.runtime import site_names
from ppl.services import application as applications
from ppl.services.common import lookup
from ppl.services.common.deletion import move_to_trash
from ppl.services.common.proposable import Previewer, fixes_names, previews, with_ids
from ppl.services.context import Context, serves
from ppl.services.deployments import endpoints
from ppl.services.records import uses
from ppl.services.records.views import view
from ppl.services.workspace import Workspace
from ppl.store.applications import Application
from ppl.store.deployments import Endpoint, Runtime
from ppl.store.domains import Domain

_LIVE = select(Domain).filter_by(trashed_at=None)


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.Domain:
    if bool(request.backend) == bool(request.application) or (request.application and request.runtime):
        message = "A domain serves either --backend with its --runtime, or --application."
        raise PplError(
            "usage", message, suggestion=api.CREATE.example, fields={"backend": "or --application"}
        )
    domain = Domain(name=site_names.tidy(request.host), require_key=request.require_key)
    if request.application:
        domain.application = lookup.owned(ctx, Application, request.application)
        domain.team_id = domain.application.team_id
    else:
        domain.endpoint = endpoints.ensure(ctx, *endpoints.place(ctx, request))
        domain.team_id = domain.endpoint.backend.team_id
    ctx.authorize(effect_of_opening(ctx, domain))
    serve(ctx, domain)
    return _view(ctx, lookup.add(ctx, domain))


@serves(api.LIST)
def list_domains(ctx: Context, request: Listing) -> Page[api.Domain]:
    return lookup.page(ctx, request, Domain, lambda domain: _view(ctx, domain))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Domain:
    return _view(ctx, lookup.find(ctx, Domain, site_names.tidy(request.domain)))


@serves(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Trashed:
    domain = lookup.owned(ctx, Domain, site_names.tidy(request.domain))
    ctx.authorize(Effect(f"stop serving {_served(domain).name} at {domain.name}", domain.team_id))
    ctx.then(ctx.workspace.rollouts.publish_routes)
    return move_to_trash(ctx, domain, ask_with=None)


@fixes_names(api.CREATE)
def _fix_runtime(ctx: Context, request: api.Create) -> Request:
    if request.backend:
        request = replace(request, runtime=endpoints.place(ctx, request)[1].id)
    return with_ids(ctx, request)


@fixes_names(api.DELETE)
def _fix_domain(ctx: Context, request: api.Delete) -> Request:
    return with_ids(ctx, replace(request, domain=site_names.tidy(request.domain)))


@previews(api.CREATE)
def _preview(previewer: Previewer, request: api.Create, run: Callable[[], api.Domain]) -> None:
    domain = lookup.find(previewer.ctx, Domain, run().id)
    previewer.needed |= uses.used_by(previewer.ctx.db, domain.id)
    for endpoint in _reached(previewer.ctx, domain):
        previewer.affects(endpoint.backend_id)


def effect_of_opening(ctx: Context, domain: Domain) -> Effect:
    """It takes an admin: a name that callers already use for the gateway would bring every team's keys."""
    served = _served(domain)
    called = ", ".join(sorted({each.name for each in _reached(ctx, domain)}))
    if isinstance(served, Application):
        use = f"open the application {served.name}{called and f' and call {called}'}"
    else:
        use = f"call {called}"
    callers = "Whoever has a key" if domain.require_key else "Anyone, with no key,"
    gain = f"{callers} may {use} at {domain.name}."
    return Effect(f"serve {served.name} at {domain.name}", None, detail=gain, gains=(gain,))


def serve(ctx: Context, domain: Domain) -> None:
    """For a domain that is new, or about to leave the trash."""
    _require_free(ctx, domain.name)
    served = _served(domain)
    applications.require_protected(domain, _reached(ctx, domain))
    used = [served.id] if isinstance(served, Application) else [served.backend_id, served.runtime_id]
    uses.record(ctx.db, domain.id, used)
    for each in _reached(ctx, domain):
        uses.moved(ctx.db, uses.place(each.backend_id, each.runtime_id), f"{domain.name} now leads there.")
    if not _is_serving(ctx, domain):
        ctx.warn(f"{served.name} is not deployed, so {domain.name} answers 404 until it is.")
    ctx.then(ctx.workspace.rollouts.publish_routes)


def require_none(ctx: Context, runtime: Runtime) -> None:
    """Call this before a runtime loses its protection."""
    for domain in ctx.db.scalars(_LIVE):
        if any(each.runtime_id == runtime.id for each in _reached(ctx, domain)):
            message = f"{runtime.name} must stay protected while the domain {domain.name} leads there."
            raise PplError("in_use", message, suggestion=f"ppl domain get {domain.id}")


def is_site(db: Session, host_header: str) -> bool:
    host = site_names.of_header(host_header)
    return bool(site_names.secret_label_in(host) or db.scalar(_LIVE.filter_by(name=host)))


def require_apart(workspace: Workspace, db: Session) -> None:
    """A domain at the gateway's own host would be sent every backend's calls and keys."""
    if domain := db.scalar(_LIVE.where(Domain.name.in_(_own_hosts(workspace)))):
        raise PplError(
            "conflict",
            f"{domain.name} is a domain, so it cannot also be the host of the server or the gateway.",
            suggestion=f"Use another --public-url or --gateway-url, until: ppl domain delete {domain.name}",
        )


def _own_hosts(workspace: Workspace) -> set[str]:
    urls = workspace.url, workspace.gateway.url("")
    return {site_names.tidy(urlsplit(url).hostname or "") for url in urls}


def _require_free(ctx: Context, host: str) -> None:
    fault = site_names.fault(host)
    if host in {"localhost", site_names.tidy(socket.gethostname()), *_own_hosts(ctx.workspace)}:
        fault = "is a name of the server itself, and a site there could act as the review page"
    if fault:
        raise PplError("invalid", f"{host} {fault}.", suggestion=api.CREATE.example, fields={"host": fault})
    if taken := ctx.db.scalar(_LIVE.filter_by(name=host)):
        message = f"There is already a domain named {host}."
        raise PplError("conflict", message, suggestion=f"ppl domain get {taken.id}", fields={"host": "taken"})


def _served(domain: Domain) -> Endpoint | Application:
    served = domain.endpoint or domain.application
    if served is None or (served if isinstance(served, Application) else served.backend).trashed_at:
        raise PplError("conflict", f"What {domain.name} served was deleted.", suggestion="ppl trash list")
    return served


def _reached(ctx: Context, domain: Domain) -> list[Endpoint]:
    served = _served(domain)
    return [*applications.routed_now(ctx, served).values()] if isinstance(served, Application) else [served]


def _is_serving(ctx: Context, domain: Domain) -> bool:
    if isinstance(served := _served(domain), Application):
        return served.release is not None
    return endpoints.newest(ctx, served.backend, served.runtime, "running") is not None


def _view(ctx: Context, domain: Domain) -> api.Domain:
    return view(
        api.Domain,
        domain,
        status="serving" if _is_serving(ctx, domain) else "idle",
        url=ctx.workspace.gateway.domain_url(domain.name),
        serves=_served(domain).name,
        backend_id=domain.endpoint and domain.endpoint.backend_id,
        runtime_id=domain.endpoint and domain.endpoint.runtime_id,
        application_id=domain.application and domain.application.id,
    )
