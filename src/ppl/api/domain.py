"""Host names at which a backend or an application is served to everyone."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import RuntimeFlag
from ppl.api.fields import Name, flag, positional
from ppl.api.operation import Operation, administration, getter, listing
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Page, Result, Trashed

DomainName = Annotated[str, positional("Its host name or id.", names="domain")]


class Domain(Result, kw_only=True):
    id: str
    name: str
    # It is idle, and answers 404, while nothing is deployed behind it.
    status: Literal["serving", "idle"]
    url: str
    # BACKEND@RUNTIME, or the application's name.
    serves: str
    require_key: bool
    backend_id: str | None
    runtime_id: str | None
    application_id: str | None
    team_id: str
    created_at: datetime


class Create(Change, kw_only=True):
    host: Annotated[Name, positional("A name that leads to the gateway, such as shop.example.com.")]
    backend: Annotated[str, flag("The backend to serve there.", names="backend")] = ""
    runtime: RuntimeFlag = ""
    application: Annotated[str, flag("Or the application to serve there.", names="application")] = ""
    require_key: Annotated[bool, flag("Answer only callers that send a key as a bearer token.")] = False


class Get(Request, kw_only=True):
    domain: DomainName


class Delete(Change, kw_only=True):
    domain: DomainName


CREATE = administration(
    "domain create",
    Create,
    Domain,
    "Serve a backend or an application at a host name, with no key in its URL.",
    "shop.example.com --backend shop --runtime production",
    outcome="{name} leads to {serves}.",
    then="ppl docs get concepts/sites",
)
LIST = listing(
    "domain",
    Listing,
    Page[Domain],
    "List domains.",
    outcome="No domains yet.",
    then="ppl docs get concepts/sites",
)
GET = getter("domain", Get, Domain, "Show what a domain serves.", "shop.example.com")
DELETE = Operation(
    "domain delete",
    Delete,
    Trashed,
    "Stop serving at a host name, and move it to the trash.",
    "shop.example.com",
    capability=Capability.ADMINISTER,
    seal=Seal.ALWAYS,
    proposable=True,
)
