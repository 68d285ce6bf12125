"""Tokens that people hand to agents."""

import time

from msgspec.structs import replace
from sqlalchemy import ColumnElement, select, true

from ppl.api import token as api
from ppl.api.fields import seconds_in
from ppl.api.requests import Listing
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.common.proposable import fixes_names
from ppl.services.context import Context, serves
from ppl.services.people import credentials
from ppl.services.people.accounts import effect_on
from ppl.services.records import names
from ppl.services.records.views import extended, view
from ppl.store.people import Token, User


@serves(api.CREATE)
def create_named(ctx: Context, request: api.CreateNamed) -> api.Issued:
    if request.called and request.name not in (None, request.called):
        raise PplError("usage", "Give the name once.", fields={"name": "given twice"})
    return create(ctx, replace(request, name=request.called or request.name))


def create(ctx: Context, request: api.Create) -> api.Issued:
    user = lookup.find(ctx, User, request.user or ctx.caller.user_id)
    action = f"issue a {request.profile} token that acts for {user.name} for {request.ttl}"
    ctx.authorize(effect_on(ctx, user, action))
    if user.id != ctx.caller.user_id and not user.is_service:
        raise PplError(
            "forbidden",
            "A token acts for you or for a service user, never for another person.",
            suggestion="ppl user create NAME --service",
        )
    if user.disabled:
        raise PplError("conflict", f"{user.name} is disabled.", suggestion=f"ppl user enable {user.id}")
    name = names.tidy(request.name or "")
    if taken := [token for token in _named(ctx, name) if credentials.is_active(token)]:
        raise PplError(
            "conflict",
            f"There is already a token named {name}.",
            suggestion=f"ppl token revoke {taken[0].id}",
        )
    expires_at = time.time() + seconds_in(request.ttl)
    token, value = credentials.issue(
        ctx.db, user, request.profile, request.profile, name=name, fixed_profile=True, expires_at=expires_at
    )
    lookup.about(ctx, token)
    return extended(_row(token), api.Issued, token=value)


@serves(api.RUN_AGENT)
def run_agent(ctx: Context, request: api.Create) -> api.Issued:
    # The agent shares this terminal and can read the saved login, so stop that login from committing.
    # Under `login --once` it is not the caller's, so also stop every login with a commit window here.
    terminal = credentials.digest_of(ctx.work.peer.terminal)
    for login in ctx.db.scalars(select(Token).where(Token.commit_until > time.time())):
        if login.id == ctx.caller.token_id or terminal in (login.windows or {}):
            login.commit_until = 0
    return create(ctx, request)


@serves(api.LIST)
def list_tokens(ctx: Context, request: Listing) -> Page[api.TokenRow]:
    return page(ctx, request, Token, _row, _visible(ctx))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.TokenRow:
    return _row(find(ctx, request.token))


@serves(api.REVOKE)
def revoke(ctx: Context, request: api.Revoke) -> api.TokenRow:
    token = find(ctx, request.token)
    lookup.about(ctx, token)
    ctx.authorize(effect_on(ctx, token.user, f"revoke the token {token.name} of {token.user.name}"))
    token.revoked = True
    return _row(token)


@fixes_names(api.REVOKE)
def _fix_token(ctx: Context, request: api.Revoke) -> api.Revoke:
    return replace(request, token=find(ctx, request.token).id)


def find(ctx: Context, reference: str) -> Token:
    """A name is free again once its token has ended, so it means the active one, or else the newest."""
    found = _named(ctx, names.tidy(reference))
    if not found:
        # Someone may have pasted the token itself, which must not be repeated into a log.
        raise lookup.missing("token", reference[:16])
    active = [token for token in found if credentials.is_active(token)]
    if len(active) > 1:
        raise lookup.ambiguous("token", reference, [token.id for token in active])
    return (active or found)[0]


def _named(ctx: Context, reference: str) -> list[Token]:
    found = select(Token).where((Token.id == reference) | (Token.name == reference), _visible(ctx))
    return list(ctx.db.scalars(found.order_by(Token.seq.desc())))


def _visible(ctx: Context) -> ColumnElement[bool]:
    return true() if ctx.caller.is_admin else Token.user_id == ctx.caller.user_id


def _row(token: Token) -> api.TokenRow:
    return view(
        api.TokenRow,
        token,
        status="active" if credentials.is_active(token) else "revoked" if token.revoked else "expired",
        user=token.user.name,
    )
