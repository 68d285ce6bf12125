"""The record of every change and every refusal."""

from datetime import datetime
from typing import Annotated

from ppl.api.fields import flag, positional
from ppl.api.reads import getter, listing
from ppl.api.requests import Listing, Request
from ppl.api.results import Page, Result


class AuditRow(Result, kw_only=True):
    id: str
    user: str
    profile: str
    operation: str
    target: str
    # "ok", or the error's code.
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


class Get(Request, kw_only=True):
    entry: Annotated[str, positional("The entry's id, or a trace_id.", names="audit")]


LIST = listing("audit", ListAudit, Page[AuditRow], "List changes and refusals.")
GET = getter("audit", Get, AuditEntry, "Show one entry.", "aud_7k2m9xq4hd")
