"""Secrets, and the seal on starting code that reads them."""

import time
from collections.abc import Iterable

from ppl.access.seals import Effect
from ppl.api import secret as api
from ppl.api.results import Page, Removed
from ppl.services.common import confinement, lookup
from ppl.services.common.deletion import serves_deletes
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.records import names, uses
from ppl.services.records.views import extended, view
from ppl.store.assets import Secret

_AGENTS_MAY_READ = "An agent's code may read this secret, and so may the agent."


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.SecretRow:
    team_id = lookup.working_team(ctx)
    ctx.authorize(
        Effect(f"create the secret {request.name}", team_id, detail=_AGENTS_MAY_READ * request.agents)
    )
    confinement.require("make a secret", allow_unconfined=request.allow_unconfined)
    encrypted = ctx.workspace.vault.encrypt(request.value.encode())
    secret = Secret(name=request.name, team_id=team_id, agents=request.agents, encrypted=encrypted)
    secret.rotated_at = secret.created_at
    lookup.add(ctx, secret)
    if request.agents:
        ctx.warn(_AGENTS_MAY_READ)
    return _row(secret)


@serves(api.ROTATE)
def rotate(ctx: Context, request: api.Rotate) -> api.Rotated:
    secret = lookup.owned(ctx, Secret, request.secret)
    ctx.authorize(Effect(f"replace the value of the secret {secret.name}", secret.team_id))
    secret.encrypted, secret.rotated_at = ctx.workspace.vault.encrypt(request.value.encode()), time.time()
    behind = {deployment.endpoint.name for deployment in uses.deployments_using(ctx.db, secret.id)}
    return extended(_row(secret), api.Rotated, restart=sorted(behind))


@serves(api.LIST)
def list_secrets(ctx: Context, request: api.ListSecrets) -> Page[api.SecretRow]:
    return page(ctx, request, Secret, _row)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Secret:
    secret = lookup.find(ctx, Secret, request.secret)
    return extended(
        _row(secret), api.Secret, used_by=uses.described_dependants(ctx.db, ctx.caller, secret.id)
    )


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.SecretRow:
    secret = lookup.owned(ctx, Secret, request.secret)
    detail = {True: _AGENTS_MAY_READ, False: "Only people may start code with it.", None: ""}[request.agents]
    renaming = f" and rename it {request.name}" if request.name else ""
    gains = (f"Agents may read the secret {secret.name}.",) if request.agents and not secret.agents else ()
    ctx.authorize(
        Effect(f"change the secret {secret.name}{renaming}", secret.team_id, detail=detail, gains=gains)
    )
    names.update(ctx.db, secret, request.name)
    if secret.agents and request.agents is False:
        ctx.warn("An agent may have read its present value; `ppl secret rotate` replaces it.")
    if request.agents is not None:
        secret.agents = request.agents
    return _row(secret)


@serves_deletes(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Removed:
    secret = lookup.owned(ctx, Secret, request.secret)
    ctx.authorize(Effect(f"delete the secret {secret.name} for good", secret.team_id))
    uses.require_unused(ctx.db, ctx.caller, secret)
    uses.moved(ctx.db, secret.id, f"The secret {secret.name} was deleted.")
    names.remove(ctx.db, secret)
    return Removed(id=secret.id, name=secret.name)


def effects_of_starting_with(secrets: Iterable[Secret], code: str, *, proposable: bool) -> list[Effect]:
    return [
        Effect(f"let {code} read the secret {secret.name}", secret.team_id, proposable=proposable)
        for secret in secrets
        if not secret.agents
    ]


def value_of(ctx: Context, secret: Secret) -> str:
    return ctx.workspace.vault.decrypt(secret.encrypted).decode()


def _row(secret: Secret) -> api.SecretRow:
    return view(api.SecretRow, secret, status="active")
