"""Users, teams and their members."""

from collections.abc import Callable

from sqlalchemy import func, select, update

from ppl.access.roles import Role
from ppl.access.seals import Effect
from ppl.api import team as api
from ppl.api.requests import Listing, Search
from ppl.api.results import Named, Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.people import credentials
from ppl.services.records import names
from ppl.services.records.views import extended, view
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Secret
from ppl.store.backends import Backend
from ppl.store.domains import Domain
from ppl.store.people import Membership, Team, Token, User
from ppl.store.volumes import Volume
from ppl.store.webhooks import Webhook


@serves_slowly(api.CREATE_USER)
def create_user(ctx: Context, request: api.CreateUser) -> Callable[[], api.User]:
    kind = "service user" if request.service else "user"
    ctx.authorize(Effect(f"create the {kind} {request.name} as a {request.role}", None))
    if request.service and request.password:
        raise PplError("usage", "A service user has no password.", fields={"password": "not for --service"})
    password_hash = None if request.service else credentials.hash_password(ctx, request.password)

    def add() -> api.User:
        team_id = lookup.working_team(ctx)
        user = lookup.add(ctx, User(name=request.name, password_hash=password_hash))
        ctx.db.add(Membership(user=user, team_id=team_id, role=request.role))
        return _whole_user(ctx, user)

    return add


@serves(api.LIST_USERS)
def list_users(ctx: Context, request: Listing) -> Page[api.UserRow]:
    if not request.team:
        return page(ctx, request, User, _user_row)
    members = select(Membership.user_id).filter_by(team_id=lookup.find(ctx, Team, request.team).id)
    return page(ctx, request, User, _user_row, User.id.in_(members))


@serves(api.GET_USER)
def get_user(ctx: Context, request: api.GetUser) -> api.User:
    return _whole_user(ctx, lookup.find(ctx, User, request.user))


@serves(api.SET_PASSWORD)
def set_password(ctx: Context, request: api.SetPassword) -> api.User:
    user = lookup.subject(ctx, User, request.user)
    ctx.authorize(effect_on(ctx, user, f"set the password of {user.name}"))
    if user.is_service:
        raise PplError("invalid", "A service user has no password.", suggestion="ppl token create --help")
    user.password_hash = credentials.hash_password(ctx, request.password)
    credentials.end_logins(ctx.db, user, but=ctx.caller.token_id)
    return _whole_user(ctx, user)


@serves(api.DISABLE_USER)
def disable(ctx: Context, request: api.ChangeUser) -> api.User:
    user = lookup.subject(ctx, User, request.user)
    ctx.authorize(Effect(f"disable {user.name} and revoke their tokens", None))
    user.disabled = True
    ctx.db.execute(update(Token).where(Token.user_id == user.id).values(revoked=True))
    require_an_admin(ctx)
    return _whole_user(ctx, user)


@serves(api.ENABLE_USER)
def enable(ctx: Context, request: api.ChangeUser) -> api.User:
    user = lookup.subject(ctx, User, request.user)
    ctx.authorize(Effect(f"enable {user.name}", None))
    user.disabled = False
    return _whole_user(ctx, user)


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


def _user_row(user: User) -> api.UserRow:
    return view(api.UserRow, user, status="disabled" if user.disabled else "active", service=user.is_service)


def _whole_user(ctx: Context, user: User) -> api.User:
    return extended(_user_row(user), api.User, teams=roles_of(ctx, user.id))


@serves(api.CREATE)
def create_team(ctx: Context, request: api.Create) -> api.Team:
    ctx.authorize(Effect(f"create the team {request.name}", None))
    team = lookup.add(ctx, Team(name=request.name, display_name=request.display_name))
    ctx.db.add(Membership(user_id=ctx.caller.user_id, team=team, role="admin"))
    return _whole_team(ctx, team)


@serves(api.LIST)
def list_teams(ctx: Context, request: Search) -> Page[api.TeamRow]:
    return page(ctx, request, Team, lambda team: _team_row(ctx, team))


@serves(api.GET)
def get_team(ctx: Context, request: api.Get) -> api.Team:
    return _whole_team(ctx, lookup.find(ctx, Team, request.target))


@serves(api.UPDATE)
def update_team(ctx: Context, request: api.Update) -> api.Team:
    team = lookup.subject(ctx, Team, request.target)
    new = request.name or request.display_name or team.name
    ctx.authorize(Effect(f"rename the team {team.name} to {new}", team.id, "admin"))
    names.update(ctx.db, team, request.name, request.display_name)
    return _whole_team(ctx, team)


@serves(api.DELETE)
def delete_team(ctx: Context, request: api.Delete) -> Named:
    team = lookup.subject(ctx, Team, request.target)
    ctx.authorize(Effect(f"delete the team {team.name}", None))
    if team.is_default:
        raise PplError("conflict", "The default team cannot be deleted.", suggestion="ppl team list")
    for kind in (Application, Backend, Component, Domain, File, Secret, Volume, Webhook):
        if owned := ctx.db.scalars(select(kind).where(kind.team_id == team.id).limit(20)).all():
            is_trash = all(record.trashed_at for record in owned)
            raise PplError(
                "in_use",
                f"The team {team.name} still owns a {kind.noun}{', in the trash' if is_trash else ''}.",
                detail=", ".join(record.name for record in owned),
                suggestion=f"ppl {'trash empty' if is_trash else kind.noun + ' list'} --team {team.id}",
            )
    names.remove(ctx.db, team)
    return Named(id=team.id, name=team.name)


@serves(api.ADD_MEMBER)
def add_member(ctx: Context, request: api.AddMember) -> api.Team:
    team, user = lookup.subject(ctx, Team, request.target), lookup.find(ctx, User, request.user)
    ctx.authorize(
        Effect(f"give {user.name} the {request.role} role in the team {team.name}", team.id, "admin")
    )
    ctx.db.merge(Membership(user_id=user.id, team_id=team.id, role=request.role))
    require_an_admin(ctx)
    return _whole_team(ctx, team)


@serves(api.REMOVE_MEMBER)
def remove_member(ctx: Context, request: api.RemoveMember) -> api.Team:
    team, user = lookup.subject(ctx, Team, request.target), lookup.find(ctx, User, request.user)
    ctx.authorize(Effect(f"remove {user.name} from the team {team.name}", team.id, "admin"))
    membership = ctx.db.get(Membership, (user.id, team.id))
    if membership is None:
        raise lookup.missing(f"member of {team.name} named", user.name, suggestion=f"ppl team get {team.id}")
    ctx.db.delete(membership)
    require_an_admin(ctx)
    return _whole_team(ctx, team)


def _team_row(ctx: Context, team: Team) -> api.TeamRow:
    return view(
        api.TeamRow,
        team,
        status="active",
        member_count=ctx.db.scalar(select(func.count()).where(Membership.team_id == team.id)) or 0,
    )


def _whole_team(ctx: Context, team: Team) -> api.Team:
    found = select(User.id, User.name, Membership.role).join(Membership).where(Membership.team_id == team.id)
    members = [
        api.Member(user_id=user_id, user=name, role=role)
        for user_id, name, role in ctx.db.execute(found.order_by(User.seq))
    ]
    return extended(_team_row(ctx, team), api.Team, members=members)
