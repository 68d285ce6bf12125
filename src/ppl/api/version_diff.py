"""What differs between two versions of a component."""

from typing import Annotated

from msgspec import UNSET, UnsetType

from ppl.api.component import ComponentName
from ppl.api.fields import flag, spills
from ppl.api.operation import reader
from ppl.api.proposal import Section
from ppl.api.requests import Request
from ppl.api.results import Named, Truncated


class Diff(Request, kw_only=True):
    component: ComponentName
    version: Annotated[str, flag("The later version (default: the newest).", metavar="VERSION")] = ""
    against: Annotated[str, flag("The earlier one (default: the one before).", metavar="VERSION")] = ""


class Difference(Named, kw_only=True):
    version: int
    # Null for a first version.
    against: int | None
    changes: Annotated[list[Section], spills()] | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


DIFF = reader(
    "component diff",
    Diff,
    Difference,
    "Show what a version changed: types, dependencies and files.",
    "shout_text --against latest",
)
