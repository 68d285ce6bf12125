"""Runtimes, and the nodes that they run on."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from ppl.api.evidence import Rule
from ppl.api.fields import Count, Duration, Name, Sentence, Size, flag, positional
from ppl.api.operation import administration, getter, listing
from ppl.api.requests import NAME_MATCH, Change, Request, Search
from ppl.api.results import Named, Page, Result
from ppl.hosts import Network

RuntimeName = Annotated[str, positional("Its name or id.", names="runtime")]
AllowUnconfined = Annotated[bool, flag("Go ahead though this kernel cannot confine components.")]
Label = Annotated[Name | None, flag("A label for people.", metavar="TEXT")]
MaxWorkers = Annotated[Count | None, flag("The most workers at once; 0 for no bound.", metavar="N")]
MaxMemory = Annotated[
    Name | None,
    flag("The most memory for a worker and its children, as 2Gi; 0 for no bound.", metavar="SIZE"),
]
MaxCache = Annotated[
    Name | None, flag("The most that a component's cache may hold, as 20Gi; 0 for no bound.", metavar="SIZE")
]
Hosts = Annotated[
    list[Name],
    flag("The only hosts that its workers may reach; any for no bound, or none.", metavar="HOST[:PORT]"),
]
Idle = Annotated[Duration | None, flag("Stop workers that are unneeded this long, as 30m; 0s for never.")]
Record = Annotated[
    Annotated[int, Meta(ge=0, le=1000)] | None,
    flag("Keep each endpoint's latest N calls, to replay for proposals; 0 deletes them.", metavar="N"),
]
Require = Annotated[
    Sentence | None,
    flag("What a deploy needs: any of tests,evals,second-person, or none.", metavar="RULES"),
]


class RuntimeRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["idle", "active"]
    driver: Literal["local", "ray"]
    protected: bool
    open_to_agents: bool
    deployments: int
    created_at: datetime


class Runtime(RuntimeRow, kw_only=True):
    ray: str | None
    workers: int
    max_workers: int | None
    max_memory: Size | None
    max_cache: Size | None
    network: Network
    idle_seconds: int | None
    record: int
    require: list[Rule]


class Create(Change, kw_only=True):
    name: Annotated[Name, positional("The new runtime's name.")]
    display_name: Label = None
    protected: Annotated[bool, flag("Only people deploy here, and only releases.")] = False
    open_to_agents: Annotated[bool, flag("Agents may call it and read its logs all the same.")] = False
    max_workers: MaxWorkers = None
    max_memory: MaxMemory = None
    max_cache: MaxCache = None
    network: Hosts = []
    idle: Idle = None
    record: Record = None
    require: Require = None
    ray: Annotated[Name | None, flag("Run on this Ray cluster.", metavar="ADDRESS")] = None
    allow_unconfined: AllowUnconfined = False


class Get(Request, kw_only=True):
    runtime: RuntimeName


class Update(Change, kw_only=True):
    runtime: RuntimeName
    name: Annotated[Name | None, flag("A new name.")] = None
    display_name: Label = None
    protected: Annotated[bool | None, flag("Only people deploy here, and only releases.")] = None
    open_to_agents: Annotated[bool | None, flag("Agents may call it and read its logs.")] = None
    keep_urls: Annotated[bool, flag("On closing it to agents, keep the URLs that they may have seen.")] = (
        False
    )
    max_workers: MaxWorkers = None
    max_memory: MaxMemory = None
    max_cache: MaxCache = None
    network: Hosts = []
    idle: Idle = None
    record: Record = None
    require: Require = None
    allow_unconfined: AllowUnconfined = False


class Delete(Change, kw_only=True):
    runtime: RuntimeName


class NodeRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["ready", "dead"]
    runtime_ids: list[str]
    cpu: float
    memory: int
    gpu: float


class Node(NodeRow, kw_only=True):
    address: str
    gpus: list[str]


class ListNodes(Search, kw_only=True):
    runtime: Annotated[str, flag("Only this runtime's.", names="runtime")] = ""


class GetNode(Request, kw_only=True):
    node: Annotated[str, positional("Its name or id.", names="node")]


CREATE = administration("runtime create", Create, Runtime, "Make a runtime.", "production --protected")
LIST = listing("runtime", Search, Page[RuntimeRow], "List runtimes.", matches=NAME_MATCH)
GET = getter("runtime", Get, Runtime, "Show a runtime and its load.", "local")
UPDATE = administration("runtime update", Update, Runtime, "Change a runtime.", "staging --max-workers 8")
DELETE = administration("runtime delete", Delete, Named, "Delete a runtime that runs nothing.", "staging")
LIST_NODES = listing(
    "node", ListNodes, Page[NodeRow], "List machines.", matches="a substring of display_name"
)
GET_NODE = getter("node", GetNode, Node, "Show a machine's CPU, memory and GPUs.", "nod_local")
