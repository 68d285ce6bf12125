"""Backends as records, and as files."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Struct, UnsetType

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.calls import ThenCall
from ppl.api.component import Git, MarkList, Replace, TestReport, Upgrade
from ppl.api.evidence import OverrideFlag
from ppl.api.fields import Count, Json, Name, Seconds, Sentence, flag, positional, spills, wire
from ppl.api.operation import Operation, getter, listing, reader
from ppl.api.requests import SIMILAR_MATCH, Change, Others, Request, SimilarSearch
from ppl.api.results import Content, Match, Page, Result, Saved, Trashed, Truncated
from ppl.graph.model import Scaling

BackendName = Annotated[str, positional("The backend's name or id.", names="backend")]
RuntimeFlag = Annotated[str, flag("Default: the only live one, or local.", names="runtime")]
RevisionFlag = Annotated[Count | None, flag("An earlier revision.", metavar="N")]
IfRevision = Annotated[Count | None, flag("Fail unless the backend is at this revision.", metavar="N")]
Timeout = Annotated[Seconds, flag("How long set-up may take.", metavar="SECONDS")]
Undeploy = Annotated[bool, flag("First stop what runs on runtimes that are not protected.")]
SETUP_SECONDS = 300.0


class BackendRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["draft", "deployed"]
    team_id: str
    revision: int
    vertex_count: int
    created_at: datetime
    # In a list, only its first line.
    description: str
    match: Match | UnsetType = UNSET


class Override(Result, kw_only=True):
    parameters: dict[str, Json]
    replicas: int | None
    scaling: Scaling | UnsetType = UNSET


class VertexView(Result, kw_only=True):
    name: str
    # A component's name, or builtin:NAME.
    component: str
    version_id: str | None
    version: int | None
    input_types: list[str]
    output_types: list[str]
    parameters: dict[str, Json]
    files: dict[str, str]
    # Each as NAME or NAME:PATH.
    volumes: list[str] | UnsetType = UNSET
    # With `scaling`, the most that it may have.
    replicas: int
    scaling: Scaling | UnsetType = UNSET
    # By runtime name.
    runtimes: dict[str, Override]
    # In `backend get`: the names of `files`, the parameters that are not set, and any newer version.
    file_names: dict[str, str] | UnsetType = UNSET
    defaults: dict[str, Json] | UnsetType = UNSET
    newest_version: int | UnsetType = UNSET


class EdgeView(Result, kw_only=True):
    source: str
    target: str
    type: str


class GraphView(Result, kw_only=True):
    # Sources come before the vertices that they feed.
    vertices: list[VertexView]
    edges: list[EdgeView]


class LiveDeployment(Result, kw_only=True):
    id: str
    runtime: str
    status: str
    revision: int
    # What a deploy of the graph as it is would change there: the first few differences.
    undeployed: list[str]
    health: str
    # Why it is degraded or failing.
    cause: str
    # Left out where the caller may not see it.
    url: str | UnsetType = UNSET
    # A web app at the root of a host of its own. It is left out whenever `url` is.
    site_url: str | UnsetType = UNSET


class FailedDeploy(Result, kw_only=True):
    id: str
    runtime: str
    revision: int
    error: str
    created_at: datetime


class LogRow(Result, kw_only=True):
    number: int
    operation: str
    summary: str
    user: str
    profile: str
    created_at: datetime


class Backend(BackendRow, kw_only=True):
    input_type: str | None
    output_type: str | None
    vertices: list[VertexView]
    edges: list[EdgeView]
    deployments: list[LiveDeployment]
    used_by: list[str]
    # What stands in the way of a deploy where it runs, or else on `local`.
    problems: list[str]
    # What each takes, by VERTEX.KEY.
    empty_slots: dict[str, str]
    last_edit: LogRow | None
    # The few before it, newest first.
    earlier_edits: list[str]
    # A deploy that did not start, unless another has followed it there.
    last_failure: FailedDeploy | None


class Create(Change, kw_only=True):
    name: Annotated[Name, positional("The new backend's name.")]
    display_name: Annotated[Name | None, flag("A label for people.", metavar="TEXT")] = None
    description: Annotated[Sentence, flag("What it does.", metavar="TEXT")] = ""


class Get(Request, kw_only=True):
    backend: BackendName
    revision: RevisionFlag = None


class Pull(Change, kw_only=True):
    backend: BackendName
    dir: Annotated[str, positional("A new or empty folder (default: its name).")] = ""
    revision: RevisionFlag = None


class Pulled(Saved, kw_only=True):
    # The folder of each vertex's source, below `path`.
    folders: dict[str, str]


class Update(Change, kw_only=True):
    backend: BackendName
    name: Annotated[Name | None, flag("A new name.")] = None
    display_name: Annotated[Name | None, flag("A new label.", metavar="TEXT")] = None
    description: Annotated[Sentence | None, flag("What it does.", metavar="TEXT")] = None


class Fork(Change, kw_only=True):
    backend: BackendName
    name: Annotated[Name, positional("The copy's name.")]
    revision: RevisionFlag = None


class Delete(Change, kw_only=True):
    backend: BackendName
    others: Others = []
    undeploy: Undeploy = False


class Validate(Request, kw_only=True):
    backend: BackendName
    runtime: Annotated[str, flag("With this runtime's parameters and rules.", names="runtime")] = "local"


class Valid(Result, kw_only=True):
    id: str
    revision: int
    valid: bool
    input_type: str | None
    output_type: str | None


class ApplyOptions(Change, kw_only=True):
    deploy: Annotated[bool, flag("Deploy it too.")] = False
    runtime: RuntimeFlag = ""
    timeout: Timeout = SETUP_SECONDS
    override: OverrideFlag = None
    if_revision: IfRevision = None
    upgrade: Upgrade = False
    replace: Replace = False


class ApplyArguments(ApplyOptions, kw_only=True):
    file: Annotated[str, positional("The backend file.")]
    data: ThenCall = None


class SentCases(Struct, kw_only=True, forbid_unknown_fields=True):
    name: Name
    content: bytes
    # The upload of each file that they name, by its path from their folder.
    files: dict[str, str] = {}


_Content = Annotated[bytes, wire("The backend file, as saved.", step="backend file")]
_Packages = Annotated[dict[str, str], wire("The upload for each `component` that is a path.")]
_Entries = Annotated[dict[str, str], wire("For a function: PATH.py:NAME, from its project's root.")]
_Files = Annotated[dict[str, str], wire("The upload of each file that it names by a path.")]
_Tests = Annotated[SentCases | None, wire("The file with its cases. Without it, the backend's own stay.")]


class TestOptions(Change, kw_only=True):
    timeout: Timeout = SETUP_SECONDS


class TestArguments(TestOptions, kw_only=True):
    file: Annotated[str, positional("The backend file.")]


class Test(TestOptions, kw_only=True):
    content: _Content
    packages: _Packages = {}
    entries: _Entries = {}
    files: _Files = {}
    tests: _Tests = None


class Tested(TestReport, kw_only=True):
    name: str
    # How many cases its folders and functions passed, now or when the same source was published.
    component_cases: int


class Apply(ApplyOptions, kw_only=True):
    content: _Content
    packages: _Packages = {}
    entries: _Entries = {}
    projects: Annotated[dict[str, str], wire("For a function: the name of its project's folder.")] = {}
    marks: Annotated[dict[str, MarkList], wire("For a function: what tells its project from others.")] = {}
    names: Annotated[dict[str, Name], wire("For a function: a name in place of its own.")] = {}
    git: Annotated[dict[str, Git], wire("For each such path in a git repository: its commit.")] = {}
    files: _Files = {}
    tests: _Tests = None


class Applied(Result, kw_only=True):
    id: str
    name: str
    revision: int
    changed: bool
    changes: list[str]
    # The new version's id, by component name.
    published: dict[str, str]
    # How many cases the pinned versions of its sources passed when they were published.
    tests_passed: int
    deployment_id: str | UnsetType = UNSET
    status: str | UnsetType = UNSET
    url: str | UnsetType = UNSET
    # A web app at the root of a host of its own. It is left out whenever `url` is.
    site_url: str | UnsetType = UNSET
    # When its schedule next runs it.
    next_run_at: datetime | UnsetType = UNSET
    # It takes no calls, and is watched at URL/events.
    continuous: bool | UnsetType = UNSET


class AppliedOutput(Applied, kw_only=True):
    # With --data: the call's answer.
    output: Annotated[Json, spills()] = UNSET
    output_type: str | UnsetType = UNSET
    path: str | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


CREATE = Operation(
    "backend create",
    Create,
    BackendRow,
    "Make an empty backend.",
    "demo",
    capability=Capability.CHANGE_BACKEND,
    outcome="Created backend {name} ({id}).",
    then="ppl backend add-vertex {name} COMPONENT",
)
APPLY = Operation(
    "backend apply",
    Apply,
    Applied,
    "Publish the components that changed, make the graph match a file, and deploy it if asked.",
    "backend.yml --deploy",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
    arguments=ApplyArguments,
    output=AppliedOutput,
    upload=limits.PACKAGE,
    long=True,
)
TEST = Operation(
    "backend test",
    Test,
    Tested,
    "Run the cases in tests.yml through a backend file's graph, and store nothing.",
    "backend.yml",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    arguments=TestArguments,
    upload=limits.PACKAGE,
    long=True,
    outcome="Tests passed: {passed} for the backend {name}, and {component_cases} for its components.",
    then="ppl backend apply {file} --deploy",
)
EXPORT = reader("backend export", Get, Content, "Give the graph as a file that apply reads.", "demo")
PULL = Operation(
    "backend pull",
    Pull,
    Pulled,
    "Write backend.yml and its components' folders, ready to edit and apply.",
    "demo",
    capability=Capability.READ,
    served=False,
    outcome="Saved {name} in {path}.",
    then="ppl backend apply {path} --deploy",
)
LIST = listing(
    "backend",
    SimilarSearch,
    Page[BackendRow],
    "List backends.",
    "--limit 5",
    matches=SIMILAR_MATCH,
    outcome="No backends yet.",
    then="ppl docs get flows/quickstart",
)
GET = getter("backend", Get, Backend, "Show a backend's graph, its problems, and how it runs.", "demo")
VALIDATE = reader(
    "backend validate",
    Validate,
    Valid,
    "Check that a graph can be deployed. If not, fail with every problem.",
    "demo",
)
UPDATE = Operation(
    "backend update",
    Update,
    BackendRow,
    "Rename or describe a backend.",
    "demo --name shouter",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
FORK = Operation(
    "backend fork",
    Fork,
    BackendRow,
    "Copy a graph into a new backend.",
    "demo experiment",
    capability=Capability.CHANGE_BACKEND,
    outcome="Copied {backend} to {name} ({id}).",
    then="ppl backend get {name}",
)
DELETE = Operation(
    "backend delete",
    Delete,
    Trashed,
    "Move backends to the trash.",
    "demo",
    capability=Capability.DELETE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
