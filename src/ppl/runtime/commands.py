"""The control channel between the server and a gateway process.

One connection carries one command. The client sends the secret, the gateway answers with its `GatewayInfo`,
the client sends the command, and the gateway sends any number of `Said` and then `Done` or `Failed`.
Each message but the secret is MessagePack behind its length.
"""

import struct
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct, msgpack

from ppl.errors import PplError
from ppl.progress import Channel
from ppl.runtime.address import Address
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import Lane, TraceRow
from ppl.runtime.routes import Routes

if TYPE_CHECKING:
    import asyncio

LENGTH = struct.Struct("<Q")
# The name of each process's record, lock and relay socket in the home's `run` folder, without the suffix.
FILE_STEMS: dict[Lane, str] = {"drafts": "gateway", "production": "gateway-production"}
# In place of the public socket's descriptor, for a process that is reached through the other.
NO_PORT = -1


class Record(Struct, kw_only=True):
    """How to reach a gateway. Components keep the network, so the secret is all that keeps them out."""

    control_port: int
    secret: str
    instance: str
    url: str
    address: Address
    version: str
    # It runs beside a production process, at low priority.
    yields: bool = False
    # Whether it knows `GiveWay`, which came after 0.2.0.
    retires_itself: bool = False


class Start(Struct, tag=True):
    plan: DeploymentPlan
    # The shape of each type that the plan names, which spares the gateway the parser.
    shapes: dict[str, Any]
    timeout: float
    policy: Policy
    # The ids of the deployments that must let go of its volumes before it starts.
    replaces: list[str] = []


class SetRoutes(Struct, tag=True):
    routes: Routes
    # The ids of the deployments that the other process runs.
    elsewhere: set[str]


class SetPolicies(Struct, tag=True):
    # By deployment id.
    policies: dict[str, Policy]


class HandOverPort(Struct, tag=True):
    # The Unix socket to which it sends the listening socket.
    path: str
    # It goes on accepting callers too.
    keeps: bool = False


class GiveWay(Struct, tag=True):
    """A new generation is about to take over. The process retires if it does, and else goes on."""

    # The deployments that must let go of their volumes first, with how long each may wait for open calls.
    holding: dict[str, float]


class Stop(Struct, tag=True):
    deployment_id: str
    drain: float | None


class Pause(Struct, tag=True):
    """Stops a deployment's workers, and holds its calls, until the server has replaced a volume's content."""

    deployment_id: str
    volume_id: str


class Health(Struct, tag=True):
    pass


class Measure(Struct, tag=True):
    pass


class SaveHistory(Struct, tag=True):
    deployment_id: str


class Destination(Struct):
    deployment_id: str
    # If this endpoint has a route, the call goes where a call to its URL would, which may be a canary.
    endpoint_id: str = ""


class Serves(Struct, tag=True):
    to: Destination


class Invoke(Struct, tag=True):
    to: Destination
    body: bytes
    raw: bool
    trace: bool
    call_id: str = ""
    # Of a raw body, if it is a file.
    filename: str = ""


class InvokeEach(Struct, tag=True):
    to: Destination
    # Each is JSON.
    rows: list[bytes]


class SaveRecordings(Struct, tag=True):
    pass


class SaveKeyUses(Struct, tag=True):
    pass


class Shutdown(Struct, tag=True):
    pass


class Invoked(Struct):
    # The one that answered.
    deployment_id: str
    # For a streaming graph it is an array of the values.
    json: bytes
    # The type of the output as a whole, so `[T]` for a stream of T.
    output_type: str
    trace: list[TraceRow]
    # Inside the gateway.
    seconds: float
    # Of the output, if it is a file.
    filename: str = ""

    @property
    def output(self) -> Raw:
        return Raw(self.json)


class InvokedEach(Struct):
    # {"output":...} or {"error":...} for the first rows, in their order.
    lines: list[bytes]
    input_type: str
    output_type: str
    validates: bool = False


class Said(Struct, tag=True):
    channel: Channel
    text: str


class Done(Struct, tag=True):
    value: Raw


class Failed(Struct, tag=True):
    envelope: dict[str, Any]
    # Set for a `CallFailed`.
    deployment_id: str = ""


class CallFailed(PplError):
    """The error of a call, with the deployment that gave it."""

    deployment_id = ""

    @classmethod
    def of(cls, envelope: dict[str, Any], deployment_id: str) -> "CallFailed":
        error = cls.from_envelope(envelope)
        error.deployment_id = deployment_id
        return error


Command = (
    Start
    | SetRoutes
    | SetPolicies
    | HandOverPort
    | GiveWay
    | Stop
    | Pause
    | Health
    | Measure
    | SaveHistory
    | Serves
    | Invoke
    | InvokeEach
    | SaveRecordings
    | SaveKeyUses
    | Shutdown
)
# A restart sends these to the gateway of another release, so no release may change them.
LASTING = (HandOverPort, GiveWay, Stop, Shutdown)
Reply = Said | Done | Failed


def framed(message: object) -> tuple[bytes, bytes]:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)), body


async def read_framed(reader: "asyncio.StreamReader") -> bytes:
    (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
    return await reader.readexactly(length)
