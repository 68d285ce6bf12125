"""What the control plane tells the gateway. A plan is complete: the gateway never reads the database."""

import os
from typing import Any

from msgspec import Struct

from ppl.formats.model import WorkerSettings
from ppl.graph.model import Continuous

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class BoundFile(Struct, frozen=True, kw_only=True):
    digest: str
    name: str
    is_folder: bool


class HeldSecret(Struct, frozen=True, kw_only=True):
    """A secret that the worker's proxy holds, and puts into one header of requests to its hosts."""

    id: str
    value: str
    hosts: list[str]
    header: str
    # The requests that an isolated replay may make with it.
    replay: list[str] = []


class ReplayTerms(Struct, frozen=True, kw_only=True):
    # A file on the server's machine, in which the proxy notes each request. Empty for none.
    request_log: str = ""
    # The worker's network is off, and its proxy makes only the requests that its secrets allow a replay.
    is_isolated: bool = True
    # How many of those all the deployment's workers may make together.
    budget: int = 0


class Mount(Struct, frozen=True, kw_only=True):
    """A volume, as one vertex has it."""

    name: str
    # Inside the project. It may be empty.
    path: str = ""
    volume_id: str = ""
    backend_id: str = ""
    overlap: bool = False
    # A throwaway worker never gets the volume itself. It gets this folder of the server's, or a new one.
    prepared: str = ""


class WorkerPlan(WorkerSettings, frozen=True, kw_only=True):
    digest: str
    lock: str
    # Names the cache folder, and is safe as one path segment.
    cache: str
    # The worker keeps nothing: its output is discarded, and its cache starts empty, is shared only with
    # its own replicas, and is deleted with the deployment.
    throwaway: bool = False
    # A folder on the server's machine that a throwaway worker has as its cache instead. The server owns it.
    prepared_cache: str = ""
    # By config key, where the worker finds the read-only path. None is an optional file left unbound.
    files: dict[str, BoundFile | None] = {}
    volumes: list[Mount] = []
    # By config key. The worker gets a stand-in for each value.
    secrets: dict[str, HeldSecret] = {}
    replay: ReplayTerms | None = None

    @property
    def has_proxy(self) -> bool:
        if self.replay and self.replay.is_isolated:
            return any(secret.replay for secret in self.secrets.values())
        # The machine's own proxy leads to every host, so a worker with a list may use it only through ours.
        is_behind_proxy = any(name.lower() in _PROXY_VARIABLES for name, value in os.environ.items() if value)
        return bool(self.network and (self.secrets or (self.network is not True and is_behind_proxy)))


class VertexPlan(Struct, kw_only=True):
    name: str
    # Exactly one of the two is set.
    worker: WorkerPlan | None = None
    builtin: str = ""
    # The source port of each input, in order: "input", "input.NAME" or "VERTEX.N".
    sources: list[str]
    # Types as text, with variables bound as far as the graph binds them.
    input_types: list[str]
    output_types: list[str]
    # Values in their JSON form, with defaults filled in and the secrets that code holds resolved.
    config: dict[str, Any] = {}
    config_types: dict[str, str] = {}


class OutputPlan(Struct, kw_only=True):
    source: str
    type: str


class DeploymentPlan(Struct, kw_only=True):
    id: str
    # Sources come before the vertices that they feed.
    vertices: list[VertexPlan]
    # By port: "input" alone, or "input.NAME" for each key of the body. Outputs likewise.
    inputs: dict[str, str]
    outputs: dict[str, OutputPlan]
    # What callers are told that it does. It is fixed at the deploy, since models act on it through MCP.
    description: str = ""
    continuous: Continuous = ""
    # The secret values that code holds, to be hidden in logs, errors and traces.
    masked: list[str] = []
    # Empty for the server's own machine.
    ray_address: str = ""

    @property
    def mounts(self) -> list[Mount]:
        return [mount for vertex in self.vertices if vertex.worker for mount in vertex.worker.volumes]

    @property
    def is_exclusive(self) -> bool:
        """Whether it has a volume that no other revision may have open meanwhile."""
        return any(not mount.overlap for mount in self.mounts)

    @property
    def caches(self) -> set[str]:
        return {vertex.worker.cache for vertex in self.vertices if vertex.worker}

    @property
    def has_secrets(self) -> bool:
        return bool(self.masked) or any(vertex.worker and vertex.worker.secrets for vertex in self.vertices)
