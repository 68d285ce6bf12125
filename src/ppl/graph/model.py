"""A backend's graph as it is stored, and what checking it needs to know of each component version."""

import unicodedata
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

INPUT, OUTPUT = "input", "output"


class Scaling(Struct, frozen=True, kw_only=True):
    """A count of replicas that follows the load."""

    min: int
    max: int
    # How long a replica may be unneeded, in seconds. By default the runtime decides.
    idle: float | None = None

    def __str__(self) -> str:
        return f"{self.min} to {self.max}" + (f" (idle {duration_text(self.idle)})" if self.idle else "")


Replicas = int | Scaling


class Override(Struct, frozen=True, kw_only=True):
    """What differs on one runtime."""

    parameters: dict[str, Any] = {}
    replicas: Replicas | None = None


class Vertex(Struct, frozen=True, kw_only=True):
    # Either both ids, or the name of a built-in without its `builtin:` prefix.
    version_id: str = ""
    component_id: str = ""
    builtin: str = ""
    # Values in JSON form. A secret parameter holds the secret's id.
    parameters: dict[str, Any] = {}
    # File ids by slot.
    files: dict[str, str] = {}
    # By name, each volume's path inside the project, which may be empty.
    volumes: dict[str, str] = {}
    # Whether an old and a new revision may have its volumes open together.
    overlap: bool = False
    replicas: Replicas = 1
    # By runtime id.
    overrides: dict[str, Override] = {}

    @property
    def runs(self) -> str:
        return f"builtin:{self.builtin}" if self.builtin else self.version_id


class Edge(Struct, frozen=True):
    """Ports are "input", "input.NAME", "VERTEX.N", "output" or "output.NAME". A bare VERTEX is port 0."""

    source: str
    target: str

    def __post_init__(self) -> None:
        force_setattr(self, "source", canonical_port(self.source))
        force_setattr(self, "target", canonical_port(self.target))

    def __str__(self) -> str:
        return f"{short_port(self.source)} -> {short_port(self.target)}"


class Schedule(Struct, frozen=True, kw_only=True):
    cron: str
    timezone: str = "UTC"
    # The body of each run's call, in JSON form. In a backend file its scalars are still text.
    input: Any = None


# What a continuous graph does with its source's values while a vertex is too slow. Empty for any other graph.
Continuous = Literal["", "wait", "drop_oldest"]


class Graph(Struct, frozen=True, kw_only=True):
    vertices: dict[str, Vertex] = {}
    edges: list[Edge] = []
    # The origins whose pages may read replies. As part of the graph, it takes effect only by a deploy.
    cors: list[str] = []
    # By runtime id, and under "" for all other runtimes. None turns it off there.
    schedules: dict[str, Schedule | None] = {}
    continuous: Continuous = ""
    # The digest of the cases that test it as a whole.
    tests: str = ""


class Parameter(Struct, frozen=True, kw_only=True):
    type: str
    # In JSON form. Unused when the parameter is required.
    default: Any = None
    required: bool = False
    secret: bool = False


class FileSlot(Struct, frozen=True, kw_only=True):
    file_types: list[str] = []
    optional: bool = False


class Signature(Struct, frozen=True, kw_only=True):
    # How messages name the version, such as "shout_text v3".
    label: str
    # Types as text.
    input_types: list[str]
    output_types: list[str]
    parameters: dict[str, Parameter] = {}
    file_slots: dict[str, FileSlot] = {}
    streaming: bool = False


# By version id.
Signatures = Mapping[str, Signature]


def duration_text(seconds: float) -> str:
    unit, size = next(
        ((unit, size) for unit, size in (("h", 3600), ("m", 60)) if seconds % size == 0), ("s", 1)
    )
    return f"{seconds / size:.15g}{unit}"


def canonical_port(port: str) -> str:
    return port if "." in port or port in (INPUT, OUTPUT) else f"{port}.0"


def short_port(port: str) -> str:
    """A port as people write it, without a vertex's ".0"."""
    owner, key = split_port(port)
    return owner if key == "0" and owner not in (INPUT, OUTPUT) else port


def split_port(port: str) -> tuple[str, str]:
    """The vertex, "input" or "output", and what follows the dot."""
    owner, _, key = port.partition(".")
    return owner, key


def is_name(text: str) -> bool:
    """Letters and digits of any script, `_` and `-`. A leading `-` would read as a flag."""
    # Many scripts write their vowels as combining marks, which str.isalnum refuses.
    allowed = all(char in "_-" or unicodedata.category(char)[0] in "LMN" for char in text)
    return allowed and text[:1] not in ("", "-")


def layers_of(vertex: Vertex) -> dict[str, Override]:
    """The vertex's own settings under "", then each override under its runtime's id."""
    return {"": Override(parameters=vertex.parameters, replicas=vertex.replicas)} | vertex.overrides


def effective_parameters(vertex: Vertex, signature: Signature, runtime_id: str = "") -> dict[str, Any]:
    """Defaults, then what the vertex sets, then what differs on the runtime."""
    defaults = {name: spec.default for name, spec in signature.parameters.items() if not spec.required}
    return defaults | vertex.parameters | vertex.overrides.get(runtime_id, Override()).parameters


def effective_replicas(vertex: Vertex, runtime_id: str = "") -> Replicas:
    return vertex.overrides.get(runtime_id, Override()).replicas or vertex.replicas


def schedule_on(graph: Graph, runtime_id: str) -> Schedule | None:
    return graph.schedules.get(runtime_id, graph.schedules.get(""))


def starting_count(replicas: Replicas) -> int:
    """A deploy starts at least one replica, to find out whether its set-up works."""
    return max(replicas.min, 1) if isinstance(replicas, Scaling) else replicas


def highest_count(replicas: Replicas) -> int:
    return replicas.max if isinstance(replicas, Scaling) else replicas
