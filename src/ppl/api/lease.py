"""Leases: scopes that are kept or discarded whole."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.access.profiles import Capability
from ppl.api.fields import Duration, Name, flag, positional, rest
from ppl.api.operation import Operation, getter, listing
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Named, Page

LeaseName = Annotated[str | None, positional("Its name or id (default: PPL_LEASE).")]
Ttl = Annotated[Duration, flag("How long it lasts from now: 30m, 8h, up to 30d.")]


class LeaseRow(Named, kw_only=True):
    status: Literal["active", "committed", "rolled_back", "expired"]
    team_id: str
    created_by: str
    created_at: datetime
    expires_at: datetime


class Held(Named, kw_only=True):
    kind: str


class Lease(LeaseRow, kw_only=True):
    # What it holds. After a commit or a rollback, what that kept or discarded.
    records: list[Held]


class Create(Change, kw_only=True):
    name: Annotated[Name | None, flag("A name to know it by.")] = None
    ttl: Ttl = "1h"


class RunArguments(Create, kw_only=True):
    keep: Annotated[bool, flag("Commit it if the program succeeds.")] = False
    command: Annotated[list[str], rest("The program to run, and its arguments.")]


class ListLeases(Listing, kw_only=True):
    all: Annotated[bool, flag("Also those that ended in the last 30 days.")] = False


class Get(Request, kw_only=True):
    lease: LeaseName = None


class End(Change, kw_only=True):
    lease: LeaseName = None


class Extend(End, kw_only=True):
    ttl: Ttl = "1h"


CREATE = Operation(
    "lease create",
    Create,
    LeaseRow,
    "Open a scope that owns whatever is made with --lease or PPL_LEASE.",
    "--name trial --ttl 2h",
    capability=Capability.LEASE,
    outcome="Created the lease {name}. What is made in it goes to the trash unless it is committed in time.",
    then="export PPL_LEASE={id}",
)
LIST = listing(
    "lease",
    ListLeases,
    Page[LeaseRow],
    "List the active leases.",
    outcome="No lease is active.",
    then="ppl lease create",
)
GET = getter("lease", Get, Lease, "Show what a lease holds, and when it expires.", "trial")
EXTEND = Operation(
    "lease extend",
    Extend,
    LeaseRow,
    "Give a lease more time.",
    "trial --ttl 1d",
    capability=Capability.LEASE,
    outcome="The lease {name} lasts until {expires_at}.",
)
COMMIT = Operation(
    "lease commit",
    End,
    Lease,
    "End a lease, and keep what it holds.",
    "trial",
    capability=Capability.LEASE,
    outcome="Committed the lease {name}. What it held is kept.",
)
ROLLBACK = Operation(
    "lease rollback",
    End,
    Lease,
    "End a lease, stop what it runs, and move what it holds to the trash.",
    "trial",
    capability=Capability.LEASE,
    outcome="Rolled back the lease {name}. What it held is stopped, or in the trash.",
)
RUN = Operation(
    "lease run",
    Create,
    LeaseRow,
    "Run a program in a new lease, and roll that back however the program ends.",
    "-- ./experiment.sh",
    capability=Capability.LEASE,
    arguments=RunArguments,
    shortcut=False,
    tool=False,
)
