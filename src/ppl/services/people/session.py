"""Logging in and out, and changing profile."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from msgspec import UNSET
from sqlalchemy import select

from ppl.access.authorizer import COMMIT_WINDOW_SECONDS
from ppl.access.caller import Caller
from ppl.access.profiles import AgentProfile
from ppl.api import session as api
from ppl.api.requests import Change, Request
from ppl.errors import PplError
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.people import credentials
from ppl.services.people.accounts import roles_of
from ppl.services.records import names
from ppl.services.records.views import moment
from ppl.services.throttle import Source
from ppl.store.people import Membership, Team, Token, User

_MAY_CHANGE: dict[AgentProfile, str] = {
    "general": "anything that is not sealed",
    "component": "components and files",
    "backend": "backends and files",
    "ci-cd": "components, backends and files, but delete none",
    "application": "applications, and call backends",
}


@serves_slowly(api.LOGIN)
def login(ctx: Context, request: api.Login) -> Callable[[], api.Session]:
    with ctx.reading():
        first = ctx.db.scalar(select(User).order_by(User.seq).limit(1))
        user = ctx.db.scalar(select(User).filter_by(name=names.tidy(request.user))) if request.user else first
    if first is None:
        return _claim(ctx, request)
    # The request may come with an earlier login of the same person, which the new one replaces.
    has_login = user is not None and (ctx.caller.user_id, ctx.caller.profile) == (user.id, "human")
    source = Source(
        ctx.work.peer.address, ctx.work.peer.terminal, is_trusted=has_login or ctx.caller.on_machine
    )
    # What was typed as an unknown user's name may be a password, so it is never recorded.
    ctx.caller = replace(ctx.caller, user_id=user.id if user else "", user=user.name if user else "unknown")
    if not ctx.caller.fixed_profile:
        # An agent that says so was refused before this, so a wrong password is audited as a person's.
        ctx.caller = replace(ctx.caller, profile="human")

    def fits() -> bool:
        return not request.recovery_code and credentials.password_fits(user, request.password)

    # A recovery code is too long to guess, so the right one never waits.
    recovers = credentials.recovery_code_fits(user, request.recovery_code)
    if not (recovers or ctx.workspace.logins.check(ctx.caller.user_id, source, fits)) or user is None:
        raise _wrong(request)
    if user.disabled:
        raise PplError(
            "not_logged_in",
            f"{user.name} is disabled.",
            suggestion=f"Ask an admin to run: ppl user enable {user.id}",
        )
    new_hash = credentials.hash_password(ctx, request.password) if request.recovery_code else None

    def open_login() -> api.Session:
        current = ctx.db.get_one(User, user.seq)
        if (current.password_hash, current.recovery_hash) != (user.password_hash, user.recovery_hash):
            raise _wrong(request)
        if new_hash:
            current.password_hash = new_hash
            credentials.end_logins(ctx.db, current)
        kept = _open_windows(credentials.current_token(ctx)) if has_login and not request.once else {}
        return _session(ctx, request, current, kept, with_recovery_code=new_hash is not None)

    return open_login


def _claim(ctx: Context, request: api.Login) -> Callable[[], api.Session]:
    if not ctx.caller.on_machine:
        raise PplError(
            "forbidden",
            "This server has no admin yet, and its first one is made on its own machine.",
            suggestion="On the server's machine, with its PPL_HOME, run: ppl login",
        )
    password_hash = credentials.hash_password(ctx, request.password)

    def make_admin() -> api.Session:
        if ctx.db.scalar(select(User.id).limit(1)):
            raise PplError("conflict", "Someone else has just made the first admin.", suggestion="ppl login")
        user = names.add(ctx.db, User(name=request.user or "admin", password_hash=password_hash))
        team = ctx.db.scalars(select(Team).where(Team.is_default)).one()
        ctx.db.add(Membership(user=user, team=team, role="admin"))
        return _session(ctx, request, user, {}, with_recovery_code=True)

    return make_admin


def _open_windows(login: Token) -> dict[str, float]:
    """Typing the password at a second terminal must not close the window at the first."""
    windows = (login.windows or {}) if credentials.is_active(login) else {}
    return {
        terminal: until for terminal, until in windows.items() if time.time() < until <= login.commit_until
    }


def _session(
    ctx: Context, request: api.Login, user: User, kept: dict[str, float], *, with_recovery_code: bool
) -> api.Session:
    until = time.time() + COMMIT_WINDOW_SECONDS
    expires_at = until if request.once else None
    windows = (
        kept | {credentials.digest_of(ctx.work.peer.terminal): until} if ctx.work.peer.terminal else None
    )
    token, value = credentials.issue(
        ctx.db, user, "human", "login", commit_until=until, windows=windows, expires_at=expires_at
    )
    ctx.caller = replace(ctx.caller, user_id=user.id, user=user.name, token_id=token.id, profile="human")
    return api.Session(
        user=user.name,
        profile="human",
        server=ctx.workspace.url,
        commit_until=moment(until),
        recovery_code=credentials.renew_recovery_code(user) if with_recovery_code else UNSET,
        token=value,
    )


def _wrong(request: api.Login) -> PplError:
    what = "recovery code" if request.recovery_code else "password"
    return PplError(
        "not_logged_in",
        f"The user or the {what} is wrong.",
        detail="" if request.recovery_code else "`ppl login --recover` replaces a forgotten password.",
        suggestion="ppl login",
    )


@serves(api.LOGOUT)
def logout(ctx: Context, request: Change) -> api.LoggedOut:
    credentials.current_token(ctx).revoked = True
    return api.LoggedOut(user=ctx.caller.user)


@serves(api.WHOAMI)
def whoami(ctx: Context, request: Request) -> api.Whoami:
    teams = dict[str, str](roles_of(ctx, ctx.caller.user_id))
    return api.Whoami(user=ctx.caller.user, profile=ctx.caller.profile, server=ctx.workspace.url, teams=teams)


@serves(api.MODE)
def mode(ctx: Context, request: api.Mode) -> api.Switched:
    if request.profile is None:
        return api.Switched(profile=ctx.caller.profile)
    profile = ctx.caller.agent_profile(request.profile)
    ctx.target = profile
    switched = api.Switched(profile=profile, orientation=_orientation(profile))
    token = credentials.current_token(ctx)
    if token.profile == "human":
        token.revoked = True
        _, switched.token = credentials.issue(
            ctx.db, token.user, profile, "mode", expires_at=token.expires_at
        )
    else:
        token.profile = profile
    return switched


def sealed_for(caller: Caller) -> str:
    if caller.profile != "human":
        return (
            "Releases, protected runtimes and administration: propose those."
            f" You may change {_MAY_CHANGE[caller.profile]}."
        )
    if (minutes := math.ceil((caller.commit_until - time.time()) / 60)) > 0:
        return f"Nothing is sealed for you. In {minutes} min, commit verbs will ask for your password again."
    return "Nothing is sealed for you, but commit verbs will ask for your password."


def _orientation(profile: AgentProfile) -> list[str]:
    return [
        f"You may read everything, and change {_MAY_CHANGE[profile]}.",
        "Releases and protected runtimes are sealed: ppl proposal create --reason TEXT -- COMMAND",
        "Start with `ppl skill`. Every command has --help, and errors suggest the next step.",
    ]
