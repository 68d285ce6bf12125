"""The entries of a backend's log. `ppl.graph.apply` checks one, and `ppl.graph.log` replays many."""

import json
from typing import Any

from msgspec import Struct

from ppl.graph.model import Edge, Graph, Replicas, Vertex


class _Entry(Struct, frozen=True, tag_field="kind"):
    pass


class AddVertex(_Entry, frozen=True, kw_only=True, tag="add_vertex"):
    name: str
    vertex: Vertex


class DeleteVertex(_Entry, frozen=True, kw_only=True, tag="delete_vertex"):
    """Also drops the vertex's edges."""

    name: str


class Connect(_Entry, frozen=True, kw_only=True, tag="connect"):
    source: str
    target: str


class Disconnect(_Entry, frozen=True, kw_only=True, tag="disconnect"):
    source: str
    target: str


class ChangeVersion(_Entry, frozen=True, kw_only=True, tag="change_version"):
    name: str
    version_id: str
    component_id: str


class ChangeParameter(_Entry, frozen=True, kw_only=True, tag="change_parameter"):
    name: str
    parameter: str
    # In JSON form, where None is an empty Maybe: removing a value takes `unset`.
    value: Any = None
    unset: bool = False
    runtime_id: str = ""


class AddFile(_Entry, frozen=True, kw_only=True, tag="add_file"):
    name: str
    slot: str
    # None unbinds the slot.
    file_id: str | None


class Scale(_Entry, frozen=True, kw_only=True, tag="scale"):
    name: str
    replicas: Replicas
    runtime_id: str = ""


class Replace(_Entry, frozen=True, kw_only=True, tag="replace"):
    graph: Graph


class Undo(_Entry, frozen=True, kw_only=True, tag="undo"):
    count: int = 1


VertexEdit = ChangeVersion | ChangeParameter | AddFile | Scale
GraphEdit = AddVertex | DeleteVertex | Connect | Disconnect | VertexEdit | Replace
Edit = GraphEdit | Undo


def describe(edit: Edit) -> str:
    """One line for the log."""
    match edit:
        case AddVertex():
            return f"add {edit.name} ({edit.vertex.runs})"
        case DeleteVertex():
            return f"delete {edit.name}"
        case Connect():
            return f"connect {Edge(edit.source, edit.target)}"
        case Disconnect():
            return f"disconnect {Edge(edit.source, edit.target)}"
        case ChangeVersion():
            return f"change {edit.name} to {edit.version_id}"
        case ChangeParameter(unset=True):
            return f"unset {edit.name}.{edit.parameter}{on_runtime(edit.runtime_id)}"
        case ChangeParameter():
            return f"set {edit.name}.{edit.parameter} to {brief(edit.value)}{on_runtime(edit.runtime_id)}"
        case AddFile(file_id=None):
            return f"unbind {edit.name}.{edit.slot}"
        case AddFile():
            return f"bind {edit.file_id} to {edit.name}.{edit.slot}"
        case Scale():
            return f"scale {edit.name} to {edit.replicas}{on_runtime(edit.runtime_id)}"
        case Replace():
            return f"replace the graph (vertices: {len(edit.graph.vertices)}, edges: {len(edit.graph.edges)})"
        case Undo():
            return f"undo {edit.count} edit{'' if edit.count == 1 else 's'}"


def on_runtime(runtime: str) -> str:
    return f" on {runtime}" if runtime else ""


def brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
