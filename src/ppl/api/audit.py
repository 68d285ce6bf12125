"""The record of every change and every refusal."""

from datetime import datetime
from typing import Annotated

from ppl.api.fields import flag, positional
from ppl.api.operation import getter, listing
from ppl.api.requests import Listing, Request
from ppl.api.results import Page, Result
from ppl.errors import STATUS_CODES

OUTCOMES = ("ok", "cancelled", *STATUS_CODES)
REFUSALS = tuple(code for code, status in STATUS_CODES.items() if status in (401, 403))
# The fields of requests that hold a name, and are not marked as naming a record that exists.
NAME_FIELDS = ("name", "names", "called", "host")


class AuditRow(Result, kw_only=True):
    id: str
    user: str
    profile: str
    # The names of the token that was used, and of the team that it concerns, if any.
    token: str
    team: str
    operation: str
    target: str
    # "ok", "cancelled" for a deploy that was, or the error's code.
    outcome: str
    trace_id: str
    created_at: datetime


class AuditEntry(AuditRow, kw_only=True):
    detail: str
    team_id: str | None
    token_id: str
    proposal_id: str | None


class ListAudit(Listing, kw_only=True):
    user: Annotated[str, flag("Only this user's.", names="user")] = ""
    outcome: Annotated[str, flag("Only this outcome: ok, sealed, forbidden and so on.")] = ""
    refusals: Annotated[bool, flag("Only what was refused for want of a right or a login.")] = False
    operation: Annotated[str, flag("Only this command, such as 'backend deploy', or all of a noun's.")] = ""
    target: Annotated[str, flag("Only those whose target holds this name or id.")] = ""
    agents: Annotated[bool, flag("Only what agents did.")] = False
    since: Annotated[str, flag("Only from this day or time on, in UTC: 2026-03-02.", metavar="DATE")] = ""
    until: Annotated[str, flag("Only up to this time, or to the end of this day.", metavar="DATE")] = ""


class Get(Request, kw_only=True):
    entry: Annotated[str, positional("The entry's id, or a trace_id.", names="audit")]


LIST = listing("audit", ListAudit, Page[AuditRow], "List changes and refusals.", "--refusals --agents")
GET = getter("audit", Get, AuditEntry, "Show one entry.", "aud_7k2m9xq4hd")
