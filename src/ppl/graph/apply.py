"""Checks one edit before it enters the log."""

from ppl.errors import PplError
from ppl.graph.builtins import signature_of, stated_type
from ppl.graph.edits import (
    AddFile,
    AddVertex,
    ChangeParameter,
    ChangeVersion,
    Connect,
    DeleteVertex,
    Disconnect,
    GraphEdit,
    Replace,
    Scale,
    apply_unchecked,
)
from ppl.graph.infer import infer
from ppl.graph.model import (
    Edge,
    FileSlot,
    Graph,
    Override,
    Parameter,
    Signature,
    Signatures,
    Vertex,
    layers_of,
)
from ppl.graph.problem import Problem, command, refusal, runtime_flag, unknown
from ppl.graph.validate import errors, missing_signature
from ppl.graph.wiring import disconnect_command


def apply_edit(graph: Graph, edit: GraphEdit, signatures: Signatures, backend: str) -> Graph:
    """The graph after the edit, unless the edit brings an error. An incomplete graph is allowed.

    `signatures` covers the versions in the graph and in the edit. For Undo see `ppl.graph.edits.apply_undo`.
    """
    if isinstance(edit, Replace):
        if found := errors(edit.graph, signatures, backend):
            raise refusal(found)
        return edit.graph
    _check_subject(graph, edit, signatures, backend)
    edited = apply_unchecked(graph, edit)
    # Removals are never refused, so that a faulty graph can always be repaired.
    if isinstance(edit, DeleteVertex | Disconnect) or not (found := errors(edited, signatures, backend)):
        return edited
    # Overwriting a version can break a graph that uses it. Only errors that this edit adds refuse it.
    known = {(problem.where, problem.message) for problem in errors(graph, signatures, backend)}
    found = [problem for problem in found if (problem.where, problem.message) not in known]
    if not found:
        return edited
    if isinstance(edit, Connect) and found[0].code == "type_mismatch":
        found = _at_edge(Edge(edit.source, edit.target), edited, signatures, backend) or found
    raise refusal(found)


def vertex_named(graph: Graph, name: str, backend: str) -> Vertex:
    if name not in graph.vertices:
        message = unknown("The graph", "vertex", name, graph.vertices)
        raise PplError("not_found", message, suggestion=command("get", backend))
    return graph.vertices[name]


def declared_parameter(
    name: str, vertex: Vertex, key: str, signatures: Signatures, backend: str
) -> Parameter:
    """Finds the parameter's declaration. A constant's `value` has one only once its `type` is set."""
    signature = _signature(name, vertex, signatures, backend)
    if key not in signature.parameters:
        raise _invalid(f"{name}.{key}", unknown(name, "parameter", key, signature.parameters), backend)
    if vertex.builtin == "constant" and key == "value" and stated_type(vertex) is None:
        raise PplError(
            "invalid",
            f"The type of {name} must be set before its value.",
            suggestion=command("change-parameter", backend, name, "type", "TYPE"),
            fields={f"{name}.type": "not set to a type"},
        )
    return signature.parameters[key]


def declared_slot(name: str, vertex: Vertex, slot: str, signatures: Signatures, backend: str) -> FileSlot:
    slots = _signature(name, vertex, signatures, backend).file_slots
    if slot not in slots:
        raise _invalid(f"{name}.{slot}", unknown(name, "file slot", slot, slots), backend)
    return slots[slot]


def _signature(name: str, vertex: Vertex, signatures: Signatures, backend: str) -> Signature:
    signature = signature_of(vertex, signatures)
    if signature is None:
        raise refusal([missing_signature(name, vertex, backend)])
    return signature


def _invalid(where: str, message: str, backend: str) -> PplError:
    return refusal([Problem(where=where, message=message, suggestion=command("get", backend))])


def _check_subject(graph: Graph, edit: GraphEdit, signatures: Signatures, backend: str) -> None:
    """What the edit names must exist, and what it adds must not."""
    match edit:
        case AddVertex() if edit.name in graph.vertices:
            raise PplError(
                "conflict",
                f"The graph already has a vertex named {edit.name}.",
                suggestion=command("add-vertex", backend, edit.vertex.runs, "--name", "NAME"),
            )
        case Connect() if (edge := Edge(edit.source, edit.target)) in graph.edges:
            raise PplError("conflict", f"The edge {edge} already exists.", suggestion=command("get", backend))
        case Disconnect() if (edge := Edge(edit.source, edit.target)) not in graph.edges:
            nearby = [other for other in graph.edges if other.target == edge.target]
            raise PplError(
                "not_found",
                unknown("The graph", "edge", str(edge), map(str, graph.edges)),
                suggestion=disconnect_command(nearby[0], backend) if nearby else command("get", backend),
            )
        case DeleteVertex() | Scale():
            vertex_named(graph, edit.name, backend)
        case ChangeVersion():
            _check_version(edit, vertex_named(graph, edit.name, backend), signatures, backend)
        case ChangeParameter():
            vertex = vertex_named(graph, edit.name, backend)
            layer = layers_of(vertex).get(edit.runtime_id, Override())
            if not (edit.unset and edit.parameter in layer.parameters):
                declared_parameter(edit.name, vertex, edit.parameter, signatures, backend)
        case AddFile():
            vertex = vertex_named(graph, edit.name, backend)
            if not (edit.file_id is None and edit.slot in vertex.files):
                declared_slot(edit.name, vertex, edit.slot, signatures, backend)


def _check_version(edit: ChangeVersion, vertex: Vertex, signatures: Signatures, backend: str) -> None:
    if vertex.builtin:
        raise _invalid(edit.name, f"{edit.name} is a built-in, which has no versions.", backend)
    old, new = signatures.get(vertex.version_id), signatures.get(edit.version_id)
    if old is None or new is None:
        return
    # A secret's id and a plain String look the same, so one would silently be read as the other.
    flipped = [
        Problem(
            where=f"{edit.name}.{key}",
            message=f"{key} is a secret in only one of {old.label} and {new.label}, so it must be unset.",
            suggestion=command(
                "change-parameter", backend, edit.name, key, "--unset", *runtime_flag(runtime_id)
            ),
        )
        for runtime_id, layer in layers_of(vertex).items()
        for key in layer.parameters
        if key in old.parameters and key in new.parameters
        if old.parameters[key].secret != new.parameters[key].secret
    ]
    if flipped:
        raise refusal(flipped)


def _at_edge(edge: Edge, graph: Graph, signatures: Signatures, backend: str) -> list[Problem]:
    """Infers again with the new edge last, so that a type clash is reported at the edge that caused it."""
    return [
        problem for problem in infer(graph, signatures, backend, edge).problems if problem.where == str(edge)
    ]
