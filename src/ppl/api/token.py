"""Tokens that a person hands to an agent."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.access.profiles import AgentProfile
from ppl.api.fields import Duration, Name, alone, flag, positional, rest
from ppl.api.operation import administration, getter, listing
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Page, Result

TokenName = Annotated[str, positional("Its name or id.", names="token")]


class TokenRow(Result, kw_only=True):
    id: str
    name: str
    status: Literal["active", "expired", "revoked"]
    profile: str
    user: str
    expires_at: datetime | None
    created_at: datetime


class Issued(TokenRow, kw_only=True):
    token: Annotated[str, alone()]


class Create(Change, kw_only=True):
    profile: Annotated[AgentProfile, flag("The only profile that the token can take.")]
    name: Annotated[Name | None, flag("A name to know it by.")] = None
    ttl: Annotated[Duration, flag("How long it lasts: 30m, 8h, 90d.")] = "8h"
    user: Annotated[str, flag("A service user to act for (default: you).", names="user")] = ""


class CreateNamed(Create, kw_only=True):
    called: Annotated[Name | None, positional("The same as --name.", metavar="NAME")] = None


class RunArguments(Create, kw_only=True):
    command: Annotated[list[str], rest("The program to run, and its arguments.")]


class Get(Request, kw_only=True):
    token: TokenName


class Revoke(Change, kw_only=True):
    token: TokenName


CREATE = administration(
    "token create",
    CreateNamed,
    Issued,
    "Print a token for one agent profile.",
    "nightly --profile ci-cd --user ci --ttl 90d",
    proposable=False,
)
LIST = listing("token", Listing, Page[TokenRow], "List tokens and logins, never their values.")
GET = getter("token", Get, TokenRow, "Show a token's record.", "nightly")
REVOKE = administration("token revoke", Revoke, TokenRow, "End a token now.", "nightly")
RUN_AGENT = administration(
    "agent run",
    Create,
    Issued,
    "End your commit window, and run a program with a token that ends with it.",
    "--profile general -- ./my-agent",
    arguments=RunArguments,
    proposable=False,
    shortcut=False,
)
