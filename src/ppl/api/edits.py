"""The verbs that edit a backend's graph. None of them touches a running deployment."""

from typing import Annotated

from ppl.access.profiles import Capability
from ppl.api.backend import BackendName, IfRevision, LogRow
from ppl.api.fields import Count, Duration, Positive, flag, positional
from ppl.api.operation import In, Operation, reader
from ppl.api.requests import Change, Limited
from ppl.api.results import Result

VertexName = Annotated[str, positional("The vertex's name.")]
Source = Annotated[str, positional("input, input.NAME, VERTEX or VERTEX.PORT.")]
Target = Annotated[str, positional("VERTEX, VERTEX.PORT, output or output.NAME.")]
OnlyOn = Annotated[str, flag("Only on this runtime.", names="runtime")]


class EditRequest(Change, kw_only=True):
    backend: BackendName
    if_revision: IfRevision = None


class AddVertex(EditRequest, kw_only=True):
    component: Annotated[
        str, positional("COMPONENT, COMPONENT@TAG, a version id or builtin:NAME.", names="component")
    ]
    name: Annotated[str, flag("The vertex's name (default: the component's).")] = ""


class DeleteVertex(EditRequest, kw_only=True):
    vertex: VertexName


class Connect(EditRequest, kw_only=True):
    source: Source
    target: Target


class ChangeVersion(EditRequest, kw_only=True):
    vertex: VertexName
    version: Annotated[str, positional("A version's id, number or tag, newest, or COMPONENT@TAG.")]


class ChangeParameter(EditRequest, kw_only=True):
    vertex: VertexName
    key: Annotated[str, positional("The parameter's name.")]
    value: Annotated[str | None, positional("A literal, JSON, bare text, or a secret's name.")] = None
    unset: Annotated[bool, flag("Go back to the default.")] = False
    runtime: OnlyOn = ""


class AddFile(EditRequest, kw_only=True):
    vertex: VertexName
    file: Annotated[str, positional("The file's name or id.", names="file")]
    key: Annotated[str, flag("The slot (default: the only one).", metavar="SLOT")] = ""


class RemoveFile(EditRequest, kw_only=True):
    vertex: VertexName
    key: Annotated[str, flag("The slot (default: the only one).", metavar="SLOT")] = ""


class Scale(EditRequest, kw_only=True):
    vertex: VertexName
    replicas: Annotated[Positive | None, positional("A fixed count of workers.", metavar="N")] = None
    min: Annotated[Count | None, flag("With --max: the fewest workers (default 1).", metavar="N")] = None
    max: Annotated[Positive | None, flag("Follow the load, up to this many workers.", metavar="N")] = None
    idle: Annotated[Duration | None, flag("With --max: how long one may be unneeded, as 5m.")] = None
    runtime: OnlyOn = ""


class Undo(EditRequest, kw_only=True):
    count: Annotated[Positive, flag("How many edits.", metavar="N")] = 1


class Operations(Limited, kw_only=True):
    backend: BackendName


class Edited(Result, kw_only=True):
    id: str
    revision: int
    summary: str
    vertex: str | None = None


def _edit(verb: str, request: type[In], summary: str, sample: str) -> Operation[In, Edited]:
    name, told = f"backend {verb}", "{backend} is at revision {revision}: {summary}"
    return Operation(
        name, request, Edited, summary, f"demo {sample}", capability=Capability.CHANGE_BACKEND, outcome=told
    )


ADD_VERTEX = _edit("add-vertex", AddVertex, "Add a vertex, pinned to one version.", "shout_text --name loud")
DELETE_VERTEX = _edit("delete-vertex", DeleteVertex, "Remove a vertex and its edges.", "loud")
CONNECT = _edit("connect", Connect, "Add an edge. Its two types must unify.", "input loud")
DISCONNECT = _edit("disconnect", Connect, "Remove an edge.", "input loud")
CHANGE_VERSION = _edit("change-version", ChangeVersion, "Pin a vertex to another version.", "loud newest")
CHANGE_PARAMETER = _edit(
    "change-parameter", ChangeParameter, "Set a vertex's parameter, or bind a secret.", "loud suffix '?'"
)
ADD_FILE = _edit("add-file", AddFile, "Bind a file to a vertex's slot.", "rank notes.txt --key documents")
REMOVE_FILE = _edit("remove-file", RemoveFile, "Unbind a vertex's file.", "rank --key documents")
SCALE = _edit(
    "scale",
    Scale,
    "Set how many workers a vertex has, or a range that follows the load.",
    "loud 3 --runtime staging",
)
UNDO = _edit("undo", Undo, "Take back the last edits.", "--count 2")
OPERATIONS = reader(
    "backend operations", Operations, list[LogRow], "Show the log of edits, the newest last.", "demo"
)
