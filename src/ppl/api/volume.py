"""Folders that outlast deploys."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, UnsetType, field

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.fields import Size, flag, positional
from ppl.api.operation import Operation, getter, listing
from ppl.api.requests import Change, Request, Search, Unused
from ppl.api.results import Download, Named, Page, Result, Saved, Trashed

VolumeName = Annotated[str, positional("Its name or id.", names="volume")]
Where = Annotated[str, flag("Its runtime, if several have the name.", names="runtime", metavar="RUNTIME")]
AsOf = Annotated[str, flag("A snapshot's id (default: what it holds now).", metavar="ID")]


class VolumeRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["in_use", "unused"]
    runtime: str
    # Whether only a person may read or change it.
    sealed: bool
    team_id: str
    created_at: datetime


class SnapshotRow(Result, kw_only=True):
    id: str
    reason: Literal["manual", "deploy", "replaced"]
    bytes: Size
    created_at: datetime
    # The deployment that it was taken before.
    deployment_id: str | None


class Volume(VolumeRow, kw_only=True):
    # On disk, without its snapshots.
    bytes: Size
    used_by: list[str]
    # Newest first.
    snapshots: list[SnapshotRow]


class Snapshotted(Named, kw_only=True):
    snapshot_id: str


class Filled(Named, kw_only=True):
    runtime: str
    # A snapshot of what it held before, if it existed.
    undo_snapshot_id: str | UnsetType = UNSET


class ListVolumes(Search, kw_only=True):
    runtime: Annotated[str, flag("Only those of this runtime.", names="runtime")] = ""
    unused: Unused = False


class Get(Request, kw_only=True):
    volume: VolumeName
    runtime: Where = ""


class Fetch(Get, kw_only=True):
    snapshot: AsOf = ""


class OnVolume(Change, kw_only=True):
    volume: VolumeName
    runtime: Where = ""


class DownloadArguments(OnVolume, kw_only=True):
    path: Annotated[str, positional("A new or empty folder (default: its name).")] = ""
    snapshot: AsOf = ""


class Restore(OnVolume, kw_only=True):
    snapshot: Annotated[str, flag("A snapshot's id, from `volume get`.", metavar="ID")]


class Copy(Change, kw_only=True):
    volume: VolumeName
    runtime: Where = field(default="", name="from")
    to: Annotated[
        str, flag("The copy's runtime (default: the same).", names="runtime", metavar="RUNTIME")
    ] = ""
    name: Annotated[str, flag("The copy's name (default: the same).")] = ""
    snapshot: AsOf = ""


LIST = listing(
    "volume",
    ListVolumes,
    Page[VolumeRow],
    "List volumes.",
    matches="a substring of name",
    outcome="No volumes yet.",
    then="ppl deploy PATH.py:NAME --volume NAME",
)
GET = getter("volume", Get, Volume, "Show a volume's size, users and snapshots.", "docs")
DOWNLOAD = Operation(
    "volume download",
    Fetch,
    Download,
    "Save a volume's files here.",
    "docs ./docs-copy",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    arguments=DownloadArguments,
    output=Saved,
    download=True,
    outcome="Saved {name} at {path}.",
)
SNAPSHOT = Operation(
    "volume snapshot",
    OnVolume,
    Snapshotted,
    "Keep what a volume holds now.",
    "docs",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
    long=True,
    outcome="Kept {name} as {snapshot_id}.",
)
RESTORE = Operation(
    "volume restore",
    Restore,
    Filled,
    "Put a snapshot back. What it replaces is kept as another.",
    "docs --snapshot snp_0123456789 --yes",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
    long=True,
    outcome="Restored {name} on {runtime}.",
)
COPY = Operation(
    "volume copy",
    Copy,
    Filled,
    "Copy a volume to another runtime or name.",
    "docs --from production --to staging",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
    long=True,
    outcome="Copied it to {name} on {runtime}.",
)
DELETE = Operation(
    "volume delete",
    OnVolume,
    Trashed,
    "Move a volume, with its snapshots, to the trash.",
    "docs --yes",
    capability=Capability.DELETE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
