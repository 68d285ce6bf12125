"""The entries of a backend's log, and the graph that replaying them gives. `apply` checks a new one."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ppl.errors import PplError
from ppl.graph.model import Edge, Graph, Override, Replicas, Vertex, split_port
from ppl.graph.problem import command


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


def replay(edits: Iterable[Edit]) -> Graph:
    draft = _Draft(Graph())
    for edit in _in_effect(edits).values():
        if isinstance(edit, Replace):
            draft = _Draft(edit.graph)
        else:
            draft.apply(edit)
    return draft.graph()


def numbers_in_effect(edits: Iterable[Edit]) -> list[int]:
    return list(_in_effect(edits))


def _in_effect(edits: Iterable[Edit]) -> dict[int, GraphEdit]:
    """The edits that no Undo has taken back, by their numbers."""
    kept: dict[int, GraphEdit] = {}
    for number, edit in enumerate(edits, 1):
        if isinstance(edit, Undo):
            for _ in range(min(edit.count, len(kept))):
                kept.popitem()
        else:
            kept[number] = edit
    return kept


def apply_undo(edits: Sequence[Edit], undo: Undo, backend: str) -> Graph:
    """The graph once `undo` is added to the log, or an error if it goes back too far."""
    available = len(_in_effect(edits))
    if not 1 <= undo.count <= available:
        problem = f"must be from 1 to {available}" if available else "no edit is in effect"
        raise PplError(
            "invalid",
            f"The number of edits to undo {problem}." if available else "There is nothing to undo.",
            suggestion=command("operations", backend),
            fields={"count": problem},
        )
    return replay([*edits, undo])


def apply_unchecked(graph: Graph, edit: GraphEdit) -> Graph:
    return replay([Replace(graph=graph), edit])


class _Draft:
    """A mutable graph, so that replaying an edit does not copy the whole graph."""

    def __init__(self, graph: Graph) -> None:
        self._start = graph
        self._vertices = dict(graph.vertices)
        self._edges: dict[Edge, None] = {}
        self._touching: defaultdict[str, list[Edge]] = defaultdict(list)
        for edge in graph.edges:
            self._connect(edge)

    def graph(self) -> Graph:
        return replace(self._start, vertices=self._vertices, edges=list(self._edges))

    def apply(self, edit: AddVertex | DeleteVertex | Connect | Disconnect | VertexEdit) -> None:
        match edit:
            case AddVertex():
                self._vertices[edit.name] = edit.vertex
            case DeleteVertex():
                del self._vertices[edit.name]
                for edge in self._touching.pop(edit.name, []):
                    self._edges.pop(edge, None)
            case Connect():
                self._connect(Edge(edit.source, edit.target))
            case Disconnect():
                del self._edges[Edge(edit.source, edit.target)]
            case _:
                self._vertices[edit.name] = _changed(self._vertices[edit.name], edit)

    def _connect(self, edge: Edge) -> None:
        self._edges[edge] = None
        for port in (edge.source, edge.target):
            self._touching[split_port(port)[0]].append(edge)


def _changed(vertex: Vertex, edit: VertexEdit) -> Vertex:
    match edit:
        case ChangeVersion():
            return replace(vertex, version_id=edit.version_id, component_id=edit.component_id, builtin="")
        case AddFile():
            return replace(vertex, files=_put(vertex.files, edit.slot, edit.file_id, edit.file_id is None))
    if not edit.runtime_id:
        return replace(vertex, **_settings(vertex, edit))
    override = vertex.overrides.get(edit.runtime_id, Override())
    override = replace(override, **_settings(override, edit))
    return replace(
        vertex, overrides=_put(vertex.overrides, edit.runtime_id, override, override == Override())
    )


def _settings(current: Vertex | Override, edit: ChangeParameter | Scale) -> dict[str, Any]:
    if isinstance(edit, Scale):
        return {"replicas": edit.replicas}
    return {"parameters": _put(current.parameters, edit.parameter, edit.value, edit.unset)}


def _put(mapping: dict[str, Any], key: str, value: Any, remove: bool) -> dict[str, Any]:
    changed = mapping | {key: value}
    if remove:
        del changed[key]
    return changed
