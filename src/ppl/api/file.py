"""Files and folders that graphs bind."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, UnsetType

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.fields import Name, Size, flag, positional, spills, wire
from ppl.api.operation import Operation, getter, listing
from ppl.api.requests import Change, Others, Request, Search, Unused
from ppl.api.results import Download, Page, Result, Saved, Trashed, Truncated

FileName = Annotated[str, positional("Its name or id.", names="file")]


class FileRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["ready"]
    type: str
    bytes: Size
    team_id: str
    created_at: datetime
    # The first line of its readme.
    description: str


class StoredFile(FileRow, kw_only=True):
    digest: str
    is_folder: bool


class File(StoredFile, kw_only=True):
    used_by: list[str]
    read_me: Annotated[str, spills()] | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


class UploadOptions(Change, kw_only=True):
    type: Annotated[str, flag("onnx, weights, csv, json, text, image, binary and so on.")]
    readme: Annotated[
        str, flag("What it holds, or @PATH of a file that says so.", metavar="TEXT", step="readme")
    ]


class UploadArguments(UploadOptions, kw_only=True):
    path: Annotated[str, positional("A file or a folder.")]
    name: Annotated[Name | None, flag("Default: the last part of the path.")] = None


class Upload(UploadOptions, kw_only=True):
    upload: Annotated[str, wire("The uploaded content; a tar archive for a folder.", step="stored file")]
    name: Annotated[Name, wire("Its name in the workspace.")]
    filename: Annotated[Name | None, wire("Its name on disk (default: its name).")] = None
    is_folder: Annotated[bool, wire("Whether the content is a packed folder.")] = False


class ListFiles(Search, kw_only=True):
    unused: Unused = False


class Get(Request, kw_only=True):
    file: FileName


class DownloadArguments(Change, kw_only=True):
    file: FileName
    path: Annotated[str, positional("Where to put it (default: its name on disk).")] = ""
    output: Annotated[str, flag("The same as PATH.", metavar="PATH")] = ""


class Update(Change, kw_only=True):
    file: FileName
    name: Annotated[Name | None, flag("A new name.")] = None
    display_name: Annotated[Name | None, flag("A new label.", metavar="TEXT")] = None
    readme: Annotated[str | None, flag("A new readme, or @PATH.", metavar="TEXT", step="readme")] = None


class Delete(Change, kw_only=True):
    file: FileName
    others: Others = []


UPLOAD = Operation(
    "file upload",
    Upload,
    StoredFile,
    "Store a file or a folder, once by its content.",
    "notes.txt --type text --readme 'One note a line'",
    capability=Capability.CHANGE_FILE,
    arguments=UploadArguments,
    upload=limits.FILE,
    outcome="Stored {name} ({id}).",
    then="ppl backend add-file BACKEND VERTEX {name}",
)
DOWNLOAD = Operation(
    "file download",
    Get,
    Download,
    "Save a stored file or folder here.",
    "notes.txt copy.txt",
    capability=Capability.READ,
    arguments=DownloadArguments,
    output=Saved,
    download=True,
    outcome="Saved {name} at {path}.",
)
LIST = listing(
    "file",
    ListFiles,
    Page[FileRow],
    "List files.",
    matches="a substring of display_name or read_me",
    outcome="No files yet.",
    then="ppl file upload PATH --type TYPE --readme TEXT",
)
GET = getter("file", Get, File, "Show a file's record and readme.", "notes.txt")
UPDATE = Operation(
    "file update",
    Update,
    StoredFile,
    "Rename or describe a file. Its content never changes.",
    "notes.txt --readme @about.md",
    capability=Capability.CHANGE_FILE,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
DELETE = Operation(
    "file delete",
    Delete,
    Trashed,
    "Move files to the trash.",
    "notes.txt --yes",
    capability=Capability.DELETE_FILE,
)
