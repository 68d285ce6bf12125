"""What the gateway tells the control plane."""

import time
from typing import Literal, Self

from msgspec import Struct

from ppl.errors import Code, PplError
from ppl.hosts import Network

# Protected runtimes are served by one gateway process, and all others by another.
Lane = Literal["drafts", "production"]
DeploymentState = Literal["deploying", "running", "tearing_down"]
# Degraded: some replicas serve while the others restart. Idle: scaled to zero, until the next call.
VertexStatus = Literal["starting", "running", "degraded", "restarting", "idle"]
# The status of a call whose caller left before its end. The number is the one that nginx logs.
ABANDONED = 499
_LONGEST_TEXT = 400


class GatewayInfo(Struct, frozen=True, kw_only=True):
    pid: int
    url: str
    # Differs from one gateway process to the next. A new one has no deployments and no routes.
    instance: str
    # Whether it is the process that listens on the public port.
    has_port: bool = True


class Failure(Struct, frozen=True, kw_only=True):
    """An error that a caller got, or the end of a worker."""

    time: float
    code: Code
    # It can quote the component's code and a caller's data.
    text: str
    # Empty for an error that arose outside the graph, such as a body of the wrong type.
    vertex: str = ""
    call_id: str = ""

    @classmethod
    def of(cls, error: PplError, call_id: str = "") -> Self:
        # Any other detail is a traceback, which the logs have, or quotes what a caller sent.
        cause = error.detail.partition("\n")[0] if error.code == "unavailable" else ""
        text = f"{error.message} {cause}".strip()[:_LONGEST_TEXT]
        return cls(time=time.time(), code=error.code, text=text, vertex=error.vertex, call_id=call_id)


class VertexHealth(Struct, kw_only=True):
    name: str
    status: VertexStatus
    # One entry for each live replica. A built-in vertex has none.
    node_ids: list[str] = []
    pids: list[int] = []
    # In bytes, for all of its workers.
    memory: int = 0
    network: Network = False
    restarts: int = 0
    calls: int = 0
    errors: int = 0
    # The median of the latest calls, with their wait in the queue.
    latency_ms: float = 0
    queued: int = 0
    # Why it last lost a worker, or could not start one.
    last_crash: Failure | None = None


class Outcomes(Struct, frozen=True, kw_only=True):
    """How a deployment's calls have ended since this process started it."""

    # A new id means that the count began again, so two reports can be subtracted only if they share one.
    counter_id: str = ""
    seconds: float = 0
    # By HTTP status, whichever protocol brought the call. A stream that fails midway has its error's status.
    statuses: dict[int, int] = {}
    open_calls: int = 0


# For how long a call counts towards its deployment's health.
RECENT_MINUTES = 5


class Recent(Struct, frozen=True, kw_only=True):
    """What a deployment's health is judged by."""

    # In the last `RECENT_MINUTES`. A refused call was at fault itself, and is no error.
    calls: int = 0
    errors: int = 0
    refused: int = 0
    # Of the last few calls within the hour, which show a change at once.
    latest_calls: int = 0
    latest_errors: int = 0
    latency_ms: float = 0
    # By `Failure.vertex`: how many of `errors`, and of `latest_errors`, arose there.
    blame: dict[str, int] = {}
    latest_blame: dict[str, int] = {}
    # The callers that have given up waiting since anyone got an answer, within the hour.
    given_up: list[Failure] = []
    # When the latest run of errors began. A run ends after `RECENT_MINUTES` with no error.
    errors_began_at: float = 0
    # By `Failure.vertex`, however long ago.
    last_errors: dict[str, Failure] = {}


class Distribution(Struct, kw_only=True):
    # For each bound, how many values were no greater.
    at_most: dict[float, int]
    count: int
    sum: float


class VertexMeasures(Struct, kw_only=True):
    # In seconds, with the wait.
    durations: Distribution
    # A built-in vertex has no queue, and not every component takes batches.
    waits: Distribution | None = None
    batch_sizes: Distribution | None = None


class Measures(Struct, kw_only=True):
    """For Prometheus. They are larger than a report of health, which the server asks for all the time."""

    # By status and error code. The code is empty for a call that was answered or abandoned.
    calls: dict[tuple[int, str], int]
    durations: Distribution
    vertices: dict[str, VertexMeasures]


class SourceHealth(Struct, kw_only=True):
    """How a continuous graph's source is doing. The engine keeps it up to date."""

    drops_oldest: bool
    is_running: bool = False
    values: int = 0
    dropped: int = 0
    last_value_at: float = 0


class DeploymentHealth(Struct, kw_only=True):
    state: DeploymentState
    vertices: list[VertexHealth]
    warnings: list[str] = []
    outcomes: Outcomes = Outcomes()
    recent: Recent = Recent()
    source: SourceHealth | None = None


class TraceRow(Struct, kw_only=True):
    """One run of one vertex. Values are shortened, for reading only."""

    vertex: str
    input: str
    output: str
    ms: float
