"""Secrets. No operation gives a value back."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from ppl.api.fields import Name, flag, positional, wire
from ppl.api.operation import administration, getter, listing
from ppl.api.requests import Change, Listing, Others, Request, Unused
from ppl.api.results import Page, Removed, Result
from ppl.api.runtime import AllowUnconfined

SecretName = Annotated[str, positional("Its name or id.", names="secret")]
Value = Annotated[str, Meta(min_length=1, max_length=65_536), wire("The secret itself.", step="secret")]
Hosts = Annotated[
    list[str],
    Meta(max_length=100),
    flag("Code gets a stand-in, and only this host gets the value.", metavar="HOST[:PORT]"),
]
Header = Annotated[Name | None, flag("The header that carries it to those hosts (default: Authorization).")]
Requests = Annotated[
    list[str],
    Meta(max_length=100),
    flag("Replays may make this request with it. See concepts/replay.", metavar="'METHOD /PATH'"),
]


class SecretRow(Result, kw_only=True):
    id: str
    name: str
    status: Literal["active"]
    agents: bool
    # Empty if code holds the value itself.
    hosts: list[str]
    team_id: str
    rotated_at: datetime
    created_at: datetime


class Secret(SecretRow, kw_only=True):
    header: str
    replay: list[str]
    used_by: list[str]


class Rotated(SecretRow, kw_only=True):
    # The deployments, as BACKEND@RUNTIME, that keep the old value until they are restarted.
    restart: list[str]


class CreateArguments(Change, kw_only=True):
    name: Annotated[Name, positional("The new secret's name.")]
    agents: Annotated[bool, flag("Code that an agent starts may use it.")] = False
    host: Hosts = []
    header: Header = None
    replay: Requests = []
    allow_unconfined: AllowUnconfined = False


class Create(CreateArguments, kw_only=True):
    value: Value


class ListSecrets(Listing, kw_only=True):
    unused: Unused = False


class Get(Request, kw_only=True):
    secret: SecretName


class ChangeSecret(Change, kw_only=True):
    secret: SecretName


class Delete(ChangeSecret, kw_only=True):
    others: Others = []


class Rotate(Change, kw_only=True):
    secret: SecretName
    value: Value


class Update(Change, kw_only=True):
    secret: SecretName
    name: Annotated[Name | None, flag("A new name.")] = None
    agents: Annotated[bool | None, flag("Code that an agent starts may use it.")] = None
    host: Hosts = []
    header: Header = None
    replay: Requests = []
    no_replay: Annotated[bool, flag("Replays may make no request with it.")] = False


CREATE = administration(
    "secret create",
    Create,
    SecretRow,
    "Store a secret, read from standard input or a prompt.",
    "api_key",
    arguments=CreateArguments,
    proposable=False,
    outcome="Stored secret {name} ({id}).",
    then="ppl backend change-parameter BACKEND VERTEX KEY {name}",
)
ROTATE = administration(
    "secret rotate",
    Rotate,
    Rotated,
    "Replace a secret's value, and name the deployments to restart.",
    "api_key",
    arguments=ChangeSecret,
    proposable=False,
)
LIST = listing(
    "secret",
    ListSecrets,
    Page[SecretRow],
    "List secrets, never their values.",
    outcome="No secrets yet.",
    then="ppl secret create NAME",
)
GET = getter("secret", Get, Secret, "Show where a secret is used.", "api_key")
UPDATE = administration(
    "secret update",
    Update,
    SecretRow,
    "Rename a secret, or change who may use it and where it goes.",
    "api_key --no-agents",
)
DELETE = administration("secret delete", Delete, Removed, "Delete secrets for good.", "api_key")
