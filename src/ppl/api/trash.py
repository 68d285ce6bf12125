"""What was deleted in the last 30 days."""

from datetime import datetime
from typing import Annotated, Literal

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.fields import positional
from ppl.api.operation import Operation, administration, getter, listing
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Named, Page, Result

Item = Annotated[str, positional("The deleted record's name or id.", names="trash")]


class TrashRow(Named, kw_only=True):
    kind: str
    status: Literal["trashed"]
    team_id: str
    deleted_by: str
    deleted_at: datetime
    expires_at: datetime


class Get(Request, kw_only=True):
    item: Item


class Restore(Change, kw_only=True):
    item: Item


class Restored(Named, kw_only=True):
    kind: str


class Emptied(Result, kw_only=True):
    deleted: int


LIST = listing(
    "trash", Listing, Page[TrashRow], "List what can still be restored.", outcome="The trash is empty."
)
GET = getter("trash", Get, TrashRow, "Show who deleted something, and when it expires.", "demo")
RESTORE = Operation(
    "trash restore",
    Restore,
    Restored,
    "Bring back something of a kind that this profile may delete.",
    "demo",
    capability=Capability.RESTORE,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
EMPTY = administration(
    "trash empty",
    Change,
    Emptied,
    "Delete a team's trash for good.",
    "--team search",
    proposable=False,
    outcome="Deleted for good: {deleted}.",
)
