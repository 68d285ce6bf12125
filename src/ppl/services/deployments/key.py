"""Creating, reading and revoking callers' keys."""

import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, select

from ppl import limits
from ppl.api import key as api
from ppl.api.fields import seconds_in
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.runtime import key_uses
from ppl.runtime.routes import digest_of
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.common.proposable import Previewer, fixes_names, previews
from ppl.services.context import Context, serves
from ppl.services.deployments import endpoints
from ppl.services.records import names
from ppl.services.records.views import extended, moment, view
from ppl.store.backends import Backend
from ppl.store.deployments import CallerKey, Endpoint, Runtime


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.Created:
    backend, runtime = endpoints.place(ctx, request)
    action = f"create the key {request.name} for {backend.name}"
    ctx.authorize(*endpoints.effects_of_changing(backend, runtime, action))
    if (endpoint := endpoints.find(ctx, backend, runtime)) is None:
        raise endpoints.not_deployed(backend, runtime)
    name, others = names.usable(request.name), active_keys(ctx, endpoint)
    if taken := next((key for key in others if key.name == name), None):
        message = f"{endpoint.name} already has a key named {name}."
        raise PplError("conflict", message, suggestion=f"ppl key get {taken.id}", fields={"name": "taken"})
    limits.KEYS.check(len(others) + 1, f"One more key for {endpoint.name}")
    secret = endpoints.new_key()
    key = CallerKey(
        endpoint=endpoint,
        name=name,
        digest=digest_of(secret),
        rate=request.rate,
        expires_at=time.time() + seconds_in(request.ttl) if request.ttl else None,
        created_by=ctx.caller.user,
        made_by_agent=ctx.caller.is_agent,
    )
    ctx.db.add(key)
    _changed(ctx, key)
    created = extended(_row(key), api.Created)
    return created if request.dry_run else replace(created, url=ctx.workspace.gateway.url(secret))


@serves(api.LIST)
def list_keys(ctx: Context, request: api.ListKeys) -> Page[api.KeyRow]:
    return page(ctx, request, CallerKey, _row, _among(ctx, request))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Key:
    key = _find(ctx, request)
    ctx.workspace.gateway.save_key_uses()
    uses = key_uses.of_key(ctx.workspace.home, key.endpoint_id, key.id)
    return extended(
        _row(key),
        api.Key,
        created_by=key.created_by,
        calls=uses.calls,
        rate_limited=uses.refused,
        last_used_at=moment(uses.last_at) if uses.last_at else None,
    )


@serves(api.REVOKE)
def revoke(ctx: Context, request: api.Revoke) -> api.KeyRow:
    key = _find(ctx, request)
    backend, runtime = key.endpoint.backend, key.endpoint.runtime
    ctx.caller.require_role(backend.team_id, "developer")
    _changed(ctx, key)
    action, detail = f"revoke the key {key.name} of {backend.name}", "Its URL stops working at once."
    ctx.authorize(*endpoints.effects_of_changing(backend, runtime, action, detail))
    key.is_revoked = True
    return _row(key)


@fixes_names(api.REVOKE)
def _fix_key(ctx: Context, request: api.Revoke) -> api.Revoke:
    return replace(request, key=_find(ctx, request).id, backend="", runtime="")


@previews(api.REVOKE)
def _preview(previewer: Previewer, request: api.Revoke, run: Callable[[], Any]) -> None:
    previewer.affects(run().backend_id)


def active_keys(ctx: Context, endpoint: Endpoint) -> list[CallerKey]:
    keys = select(CallerKey).filter_by(endpoint_id=endpoint.id, is_revoked=False).order_by(CallerKey.seq)
    return [key for key in ctx.db.scalars(keys) if key.status == "active"]


def _changed(ctx: Context, key: CallerKey) -> None:
    ctx.target, ctx.team_id = f"{key.name} ({key.id})", key.endpoint.backend.team_id
    ctx.then(ctx.workspace.rollouts.publish_routes)


def _among(ctx: Context, request: api.ListKeys | api.Get | api.Revoke) -> ColumnElement[bool]:
    """The keys of the backends that the caller may see, narrowed as the request asks."""
    wanted = (
        select(Endpoint.id)
        .join(Endpoint.backend)
        .where(lookup.named_or_in_scope(ctx, Backend, request.backend))
    )
    if request.runtime:
        wanted = wanted.where(Endpoint.runtime_id == lookup.find(ctx, Runtime, request.runtime).id)
    return CallerKey.endpoint_id.in_(wanted)


def _find(ctx: Context, request: api.Get | api.Revoke) -> CallerKey:
    """A name means the key that still works, since an ended key's name can be used again."""
    reference = names.tidy(request.key)
    named = select(CallerKey).where((CallerKey.id == reference) | (CallerKey.name == reference))
    found = ctx.db.scalars(named.where(_among(ctx, request)).order_by(CallerKey.seq.desc())).all()
    found = [key for key in found if key.status == "active"] or found
    if not found:
        raise lookup.missing("key", reference)
    if len({key.endpoint_id for key in found}) > 1:
        error = lookup.ambiguous("key", reference, [key.id for key in found])
        error.detail = "\n".join(f"{key.id} ({key.endpoint.name})" for key in found[:20])
        raise error
    return found[0]


def _row(key: CallerKey) -> api.KeyRow:
    return view(
        api.KeyRow,
        key,
        endpoint=key.endpoint.name,
        backend_id=key.endpoint.backend_id,
        runtime_id=key.endpoint.runtime_id,
        expires_at=moment(key.expires_at) if key.expires_at else None,
    )
