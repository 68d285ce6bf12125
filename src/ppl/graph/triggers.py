"""What a graph must be like to run by itself, on a schedule or continuously."""

from collections.abc import Iterator
from typing import Any

from ppl.graph.infer import TypedGraph
from ppl.graph.model import INPUT, OUTPUT, Edge, Graph, Signatures, schedule_on, split_port
from ppl.graph.problem import Problem
from ppl.typelang.catalogue import structure_of
from ppl.typelang.parse import parse_type
from ppl.typelang.types import List, Named, Record, Type, record
from ppl.typelang.values import ValueMismatch, from_json


def input_type(typed: TypedGraph) -> Type | None:
    """The type of a call's body, or None if the graph takes nothing."""
    if INPUT in typed.inputs or not typed.inputs:
        return typed.inputs.get(INPUT)
    return record({split_port(port)[1]: type_ for port, type_ in typed.inputs.items()})


def answer_type(typed: TypedGraph) -> Type:
    """The type of all that a call gives, which for a stream is the list of its values."""
    named = {split_port(port)[1]: type_ for port, type_ in typed.outputs.items() if port != OUTPUT}
    value = typed.outputs[OUTPUT] if OUTPUT in typed.outputs else record(named)
    return List(value) if typed.streams else value


def body_for(takes: Type, given: Any) -> Any:
    """With nothing given, a function whose arguments all have defaults is sent an empty object."""
    structure = structure_of(takes) if isinstance(takes, Named) else takes
    return {} if given is None and isinstance(structure, Record) else given


def implied_edges(graph: Graph, signatures: Signatures) -> list[Edge]:
    """A function that needs no argument still has a port. In a graph with no input, it need not be wired."""
    if any(split_port(edge.source)[0] == INPUT for edge in graph.edges):
        return []
    fed = {split_port(edge.target)[0] for edge in graph.edges}
    return [
        Edge(INPUT, name)
        for name, vertex in graph.vertices.items()
        if name not in fed and (signature := signatures.get(vertex.version_id))
        if len(signature.input_types) == 1 and not _mismatch(parse_type(signature.input_types[0]), None)
    ]


def problems(graph: Graph, typed: TypedGraph, runtime_id: str) -> Iterator[Problem]:
    """They count as incomplete, since an edit may have to pass through such a graph."""
    key, page = ("continuous", "continuous") if graph.continuous else ("schedule", "schedules")
    if fault := _fault(graph, typed, runtime_id):
        yield Problem(where=key, incomplete=True, message=fault, suggestion=f"ppl docs get concepts/{page}")


def _fault(graph: Graph, typed: TypedGraph, runtime_id: str) -> str:
    schedule, takes = schedule_on(graph, runtime_id), input_type(typed)
    if graph.continuous and schedule:
        return "A continuous graph never stops, so it cannot also have a schedule."
    if graph.continuous and takes and _mismatch(takes, None):
        return f"A continuous graph has no input, and this one takes {takes}."
    if graph.continuous and not typed.streams:
        return "A continuous graph starts at a generator and gives a stream, and this one gives one value."
    if schedule and not takes and schedule.input is not None:
        return "The schedule has an input, and the graph takes none."
    if schedule and takes and (mismatch := _mismatch(takes, schedule.input)):
        if schedule.input is None:
            return f"The schedule needs an input of type {takes} (with `ppl deploy`: --schedule-input)."
        return f"The schedule's input is not of the graph's input type: {mismatch}."
    return ""


def _mismatch(takes: Type, given: Any) -> str:
    try:
        from_json(takes)(body_for(takes, given))
    except ValueMismatch as mismatch:
        return str(mismatch).removesuffix(".")
    return ""
