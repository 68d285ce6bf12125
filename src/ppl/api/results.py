"""What results have in common."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType

from ppl.api.fields import Size, alone

Row = TypeVar("Row")
# With --query: how a row was found. A similar name is only a guess.
Match = Literal["exact", "substring", "similar"]

# What a dry run says in place of the status that a deployment would first have.
DRY_STATUSES = {"deploying": "would_deploy", "tearing_down": "would_stop"}


class Result(Struct, kw_only=True):
    """The data of every mutation also holds `warnings`, and `dry_run` when it was one."""


class Page(Struct, Generic[Row]):
    count: int
    items: list[Row]


class Truncated(Result, kw_only=True):
    bytes: Size
    preview: str
    path: str


class Named(Result, kw_only=True):
    id: str
    name: str


class Deleted(Named, kw_only=True):
    kind: str


class Removed(Named, kw_only=True):
    # Every record, where several were named.
    deleted: list[Deleted] | UnsetType = UNSET


class Trashed(Removed, kw_only=True):
    expires_at: datetime


class Content(Result, kw_only=True):
    content: Annotated[str, alone()]


class Link(Result, kw_only=True):
    url: Annotated[str, alone()]


class Saved(Named, kw_only=True):
    path: str


class Download(Named, kw_only=True):
    digest: str
    bytes: int
    # A folder's content is a tar archive.
    is_folder: bool


class Uploaded(Result, kw_only=True):
    upload: str
    digest: str
    bytes: int
