"""Secrets, and the seal on starting code that reads them."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping

from ppl.access.seals import Effect
from ppl.api import secret as api
from ppl.api.results import Page, Removed
from ppl.errors import PplError
from ppl.outbound.origins import Origin, RequestPattern
from ppl.runtime.plan import HeldSecret
from ppl.services.common import confinement, lookup
from ppl.services.common.deletion import serves_deletes
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.records import names, uses
from ppl.services.records.views import extended, view
from ppl.store.assets import Secret

_AGENTS_MAY_READ = "An agent's code may read this secret, and so may the agent."
_REPLAY_WORD = (
    "You vouch that these requests are safe to repeat, that no agent can read what this account stores,"
    " and that their bodies cannot make the host pass data on."
)
# A short value would also be masked where a reply holds it by chance.
_FITS_A_HEADER = re.compile(r"[!-~][ -~]{6,}[!-~]")
_HEADER = re.compile(r"(?!(host|range|connection|(content|transfer|accept|proxy)-.*)$)[\w-]+", re.A | re.I)


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.SecretRow:
    team_id = lookup.working_team(ctx)
    secret = Secret(name=request.name, team_id=team_id, agents=request.agents, hosts=[], header="", replay=[])
    _set_terms(secret, request)
    ctx.authorize(Effect(f"create the secret {request.name}", team_id, detail=_terms(secret)))
    confinement.require("make a secret", allow_unconfined=request.allow_unconfined)
    _require_fit(secret, request.value)
    secret.encrypted = ctx.workspace.vault.encrypt(request.value.encode())
    secret.rotated_at = secret.created_at
    lookup.add(ctx, secret)
    if request.agents and not secret.hosts:
        ctx.warn(_AGENTS_MAY_READ)
    return _row(secret)


@serves(api.ROTATE)
def rotate(ctx: Context, request: api.Rotate) -> api.Rotated:
    secret = lookup.owned(ctx, Secret, request.secret)
    ctx.authorize(Effect(f"replace the value of the secret {secret.name}", secret.team_id))
    _require_fit(secret, request.value)
    secret.encrypted, secret.rotated_at = ctx.workspace.vault.encrypt(request.value.encode()), time.time()
    return extended(_row(secret), api.Rotated, restart=_users(ctx, secret))


@serves(api.LIST)
def list_secrets(ctx: Context, request: api.ListSecrets) -> Page[api.SecretRow]:
    return page(ctx, request, Secret, _row)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Secret:
    secret = lookup.find(ctx, Secret, request.secret)
    used_by = uses.described_dependants(ctx.db, ctx.caller, secret.id)
    return extended(_row(secret), api.Secret, header=secret.header, replay=secret.replay, used_by=used_by)


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.SecretRow:
    secret = lookup.owned(ctx, Secret, request.secret)
    wanted = Secret(
        hosts=secret.hosts, header=secret.header, replay=[] if request.no_replay else secret.replay
    )
    wanted.agents = secret.agents if request.agents is None else request.agents
    _set_terms(wanted, request)
    changes = {True: _AGENTS_MAY_READ, False: "Only people may start code with it.", None: ""}
    detail = _terms(wanted) if wanted.hosts else changes[request.agents]
    renaming = f" and rename it {request.name}" if request.name else ""
    gains = tuple(_gains(secret, wanted))
    ctx.authorize(
        Effect(f"change the secret {secret.name}{renaming}", secret.team_id, detail=detail, gains=gains)
    )
    names.update(ctx.db, secret, request.name)
    if request.host:
        _require_fit(wanted, value_of(ctx, secret))
    if secret.agents and not secret.hosts and (wanted.hosts or not wanted.agents):
        ctx.warn("An agent may have read its present value; `ppl secret rotate` replaces it.")
    if (wanted.hosts, wanted.header) != (secret.hosts, secret.header) and (behind := _users(ctx, secret)):
        ctx.warn(f"This takes effect in {', '.join(behind)} after `ppl backend restart`.")
    secret.agents, secret.replay = wanted.agents, wanted.replay
    secret.hosts, secret.header = wanted.hosts, wanted.header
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
        Effect(
            f"let {code} {'use' if secret.hosts else 'read'} the secret {secret.name}",
            secret.team_id,
            proposable=proposable,
        )
        for secret in secrets
        if not secret.agents
    ]


def value_of(ctx: Context, secret: Secret) -> str:
    return ctx.workspace.vault.decrypt(secret.encrypted).decode()


def config_of(ctx: Context, bound: Mapping[str, Secret]) -> dict[str, str]:
    """The parameters' values. One that the proxy holds is empty, until a worker's driver makes a stand-in."""
    return {key: "" if secret.hosts else value_of(ctx, secret) for key, secret in bound.items()}


def masked(ctx: Context, bound: Iterable[Secret]) -> list[str]:
    """The values to mask in output: only those of secrets that the code receives.

    Prefixes are masked too, so masking a secret that the proxy holds would let code guess it piece by piece.
    """
    return [value_of(ctx, secret) for secret in bound if not secret.hosts]


def held(ctx: Context, bound: Mapping[str, Secret]) -> dict[str, HeldSecret]:
    """Those that code never gets, by parameter."""
    return {
        key: HeldSecret(id=each.id, value=value_of(ctx, each), hosts=each.hosts, header=each.header)
        for key, each in bound.items()
        if each.hosts
    }


def _set_terms(secret: Secret, request: api.Create | api.Update) -> None:
    try:
        secret.hosts = sorted({str(Origin.parse(host)) for host in request.host}) or secret.hosts
    except ValueError:
        message = (
            "--host takes HOST or HOST:PORT, with no path or pattern. Write http:// before one without TLS."
        )
        raise PplError("invalid", message) from None
    try:
        secret.replay = sorted({str(RequestPattern.parse(each)) for each in request.replay}) or secret.replay
    except ValueError:
        raise PplError(
            "invalid", "--replay takes a method and a path: 'POST /v1/chat/completions'."
        ) from None
    if not secret.hosts and (request.header or secret.replay):
        raise PplError("invalid", "--header and --replay are for a secret that has a --host.")
    if request.header and not _HEADER.fullmatch(request.header):
        raise PplError("invalid", "--header takes the name of a header for credentials, such as X-Api-Key.")
    if secret.agents and secret.replay:
        raise PplError(
            "invalid",
            "A secret cannot have both --agents and --replay.",
            detail="A replay sends production's data to that account, where an agent could then read it.",
            suggestion="Give agents a key of another account.",
        )
    secret.header = request.header or secret.header or ("Authorization" if secret.hosts else "")


def _require_fit(secret: Secret, value: str) -> None:
    if secret.hosts and not _FITS_A_HEADER.fullmatch(value):
        raise PplError(
            "invalid",
            "A secret with a --host goes into a header, so it must be one line of at least 8 ASCII"
            " characters, with no space at either end.",
        )


def _terms(secret: Secret) -> str:
    """What a person agrees to."""
    if not secret.hosts:
        return _AGENTS_MAY_READ * secret.agents
    terms = f"Code gets a stand-in. The value goes only to {', '.join(secret.hosts)}, in {secret.header}."
    if secret.agents:
        return f"{terms} An agent's code may make any request there with it."
    if secret.replay:
        requests = ", ".join(secret.replay)
        return f"{terms} Unapproved code may send recorded calls there by {requests}. {_REPLAY_WORD}"
    return terms


def _gains(old: Secret, new: Secret) -> Iterator[str]:
    if new.agents and not old.agents:
        yield f"Agents may {'use' if new.hosts else 'read'} the secret {old.name}."
    for host in new.hosts:
        if host not in old.hosts or new.header != old.header:
            yield f"{host} gets the value of the secret {old.name}, in {new.header}."
    for request in new.replay:
        if request not in old.replay:
            yield f"Replays of unapproved code may make the request {request} with the secret {old.name}."


def _users(ctx: Context, secret: Secret) -> list[str]:
    return sorted({deployment.endpoint.name for deployment in uses.deployments_using(ctx.db, secret.id)})


def _row(secret: Secret) -> api.SecretRow:
    return view(api.SecretRow, secret, status="active")
