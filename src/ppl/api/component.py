"""Components and their versions."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, UnsetType, field

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.calls import CallOutput, CallResult, DataFlag, FileFlag, UploadName, null
from ppl.api.fields import Json, Name, Sentence, flag, positional, spills, wire
from ppl.api.operation import Operation, getter, listing, reader
from ppl.api.requests import SIMILAR_MATCH, Change, Limited, Others, Request, SimilarSearch
from ppl.api.results import Download, Match, Page, Result, Saved, Trashed, Truncated

Status = Literal["prerelease", "released"]
ComponentName = Annotated[str, positional("Its name or id.", names="component")]
VersionFlag = Annotated[str, flag("A version's id, number or tag.", metavar="VERSION")]
Folder = Annotated[str, positional("A function or class, or a component's folder.", metavar="PATH.py:NAME")]
Package = Annotated[str, wire("The uploaded folder or project.", step="component source")]
Entry = Annotated[str, wire("For a project: PATH.py:NAME, from its root.")]
Project = Annotated[str, Meta(max_length=255), wire("For a project: its folder, as PARENT/NAME or NAME.")]
MARK_PATTERN, MOST_MARKS = r"^[a-z]{1,10}:\w{1,40}$(?!\n)", 100
MarkList = Annotated[list[Annotated[str, Meta(pattern=MARK_PATTERN)]], Meta(max_length=MOST_MARKS)]
Marks = Annotated[MarkList, wire("For a project: KIND:HASH values that tell it from other projects.")]
Replace = Annotated[bool, flag("Replace another project's function of the same name.")]
Upgrade = Annotated[bool, flag("Move dependencies to the newest versions that fit.")]


class Git(Result, kw_only=True):
    commit: Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}$(?!\n)")]
    clean: bool


GitState = Annotated[Git | None, wire("The commit that the source is at, and whether it differs from that.")]


class ComponentRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Status
    signature: str
    team_id: str
    versions: int
    created_at: datetime
    # In a list, only its first line.
    description: str
    match: Match | UnsetType = UNSET


class VersionRow(Result, kw_only=True):
    id: str
    component_id: str
    number: int
    status: Status
    digest: str
    tags: list[str]
    created_by: str
    created_at: datetime
    # Only for a version that was published from a git repository.
    git_commit: str | UnsetType = UNSET
    git_clean: bool | UnsetType = UNSET


class Parameter(Result, kw_only=True):
    type: str
    required: bool
    default: Json = None
    secret: bool = False
    description: str = ""


class FileSlot(Result, kw_only=True):
    file_types: list[str]
    config_key: str
    optional: bool


class TestReport(Result, kw_only=True):
    passed: int
    cases: list[str]


class Published(VersionRow, kw_only=True):
    name: str
    signature: str
    tests_passed: int
    # The newest prerelease had this content already, so no version was made.
    unchanged: bool | UnsetType = UNSET


class Replaced(Result, kw_only=True):
    digest: str
    created_by: str
    created_at: datetime


class Component(ComponentRow, kw_only=True):
    """With the version that a bare name pins."""

    used_by: list[str]
    version_id: str
    input_types: list[str]
    output_types: list[str]
    parameters: dict[str, Parameter]
    files: dict[str, FileSlot]
    read_me: Annotated[str, spills()] | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET
    # With `--version` the rest is added, and `id`, `status` and `created_at` are the version's.
    component_id: str | UnsetType = UNSET
    number: int | UnsetType = UNSET
    digest: str | UnsetType = UNSET
    tags: list[str] | UnsetType = UNSET
    created_by: str | UnsetType = UNSET
    git_commit: str | UnsetType = UNSET
    git_clean: bool | UnsetType = UNSET
    manifest: dict[str, Json] | UnsetType = UNSET
    dependencies: list[str] | UnsetType = UNSET
    tests: TestReport | UnsetType = UNSET
    # Earlier content that an overwrite replaced, oldest first.
    history: list[Replaced] | UnsetType = UNSET


class Init(Change, kw_only=True):
    name: Annotated[Name, positional("The component's name, and its new folder's.")]
    dir: Annotated[str, flag("Write it here instead.")] = ""


class Initialised(Result, kw_only=True):
    name: str
    path: str
    files: list[str]


class Trial(Change, kw_only=True):
    secret: Annotated[list[str], flag("Bind a secret parameter while it runs.", metavar="KEY=NAME")] = []
    upgrade: Upgrade = False


class TestArguments(Trial, kw_only=True):
    dir: Folder = "."


class Test(Trial, kw_only=True):
    package: Package
    entry: Entry = ""


class PublishOptions(Trial, kw_only=True):
    overwrite: Annotated[str, flag("Replace this release's content (sealed).", metavar="VERSION")] = ""
    replace: Replace = False


class PublishArguments(PublishOptions, kw_only=True):
    dir: Folder = "."


class Publish(PublishOptions, kw_only=True):
    package: Package
    entry: Entry = ""
    name: Annotated[Name | None, wire("For a function: a name in place of its own.")] = None
    project: Project = ""
    marks: Marks = []
    git: GitState = None


class RunOptions(Trial, kw_only=True):
    param: Annotated[list[str], flag("Set a parameter.", metavar="KEY=VALUE")] = []
    bind: Annotated[list[str], flag("Bind an uploaded file.", metavar="SLOT=FILE")] = []


class RunArguments(RunOptions, kw_only=True):
    dir: Folder = "."
    data: DataFlag = None
    file: FileFlag = None


class Run(RunOptions, kw_only=True):
    data: Annotated[Raw, wire("The input; an array of them for several inputs.", step="input")] = field(
        default_factory=null
    )
    upload: Annotated[str, wire("An uploaded raw input, instead of data.")] = ""
    filename: UploadName = ""
    package: Package
    entry: Entry = ""


class PromoteArguments(Change, kw_only=True):
    component: Annotated[
        str,
        positional(
            "Its name, id, ./folder or PATH.py:NAME (default: this folder).",
            names="component",
            step="component name",
        ),
    ] = ""
    version: VersionFlag = ""


class Promote(PromoteArguments, kw_only=True):
    project: Project = ""
    marks: Marks = []


class ListComponents(SimilarSearch, kw_only=True):
    accepts: Annotated[str, flag("Only those with an input that fits.", metavar="TYPE")] = ""
    produces: Annotated[str, flag("Only those with an output that fits.", metavar="TYPE")] = ""


class Get(Request, kw_only=True):
    component: ComponentName
    version: VersionFlag = ""


class Versions(Limited, kw_only=True):
    component: ComponentName


class PullArguments(Change, kw_only=True):
    component: ComponentName
    dir: Annotated[str, positional("A new or empty folder (default: its name).")] = ""
    version: VersionFlag = ""


class Source(Download, kw_only=True):
    # PATH.py:NAME inside it, or empty for a folder with a component.yml.
    entry: str
    # With these, a copy is published as the same project.
    marks: list[str]


class Pulled(Saved, kw_only=True):
    # What to give `component publish`: the folder, or PATH.py:NAME inside it.
    source: str


class Update(Change, kw_only=True):
    component: ComponentName
    name: Annotated[Name | None, flag("A new name.")] = None
    display_name: Annotated[Name | None, flag("A new label.", metavar="TEXT")] = None
    description: Annotated[Sentence | None, flag("What it does.", metavar="TEXT")] = None


class Delete(Change, kw_only=True):
    component: ComponentName
    others: Others = []


INIT = Operation(
    "component init",
    Init,
    Initialised,
    "Write a working component folder.",
    "shout",
    capability=Capability.CHANGE_COMPONENT,
    served=False,
    outcome="Wrote a working component in {path}/.",
    then="ppl component run {path} --data '\"hello\"'",
)
RUN = Operation(
    "component run",
    Run,
    CallResult,
    "Try a function or folder on one input, with no publish and no backend.",
    """shout --data '"hi"' --param suffix=?""",
    capability=Capability.CHANGE_COMPONENT,
    seal=Seal.BY_EFFECT,
    arguments=RunArguments,
    output=CallOutput,
    upload=limits.PACKAGE,
    long=True,
)
TEST = Operation(
    "component test",
    Test,
    TestReport,
    "Run a component's tests.yml in its real environment.",
    "shout",
    capability=Capability.CHANGE_COMPONENT,
    seal=Seal.BY_EFFECT,
    arguments=TestArguments,
    upload=limits.PACKAGE,
    long=True,
    outcome="Tests passed: {passed}.",
    then="ppl component publish {dir}",
)
PUBLISH = Operation(
    "component publish",
    Publish,
    Published,
    "Build and test a function or folder, and store it as a prerelease.",
    "shout",
    capability=Capability.CHANGE_COMPONENT,
    seal=Seal.BY_EFFECT,
    proposable=True,
    arguments=PublishArguments,
    upload=limits.PACKAGE,
    long=True,
    outcome="Published {name} v{number} ({id}, {status}): {signature}",
    then="ppl component get {name}",
)
PROMOTE = Operation(
    "component promote",
    Promote,
    Published,
    "Release the newest prerelease.",
    "shout_text",
    capability=Capability.CHANGE_COMPONENT,
    seal=Seal.ALWAYS,
    proposable=True,
    arguments=PromoteArguments,
    outcome="Released {name} v{number} ({id}).",
)
LIST = listing(
    "component",
    ListComponents,
    Page[ComponentRow],
    "List components, by name or by type.",
    "--accepts Image --produces '[t]'",
    matches=SIMILAR_MATCH,
    outcome="No components yet.",
    then="ppl component init NAME",
)
GET = getter(
    "component",
    Get,
    Component,
    "Show a component's types, parameters and readme, or one whole version.",
    "shout_text",
)
VERSIONS = reader(
    "component versions",
    Versions,
    list[VersionRow],
    "List a component's versions, the newest last.",
    "shout_text",
)
PULL = Operation(
    "component pull",
    Get,
    Source,
    "Bring a version's source back for editing (default: the newest).",
    "shout_text shout",
    capability=Capability.READ,
    arguments=PullArguments,
    output=Pulled,
    download=True,
    outcome="Saved {name} in {path}.",
    then="ppl component publish {source}",
)
UPDATE = Operation(
    "component update",
    Update,
    ComponentRow,
    "Rename or describe a component.",
    "shout_text --description 'Upper-cases text'",
    capability=Capability.CHANGE_COMPONENT,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
DELETE = Operation(
    "component delete",
    Delete,
    Trashed,
    "Move components and their versions to the trash.",
    "shout_text --yes",
    capability=Capability.DELETE_COMPONENT,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
