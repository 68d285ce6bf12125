"""Teams, and the users in them."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.access.roles import Role
from ppl.api.fields import Name, Sentence, flag, positional, wire
from ppl.api.operation import administration, getter, listing
from ppl.api.requests import NAME_MATCH, Change, Listing, Request, Search
from ppl.api.results import Named, Page, Result

TeamName = Annotated[str, positional("The team's name or id.", names="team", metavar="TEAM")]
UserName = Annotated[str, positional("The user's name or id.", names="user")]
RoleFlag = Annotated[Role, flag("A maintainer may commit; an admin also manages members.")]
Label = Annotated[Name | None, flag("A label for people.", metavar="TEXT")]
PasswordStdin = Annotated[bool, flag("Read the password from standard input.")]


class TeamRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["active"]
    member_count: int
    created_at: datetime


class Member(Result, kw_only=True):
    user_id: str
    user: str
    role: Role


class Team(TeamRow, kw_only=True):
    members: list[Member]


class Create(Change, kw_only=True):
    name: Annotated[Name, positional("The new team's name.")]
    display_name: Label = None


class Get(Request, kw_only=True):
    target: TeamName


class Delete(Change, kw_only=True):
    target: TeamName


class Update(Change, kw_only=True):
    target: TeamName
    name: Annotated[Name | None, flag("A new name.")] = None
    display_name: Label = None


class RemoveMember(Change, kw_only=True):
    target: TeamName
    user: UserName


class AddMember(Change, kw_only=True):
    target: TeamName
    user: UserName
    role: RoleFlag = "developer"


class UserRow(Result, kw_only=True):
    id: str
    name: str
    status: Literal["active", "disabled"]
    service: bool
    created_at: datetime


class User(UserRow, kw_only=True):
    # Role by team name.
    teams: dict[str, Role]


class UserOptions(Change, kw_only=True):
    name: Annotated[Name, positional("The new user's name.")]
    role: RoleFlag = "developer"
    service: Annotated[bool, flag("For CI: it has no password and never commits.")] = False


class CreateUserArguments(UserOptions, kw_only=True):
    password_stdin: PasswordStdin = False


class CreateUser(UserOptions, kw_only=True):
    password: Annotated[Sentence, wire("Empty for a service user.", step="password")] = ""


class GetUser(Request, kw_only=True):
    user: UserName


class ChangeUser(Change, kw_only=True):
    user: UserName


class PasswordArguments(Change, kw_only=True):
    user: UserName
    password_stdin: PasswordStdin = False


class SetPassword(Change, kw_only=True):
    user: UserName
    password: Annotated[Sentence, wire("The new password.", step="password")]


CREATE = administration("team create", Create, Team, "Make a team.", "search")
LIST = listing("team", Search, Page[TeamRow], "List teams.", matches=NAME_MATCH)
GET = getter("team", Get, Team, "Show a team and its members.", "default")
UPDATE = administration("team update", Update, Team, "Rename a team.", "search --name discovery")
DELETE = administration("team delete", Delete, Named, "Delete a team that owns nothing.", "search")
ADD_MEMBER = administration(
    "team add-member",
    AddMember,
    Team,
    "Add a member, or change a role.",
    "search ci --role developer",
    outcome="{user} is a {role} of {name}.",
)
REMOVE_MEMBER = administration(
    "team remove-member",
    RemoveMember,
    Team,
    "Remove a member.",
    "search ci",
    outcome="{user} has left {name}.",
)

CREATE_USER = administration(
    "user create",
    CreateUser,
    User,
    "Make a user, as a member of the default team or of --team.",
    "ci --service",
    arguments=CreateUserArguments,
    proposable=False,
)
LIST_USERS = listing("user", Listing, Page[UserRow], "List users.")
GET_USER = getter("user", GetUser, User, "Show a user's teams and roles.", "admin")
SET_PASSWORD = administration(
    "user password",
    SetPassword,
    User,
    "Set a password, and end that user's other logins.",
    "admin",
    arguments=PasswordArguments,
    proposable=False,
    outcome="Set the password of {name}.",
)
DISABLE_USER = administration("user disable", ChangeUser, User, "Shut a user and their agents out.", "ci")
ENABLE_USER = administration("user enable", ChangeUser, User, "Let a disabled user log in again.", "ci")
