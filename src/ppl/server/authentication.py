"""From a bearer token to a caller. The server's own record of the token decides everything."""

import secrets
from dataclasses import replace
from typing import cast

from sqlalchemy import select, update

from ppl.access import seals
from ppl.access.caller import ANONYMOUS
from ppl.access.profiles import AGENT_PROFILES, Capability, Profile
from ppl.api import server, session
from ppl.errors import PplError
from ppl.services.context import Context
from ppl.services.people import credentials
from ppl.store.people import Token, User


def authenticate(ctx: Context, bearer: str, profile: str, machine_token: str) -> None:
    """Set `ctx.caller`, as far as it is known even when this refuses, so that the refusal can be audited."""
    if profile and profile not in (*AGENT_PROFILES, "human"):
        expected = f"one of {', '.join(AGENT_PROFILES)}"
        raise PplError("usage", f"The profile must be {expected}.", fields={"agent": expected})
    token = None
    if secrets.compare_digest(credentials.digest_of(bearer), credentials.digest_of(machine_token)):
        _on_machine(ctx, may_be_person=not profile)
    else:
        token = _with_token(ctx, bearer)
    if profile:
        _narrow(ctx, cast(Profile, profile), token)


def _with_token(ctx: Context, bearer: str) -> Token | None:
    with ctx.reading():
        token = credentials.find_token(ctx.db, bearer) if bearer else None
        is_active = token is not None and credentials.is_active(token)
        if token and (is_active or ctx.capability is not Capability.PUBLIC):
            ctx.caller = credentials.caller_for(ctx.db, token, ctx.work.peer.terminal)
    if not is_active and ctx.capability is not Capability.PUBLIC:
        raise _not_logged_in("This login or token has ended." if bearer else "You are not logged in.")
    return token if is_active else None


def _on_machine(ctx: Context, *, may_be_person: bool) -> None:
    """Any program of the server's account has this token, agents too, so it opens very little."""
    if ctx.capability is not Capability.PUBLIC and ctx.operation not in (server.STOP, server.RESTORE):
        raise _not_logged_in("You are not logged in.")
    with ctx.reading():
        is_claimed = ctx.db.scalar(select(User.id).limit(1)) is not None
    ctx.caller = replace(ANONYMOUS, user="machine", on_machine=True)
    if may_be_person and not is_claimed:
        # There is no admin yet, and this caller may create one, so treating it as one grants nothing.
        ctx.caller = replace(ctx.caller, profile="human", is_admin=True, commit_until=float("inf"))


def _narrow(ctx: Context, wanted: Profile, token: Token | None) -> None:
    ctx.caller = replace(ctx.caller, profile=ctx.caller.agent_profile(wanted), commit_until=0)
    if token and token.commit_until:
        # An agent is using this login, and must gain nothing by dropping its flag.
        with ctx.workspace.database.writing() as db:
            db.execute(update(Token).where(Token.id == token.id).values(commit_until=0))
    if ctx.operation is session.LOGIN:
        raise seals.sealed("log in", proposable=False)


def _not_logged_in(message: str) -> PplError:
    return PplError("not_logged_in", message, suggestion="ppl login")
