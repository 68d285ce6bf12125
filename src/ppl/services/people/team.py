"""Teams and their members."""

from sqlalchemy import func, select

from ppl.access.seals import Effect
from ppl.api import team as api
from ppl.api.requests import Search
from ppl.api.results import Named, Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.people.user import require_an_admin
from ppl.services.records import names
from ppl.services.records.views import extended, view
from ppl.store import search
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Secret
from ppl.store.backends import Backend
from ppl.store.people import Membership, Team, User
from ppl.store.webhooks import Webhook


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.Team:
    ctx.authorize(Effect(f"create the team {request.name}", None))
    team = lookup.add(ctx, Team(name=request.name, display_name=request.display_name))
    ctx.db.add(Membership(user_id=ctx.caller.user_id, team=team, role="admin"))
    return _whole(ctx, team)


@serves(api.LIST)
def list_teams(ctx: Context, request: Search) -> Page[api.TeamRow]:
    return page(ctx, request, Team, lambda team: _row(ctx, team))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Team:
    return _whole(ctx, lookup.find(ctx, Team, request.target))


@serves(api.UPDATE)
def update(ctx: Context, request: api.Update) -> api.Team:
    team = lookup.subject(ctx, Team, request.target)
    new = request.name or request.display_name or team.name
    ctx.authorize(Effect(f"rename the team {team.name} to {new}", team.id, "admin"))
    names.update(ctx.db, team, request.name, request.display_name)
    return _whole(ctx, team)


@serves(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Named:
    team = lookup.subject(ctx, Team, request.target)
    ctx.authorize(Effect(f"delete the team {team.name}", None))
    if team.is_default:
        raise PplError("conflict", "The default team cannot be deleted.", suggestion="ppl team list")
    for kind in (Application, Backend, Component, File, Secret, Webhook):
        if owned := ctx.db.scalars(select(kind).where(kind.team_id == team.id).limit(20)).all():
            is_trash = all(record.trashed_at for record in owned)
            raise PplError(
                "in_use",
                f"The team {team.name} still owns a {kind.noun}{', in the trash' if is_trash else ''}.",
                detail=", ".join(record.name for record in owned),
                suggestion=f"ppl {'trash empty' if is_trash else kind.noun + ' list'} --team {team.id}",
            )
    search.forget(ctx.db, team)
    ctx.db.delete(team)
    return Named(id=team.id, name=team.name)


@serves(api.ADD_MEMBER)
def add_member(ctx: Context, request: api.AddMember) -> api.Team:
    team, user = lookup.subject(ctx, Team, request.target), lookup.find(ctx, User, request.user)
    ctx.authorize(
        Effect(f"give {user.name} the {request.role} role in the team {team.name}", team.id, "admin")
    )
    ctx.db.merge(Membership(user_id=user.id, team_id=team.id, role=request.role))
    require_an_admin(ctx)
    return _whole(ctx, team)


@serves(api.REMOVE_MEMBER)
def remove_member(ctx: Context, request: api.RemoveMember) -> api.Team:
    team, user = lookup.subject(ctx, Team, request.target), lookup.find(ctx, User, request.user)
    ctx.authorize(Effect(f"remove {user.name} from the team {team.name}", team.id, "admin"))
    membership = ctx.db.get(Membership, (user.id, team.id))
    if membership is None:
        raise lookup.missing(f"member of {team.name} named", user.name, suggestion=f"ppl team get {team.id}")
    ctx.db.delete(membership)
    require_an_admin(ctx)
    return _whole(ctx, team)


def _row(ctx: Context, team: Team) -> api.TeamRow:
    return view(
        api.TeamRow,
        team,
        status="active",
        member_count=ctx.db.scalar(select(func.count()).where(Membership.team_id == team.id)) or 0,
    )


def _whole(ctx: Context, team: Team) -> api.Team:
    found = select(User.id, User.name, Membership.role).join(Membership).where(Membership.team_id == team.id)
    members = [
        api.Member(user_id=user_id, user=name, role=role)
        for user_id, name, role in ctx.db.execute(found.order_by(User.seq))
    ]
    return extended(_row(ctx, team), api.Team, members=members)
