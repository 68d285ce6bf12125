"""A key for each caller of a backend. Only `create` gives a key's URL, since only its digest is kept."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.deployment import OnRuntime
from ppl.api.fields import Duration, Name, flag, positional
from ppl.api.operation import Operation, getter, listing
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Page, Result

Rate = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,8}/[smhd]$")]
KeyName = Annotated[str, positional("Its name or id.", names="key")]
OfBackend = Annotated[str, flag("Only among this backend's keys.", names="backend")]
OnlyOnRuntime = Annotated[str, flag("Only among the keys on this runtime.", names="runtime")]


class KeyRow(Result, kw_only=True):
    id: str
    name: str
    status: Literal["active", "expired", "revoked"]
    # BACKEND@RUNTIME.
    endpoint: str
    backend_id: str
    runtime_id: str
    rate: str | None
    expires_at: datetime | None
    created_at: datetime


class Created(KeyRow, kw_only=True):
    # Left out in a dry run.
    url: str | UnsetType = UNSET


class Key(KeyRow, kw_only=True):
    created_by: str
    # The calls that were let in, and those that were refused for being past the rate.
    calls: int
    rate_limited: int
    last_used_at: datetime | None


class Create(OnRuntime, kw_only=True):
    name: Annotated[Name, flag("Who will hold it.")]
    rate: Annotated[Rate | None, flag("The most calls: 10/s, 100/m, 500/h, 2000/d (default: any).")] = None
    ttl: Annotated[Duration | None, flag("How long it lasts: 30m, 8h, 90d (default: until revoked).")] = None


class ListKeys(Listing, kw_only=True):
    backend: Annotated[str, positional("Only this backend's keys.", names="backend")] = ""
    runtime: OnlyOnRuntime = ""


class Get(Request, kw_only=True):
    key: KeyName
    backend: OfBackend = ""
    runtime: OnlyOnRuntime = ""


class Revoke(Change, kw_only=True):
    key: KeyName
    backend: OfBackend = ""
    runtime: OnlyOnRuntime = ""


CREATE = Operation(
    "key create",
    Create,
    Created,
    "Give one caller a URL of its own for a backend, shown once.",
    "demo --name mobile --rate 10/s --ttl 30d",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    outcome="Created the key {name} ({id}) for {endpoint}. Its URL is shown only now:",
    then="ppl key get {id}",
)
LIST = listing(
    "key",
    ListKeys,
    Page[KeyRow],
    "List callers' keys, never their URLs.",
    "demo",
    outcome="No keys yet.",
    then="ppl key create BACKEND --name NAME",
)
GET = getter("key", Get, Key, "Show a key and how much it has been used.", "mobile")
REVOKE = Operation(
    "key revoke",
    Revoke,
    KeyRow,
    "End a key now, and cancel its queued jobs.",
    "mobile",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
