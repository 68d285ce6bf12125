"""Turns a log of edits, each checked when it was made, into the graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from ppl.errors import PplError
from ppl.graph.edits import (
    AddFile,
    AddVertex,
    ChangeParameter,
    ChangeVersion,
    Connect,
    DeleteVertex,
    Disconnect,
    Edit,
    GraphEdit,
    Replace,
    Scale,
    Undo,
    VertexEdit,
)
from ppl.graph.model import Edge, Graph, Override, Vertex, split_port
from ppl.graph.problem import command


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
