"""What the gateway tells the control plane."""

from typing import Literal

from msgspec import Raw, Struct

# Protected runtimes are served by one gateway process, and all others by another.
Lane = Literal["drafts", "production"]
DeploymentState = Literal["deploying", "running", "tearing_down"]
# Degraded: some replicas serve while the others restart. Idle: scaled to zero, until the next call.
VertexStatus = Literal["starting", "running", "degraded", "restarting", "idle"]
# The status of a call whose caller left before its end. The number is the one that nginx logs.
ABANDONED = 499


class GatewayInfo(Struct, frozen=True, kw_only=True):
    pid: int
    url: str
    # Differs from one gateway process to the next. A new one has no deployments and no routes.
    instance: str
    # Whether it is the process that listens on the public port.
    has_port: bool = True


class VertexHealth(Struct, kw_only=True):
    name: str
    status: VertexStatus
    # One entry for each live replica. A built-in vertex has none.
    node_ids: list[str] = []
    pids: list[int] = []
    # In bytes, for all of its workers.
    memory: int = 0
    restarts: int = 0
    calls: int = 0
    errors: int = 0
    # The median of the latest calls.
    latency_ms: float = 0


class Outcomes(Struct, frozen=True, kw_only=True):
    """How a deployment's calls have ended since this process started it."""

    # A new id means that the count began again, so two reports can be subtracted only if they share one.
    counter_id: str = ""
    seconds: float = 0
    # By HTTP status, whichever protocol brought the call. A stream that fails midway has its error's status.
    statuses: dict[int, int] = {}


class DeploymentHealth(Struct, kw_only=True):
    state: DeploymentState
    vertices: list[VertexHealth]
    warnings: list[str] = []
    outcomes: Outcomes = Outcomes()


class TraceRow(Struct, kw_only=True):
    """One run of one vertex. Values are shortened, for reading only."""

    vertex: str
    input: str
    output: str
    ms: float


class CallResult(Struct, kw_only=True):
    # JSON. For a streaming graph it is an array of the values.
    output: Raw
    # The type of `output` as a whole, so `[T]` for a stream of T.
    output_type: str
    trace: list[TraceRow] = []
    # Inside the gateway.
    seconds: float = 0
