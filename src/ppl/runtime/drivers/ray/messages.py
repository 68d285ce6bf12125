"""What passes between the gateway, the client and a node. The client relays most of it unchanged."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, msgpack

from ppl.progress import Channel
from ppl.runtime.commands import framed
from ppl.runtime.plan import WorkerPlan
from ppl.runtime.policy import Quota
from ppl.worker.codec import Buffer

# The reader's buffer. A larger message still passes.
BUFFER = 2**22


class Message(Struct, tag=True, array_like=True):
    # Numbered by the gateway.
    worker: int


class Terms(Struct, frozen=True):
    """What can change while a worker runs."""

    quota: Quota
    # Whether it gives way to other workers on its node.
    yields: bool
    # Whether drafts on its node are evicted for its sake.
    is_protected: bool


class Start(Message):
    plan: WorkerPlan
    setup: bytes
    terms: Terms


class Amend(Message):
    terms: Terms


class Stop(Message):
    pass


class ToWorker(Message):
    kind: int
    call: int
    parts: list[memoryview]


class Said(Message):
    channel: Channel
    text: str


class Wanted(Message):
    """The node asks the client for the next piece of a package or file."""

    digest: str
    offset: int


class Started(Message):
    node_id: str
    warnings: list[str]


class FromWorker(Message):
    pid: int
    frames: list[tuple[int, int, list[memoryview]]]


class Printed(Message):
    data: bytes


class Measured(Message):
    memory: int


class Refused(Message):
    """In place of `Started`, and last."""

    envelope: dict[str, Any]


class Exited(Message):
    """Last."""

    cause: str


class Broken(Message):
    """The client could not join the cluster, which concerns every worker."""

    envelope: dict[str, Any]


Order = Start | Amend | Stop | ToWorker
Event = Said | Wanted | Started | FromWorker | Printed | Measured | Refused | Exited | Broken

ORDERS = msgpack.Decoder(list[Order])
EVENTS = msgpack.Decoder(list[Event])


def views(parts: Sequence[Buffer]) -> list[memoryview]:
    return [memoryview(part) for part in parts]


def write(writer: asyncio.StreamWriter, batch: Sequence[Message]) -> None:
    if not writer.is_closing():
        writer.writelines(framed(batch))
