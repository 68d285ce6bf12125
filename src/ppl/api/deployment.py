"""Running a backend, and the deployments that result."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Raw, UnsetType, field

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import SETUP_SECONDS, BackendName, RevisionFlag, RuntimeFlag, Timeout
from ppl.api.calls import BackendCallOutput, Batch, CallResult, DataFlag, FileFlag, ThenCall, UploadName, null
from ppl.api.canary import Canary, CanaryFlag, WatchFlag
from ppl.api.evidence import OverrideFlag
from ppl.api.fields import Count, Duration, Json, Size, flag, positional, spills, wire
from ppl.api.operation import In, Operation, getter, listing, reader
from ppl.api.requests import Change, Listing, Names, Request
from ppl.api.results import Link, Page, Result, Truncated
from ppl.hosts import Network

Status = Literal["deploying", "running", "failed", "tearing_down", "stopped"]
# How calls are going. It is idle if none came lately.
Health = Literal["healthy", "degraded", "failing", "idle"]


class DeploymentRow(Result, kw_only=True):
    id: str
    # BACKEND@RUNTIME, which also names the live deployment there.
    name: str
    status: Status
    backend_id: str
    runtime_id: str
    revision: int
    created_at: datetime


class ListedDeployment(DeploymentRow, kw_only=True):
    # Null unless it takes calls, or should.
    health: Health | None
    trouble_began_at: datetime | UnsetType = UNSET


class Deployed(DeploymentRow, kw_only=True):
    # Left out where the caller may not see it, and in a dry run.
    url: str | UnsetType = UNSET
    # A web app at the root of a host of its own. It is left out whenever `url` is.
    site_url: str | UnsetType = UNSET
    # Its own time as a canary, or else the canary that is being tried beside it.
    canary: Canary | UnsetType = UNSET


class CallError(Result, kw_only=True):
    time: datetime
    code: str
    error: str
    # The call's id. It is empty for the end of a worker.
    trace_id: str


class RecentCalls(Result, kw_only=True):
    """The calls of the last five minutes. One that was refused was at fault itself, and is no error."""

    calls: int
    errors: int
    refused: int
    # The median of the latest calls, from the request's body to the end of the answer.
    latency_ms: float


class VertexHealth(Result, kw_only=True):
    name: str
    status: str
    health: Health
    version_id: str | None
    digest: str | None
    node_ids: list[str]
    pids: list[int]
    restarts: int
    calls: int
    errors: int
    # The median of its latest calls, with their wait in its queue.
    latency_ms: float
    queued: int
    # In use now, by all of its workers together.
    memory: Size = 0
    # What its workers may reach now: the hosts that both it and its runtime allow, or all, or none.
    network: Network = False
    last_error: CallError | None


class Trigger(Result, kw_only=True):
    """What makes it run by itself."""

    # In words, such as "at 03:00 every day (UTC)" or "continuously".
    runs: str
    paused: bool
    next_run_at: datetime | None = None
    # A continuous graph's: how many values its source has yielded, and how many of those were dropped.
    values: int | UnsetType = UNSET
    dropped: int | UnsetType = UNSET


class Deployment(Deployed, kw_only=True):
    created_by: str
    # Its maker's: `human`, or an agent's.
    profile: str
    error: str
    health: Health
    # Why it is degraded or failing, and the command that tells more.
    cause: str
    suggestion: str
    # Those that it is answering now. One that is tearing down stops when they have ended.
    open_calls: int
    recent: RecentCalls
    vertices: list[VertexHealth]
    # Its page in the browser, which takes a person's login.
    review_url: str
    trigger: Trigger | UnsetType = UNSET
    # It stays set after the failures stop, until a call shows that the deployment has recovered.
    trouble_began_at: datetime | UnsetType = UNSET


class OnRuntime(Change, kw_only=True):
    backend: BackendName
    runtime: RuntimeFlag = ""


class Restart(OnRuntime, kw_only=True):
    timeout: Timeout = SETUP_SECONDS


class Deploy(Restart, kw_only=True):
    revision: RevisionFlag = None
    source: Annotated[str, flag("Deploy what runs on this runtime.", names="runtime", metavar="RUNTIME")] = (
        field(default="", name="from")
    )
    canary: CanaryFlag = None
    watch: WatchFlag = None
    override: OverrideFlag = None


class Rollback(Restart, kw_only=True):
    to: Annotated[str, flag("Default: the last one that ran.", names="deployment", metavar="DEPLOYMENT")] = ""
    replacing: Annotated[Names | None, wire("Refuse unless just these deployments are live there.")] = None


class DeployArguments(Deploy, kw_only=True):
    data: ThenCall = None


class RestartArguments(Restart, kw_only=True):
    data: ThenCall = None


class RollbackArguments(Rollback, kw_only=True):
    data: ThenCall = None


class DeployedOutput(Deployed, kw_only=True):
    # With --data: the call's answer.
    output: Annotated[Json, spills()] = UNSET
    output_type: str | UnsetType = UNSET
    path: str | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


class CallOptions(OnRuntime, kw_only=True):
    trace: Annotated[bool, flag("Add each vertex's input, output and time.")] = False
    path: Annotated[str, flag("For a web app: the path and query. --data is then the body.")] = ""
    method: Annotated[str, flag("With --path. Default: GET, or POST if there is a body.")] = ""
    header: Annotated[list[str], flag("With --path: a header to send.", metavar="NAME:VALUE")] = []


class CallArguments(CallOptions, kw_only=True):
    data: DataFlag = None
    file: FileFlag = None
    each: Annotated[
        str | None,
        flag("Send each input in a JSON Lines or CSV file or a folder, to --output.", metavar="PATH"),
    ] = None
    encoding: Annotated[str | None, flag("Of the --each file. Default: UTF-8.", metavar="NAME")] = None
    keep: Annotated[list[str], flag("Copy this column or key of --each to each result.", metavar="NAME")] = []


class Call(CallOptions, kw_only=True):
    data: Annotated[Raw, wire("The input.", step="input")] = field(default_factory=null)
    upload: Annotated[str, wire("An uploaded raw input, instead of data.")] = ""
    filename: UploadName = ""
    batch: Annotated[Batch | None, wire("Many inputs, instead of data.")] = None


class Forward(OnRuntime, kw_only=True):
    rotate: Annotated[bool, flag("Replace the key in the URL.")] = False
    grace: Annotated[Duration | None, flag("How long the old key still works: 90s, 30m, 1h, 7d.")] = None


class Forwarded(Link, kw_only=True):
    # Only a web app has one.
    site_url: str | UnsetType = UNSET
    # After a rotation: what became of the applications and keys that reach it.
    warnings: list[str] | UnsetType = UNSET


class LogOptions(Request, kw_only=True):
    backend: BackendName
    runtime: RuntimeFlag = ""
    deployment: Annotated[str, flag("An earlier or failed deployment.", names="deployment")] = ""
    vertex: Annotated[str, flag("Only this vertex.")] = ""
    trace_id: Annotated[str, flag("Only one call's lines. The start of its id is enough.", metavar="ID")] = ""
    tail: Annotated[Count, flag("The last N lines, as far as 32 KB hold them.", metavar="N")] = 100
    unfolded: Annotated[bool, flag("Give repeated tracebacks and lines every time.")] = False


class LogArguments(LogOptions, kw_only=True):
    follow: Annotated[bool, flag("Keep printing new lines.", surface="human")] = False


class Logs(LogOptions, kw_only=True):
    after: Annotated[Count | None, wire("Only lines with a greater number.")] = None


class LogLine(Result, kw_only=True):
    number: int
    time: datetime
    vertex: str
    text: str
    # The id of the call that printed or caused it, where that is known.
    trace_id: str | UnsetType = UNSET
    # How often this line came, or the traceback that it ends. Only the latest is given.
    repeats: int | UnsetType = UNSET


class ListDeployments(Listing, kw_only=True):
    backend: Annotated[str, flag("Only this backend's.", names="backend")] = ""
    runtime: Annotated[str, flag("Only those on this runtime.", names="runtime")] = ""
    status: Annotated[Status | None, flag("Only those in this state.")] = None


class Get(Request, kw_only=True):
    deployment: Annotated[str, positional("Its id, or BACKEND@RUNTIME.", names="deployment")]
    withhold_errors: Annotated[bool, wire("Leave out what errors say, even if the caller may read it.")] = (
        False
    )


class Stop(Change, kw_only=True):
    deployment: Annotated[str, positional("The id of one that is tearing down.", names="deployment")]


_ROLLOUT: dict[str, Any] = {
    "capability": Capability.CHANGE_BACKEND,
    "seal": Seal.BY_EFFECT,
    "proposable": True,
    "long": True,
    "output": DeployedOutput,
    "outcome": "{name} is {status} at revision {revision} ({id}).",
    "then": "ppl backend call {backend} --data JSON{on_runtime}",
}


def _rollout(
    verb: str, request: type[In], summary: str, flags: str = "", **more: Any
) -> Operation[In, Deployed]:
    return Operation(f"backend {verb}", request, Deployed, summary, f"demo {flags}", **_ROLLOUT | more)


DEPLOY = _rollout(
    "deploy", Deploy, "Start a revision, switch to it, and drain the old one.", arguments=DeployArguments
)
REDEPLOY = _rollout(
    "redeploy",
    Deploy,
    "The same as deploy.",
    "--runtime production --from staging",
    arguments=DeployArguments,
)
RESTART = _rollout(
    "restart", Restart, "Start the running revision afresh, with current secrets.", arguments=RestartArguments
)
ROLLBACK = _rollout(
    "rollback",
    Rollback,
    "Go back to an earlier deployment, or cancel a deploy or canary.",
    arguments=RollbackArguments,
)
UNDEPLOY = _rollout(
    "undeploy",
    OnRuntime,
    "Stop a deployment. Its URL is kept for the next one.",
    output=None,
    outcome="{name} is {status}.",
    then="",
)
STOP = Operation(
    "deployment stop",
    Stop,
    Deployed,
    "End a deployment that is still draining. Its open calls fail.",
    "dep_7g2k9x4m1q",
    capability=Capability.CHANGE_BACKEND,
    seal=Seal.BY_EFFECT,
    outcome="Revision {revision} of {name} is {status}.",
)
CALL = Operation(
    "backend call",
    Call,
    CallResult,
    "Send one input, or many, through a running graph.",
    """demo --data '"hi"' --trace""",
    capability=Capability.CALL_BACKEND,
    seal=Seal.BY_EFFECT,
    arguments=CallArguments,
    output=BackendCallOutput,
    upload=limits.CALL_BODY,
)
FORWARD = reader(
    "backend forward",
    Forward,
    Forwarded,
    "Give the URL of a backend on a runtime.",
    "demo",
    changes_with=("rotate", Capability.CHANGE_BACKEND),
    seal=Seal.BY_EFFECT,
    proposable=True,
)
LOGS = reader(
    "backend logs",
    Logs,
    list[LogLine],
    "Show what a deployment's components printed.",
    "demo --vertex loud --tail 20",
    seal=Seal.BY_EFFECT,
    arguments=LogArguments,
)
LIST = listing(
    "deployment",
    ListDeployments,
    Page[ListedDeployment],
    "List deployments, past and present.",
    "--backend demo",
    outcome="Nothing has been deployed yet.",
    then="ppl backend deploy BACKEND",
)
GET = getter("deployment", Get, Deployment, "Show a deployment and the health of each vertex.", "demo@local")
