"""How much a deployment gets. Unlike its plan, this can change while it runs."""

import sys

from msgspec import Struct

from ppl.hosts import Network


class Quota(Struct, frozen=True, kw_only=True):
    """A runtime's bounds. Sizes are in bytes, and zero is no bound."""

    # For each worker, with all that it starts.
    memory: int = 0
    # For each component's cache folder.
    cache: int = 0
    network: Network = True


class Range(Struct, frozen=True, kw_only=True):
    min: int
    max: int
    # A replica that was not needed for this many seconds is retired.
    idle: float


class Room(Struct, frozen=True, kw_only=True):
    """How many workers all vertices on a runtime may add, together, to those with which they start."""

    runtime_id: str = ""
    spare_workers: int = sys.maxsize


class Policy(Struct, frozen=True, kw_only=True):
    # By vertex, how many replicas it starts with. One that is not named has a single replica.
    replicas: dict[str, int] = {}
    # By vertex. One that is named here follows its load.
    ranges: dict[str, Range] = {}
    room: Room = Room()
    quota: Quota = Quota()
    # Whether callers of the URL get a trace_id in place of what failed code said.
    hides_tracebacks: bool = False
    # Whose history its calls are added to. A trial has none.
    endpoint_id: str = ""
