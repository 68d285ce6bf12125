"""Logins and profiles."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, UnsetType

from ppl.access.profiles import Capability, Profile
from ppl.api.fields import Sentence, alone, flag, positional, rest, wire
from ppl.api.operation import Operation, reader
from ppl.api.requests import Change, Request
from ppl.api.results import Result

# Narrows one call to an agent profile.
PROFILE_HEADER = "Ppl-Profile"
# Where the sender runs. A login that was made with this header commits only with the same value.
TERMINAL_HEADER = "Ppl-Terminal"
# The sender's release, in both directions.
VERSION_HEADER = "Ppl-Version"


class LoginArguments(Request, kw_only=True):
    user: Annotated[str, flag("Default: the last user, or the first admin.", metavar="NAME")] = ""
    password_stdin: Annotated[bool, flag("Read the password from standard input.")] = False
    server: Annotated[str, flag("A shared server to use instead of the embedded one.", metavar="URL")] = ""
    allow_http: Annotated[bool, flag("Allow plain HTTP to a server on another machine.")] = False
    recover: Annotated[bool, flag("Give the recovery code, then a new password.")] = False
    once: Annotated[bool, flag("Run the command after -- as a person, and store nothing.")] = False
    command: Annotated[list[str], rest("With --once, the ppl command to run.")] = []


class Login(Request, kw_only=True):
    """The first login of a workspace makes its admin, and needs the machine's token as its bearer."""

    user: Annotated[Sentence, wire("Empty for the first admin.")] = ""
    password: Annotated[Sentence, wire("With recovery_code, the new password.")]
    recovery_code: Annotated[Sentence, wire("Replaces a forgotten password.")] = ""
    once: Annotated[bool, wire("The token expires with its commit window.")] = False


class Identity(Result, kw_only=True):
    user: str
    profile: Profile
    server: str


class LoggedIn(Identity, kw_only=True):
    commit_until: datetime
    recovery_code: str | UnsetType = UNSET


class Session(LoggedIn, kw_only=True):
    token: str


class Whoami(Identity, kw_only=True):
    # Role by team name.
    teams: dict[str, str]


class Mode(Change, kw_only=True):
    profile: Annotated[Profile | None, positional("Leave it out to see the current one.")] = None


class Orientation(Result, kw_only=True):
    profile: Annotated[Profile, alone()]
    orientation: list[str] | UnsetType = UNSET


class Switched(Orientation, kw_only=True):
    # Set when the old token was revoked for this one.
    token: str | UnsetType = UNSET


class LoggedOut(Result, kw_only=True):
    user: str


LOGIN = Operation(
    "session login",
    Login,
    Session,
    "Log in as a person. The first login creates the workspace.",
    "--once -- proposal approve prp_7k2m9xq4hd",
    typed_as="login",
    capability=Capability.PUBLIC,
    arguments=LoginArguments,
    output=LoggedIn,
    outcome="Logged in as {user} at {server}.",
    then="ppl docs get flows/quickstart",
    tool=False,
)
LOGOUT = Operation(
    "session logout",
    Change,
    LoggedOut,
    "End this login and revoke its token.",
    typed_as="logout",
    capability=Capability.SESSION,
    outcome="Logged out.",
    tool=False,
)
WHOAMI = reader("session whoami", Request, Whoami, "Show the user, profile and server.", typed_as="whoami")
MODE = Operation(
    "session mode",
    Mode,
    Switched,
    "Switch to an agent profile. Only a login with the password leads back.",
    "general",
    typed_as="mode",
    capability=Capability.READ,
    changes_with=("profile", Capability.SESSION),
    output=Orientation,
    tool=False,
    shortcut=False,
)
