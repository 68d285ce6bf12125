"""People and service users."""

from collections.abc import Callable

from sqlalchemy import select, update

from ppl.access.roles import Role
from ppl.access.seals import Effect
from ppl.api import team as api
from ppl.api.requests import Listing
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.people import credentials
from ppl.services.records.views import extended, view
from ppl.store.people import Membership, Team, Token, User


@serves_slowly(api.CREATE_USER)
def create(ctx: Context, request: api.CreateUser) -> Callable[[], api.User]:
    kind = "service user" if request.service else "user"
    ctx.authorize(Effect(f"create the {kind} {request.name} as a {request.role}", None))
    if request.service and request.password:
        raise PplError("usage", "A service user has no password.", fields={"password": "not for --service"})
    password_hash = None if request.service else credentials.hash_password(ctx, request.password)

    def add() -> api.User:
        team_id = lookup.working_team(ctx)
        user = lookup.add(ctx, User(name=request.name, password_hash=password_hash))
        ctx.db.add(Membership(user=user, team_id=team_id, role=request.role))
        return _whole(ctx, user)

    return add


@serves(api.LIST_USERS)
def list_users(ctx: Context, request: Listing) -> Page[api.UserRow]:
    if not request.team:
        return page(ctx, request, User, _row)
    members = select(Membership.user_id).filter_by(team_id=lookup.find(ctx, Team, request.team).id)
    return page(ctx, request, User, _row, User.id.in_(members))


@serves(api.GET_USER)
def get(ctx: Context, request: api.GetUser) -> api.User:
    return _whole(ctx, lookup.find(ctx, User, request.user))


@serves(api.SET_PASSWORD)
def set_password(ctx: Context, request: api.SetPassword) -> api.User:
    user = lookup.subject(ctx, User, request.user)
    ctx.authorize(effect_on(ctx, user, f"set the password of {user.name}"))
    if user.is_service:
        raise PplError("invalid", "A service user has no password.", suggestion="ppl token create --help")
    user.password_hash = credentials.hash_password(ctx, request.password)
    credentials.end_logins(ctx.db, user, but=ctx.caller.token_id)
    return _whole(ctx, user)


@serves(api.DISABLE_USER)
def disable(ctx: Context, request: api.ChangeUser) -> api.User:
    user = lookup.subject(ctx, User, request.user)
    ctx.authorize(Effect(f"disable {user.name} and revoke their tokens", None))
    user.disabled = True
    ctx.db.execute(update(Token).where(Token.user_id == user.id).values(revoked=True))
    require_an_admin(ctx)
    return _whole(ctx, user)


@serves(api.ENABLE_USER)
def enable(ctx: Context, request: api.ChangeUser) -> api.User:
    user = lookup.subject(ctx, User, request.user)
    ctx.authorize(Effect(f"enable {user.name}", None))
    user.disabled = False
    return _whole(ctx, user)


def effect_on(ctx: Context, user: User, action: str) -> Effect:
    """Anyone may manage their own credentials. Someone else's take an admin."""
    own_team = next(iter(ctx.caller.roles), None) if user.id == ctx.caller.user_id else None
    return Effect(action, own_team, role="viewer")


def roles_of(ctx: Context, user_id: str) -> dict[str, Role]:
    memberships = select(Team.name, Membership.role).join(Membership).where(Membership.user_id == user_id)
    return dict(ctx.db.execute(memberships.order_by(Team.seq)).all())


def require_an_admin(ctx: Context) -> None:
    admins = select(User.id).join(Membership).join(Team).where(Team.is_default, Membership.role == "admin")
    if ctx.db.scalar(admins.where(~User.disabled, User.password_hash.is_not(None))) is None:
        raise PplError(
            "conflict",
            "This would leave the workspace with no admin who can log in.",
            suggestion="ppl team add-member default USER --role admin",
        )


def _row(user: User) -> api.UserRow:
    return view(api.UserRow, user, status="disabled" if user.disabled else "active", service=user.is_service)


def _whole(ctx: Context, user: User) -> api.User:
    return extended(_row(user), api.User, teams=roles_of(ctx, user.id))
