"""The control channel between `control.Gateway` and the gateway process.

One connection carries one command. The client sends the secret, the gateway answers with its `GatewayInfo`,
the client sends the command, and the gateway sends any number of `Said` and then `Done` or `Failed`.
Each message but the secret is MessagePack behind its length.
"""

import struct
from typing import Any

from msgspec import Raw, Struct, msgpack

from ppl.progress import Channel
from ppl.runtime.address import Address
from ppl.runtime.plan import DeploymentPlan, Routes
from ppl.runtime.reports import TraceRow

LENGTH = struct.Struct("<Q")
RECORD_FILE = "gateway.json"
LOCK_FILE = "gateway.lock"


class Record(Struct, kw_only=True):
    """How to reach a gateway. Components keep the network, so the secret is all that keeps them out."""

    control_port: int
    secret: str
    instance: str
    url: str
    address: Address
    version: str


class Start(Struct, tag=True):
    plan: DeploymentPlan
    # The shape of each type that the plan names, which spares the gateway the parser.
    shapes: dict[str, Any]
    timeout: float


class SetRoutes(Struct, tag=True):
    routes: Routes


class Stop(Struct, tag=True):
    deployment_id: str
    drain: float | None


class Health(Struct, tag=True):
    pass


class Call(Struct, tag=True):
    deployment_id: str
    body: bytes
    raw: bool
    trace: bool


class Shutdown(Struct, tag=True):
    pass


class Called(Struct):
    output: bytes
    output_type: str
    trace: list[TraceRow]


class Said(Struct, tag=True):
    channel: Channel
    text: str


class Done(Struct, tag=True):
    value: Raw


class Failed(Struct, tag=True):
    envelope: dict[str, Any]


Command = Start | SetRoutes | Stop | Health | Call | Shutdown
Reply = Said | Done | Failed


def framed(message: Struct) -> tuple[bytes, bytes]:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)), body
