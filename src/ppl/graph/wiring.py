"""Checks a graph's edges against its ports, and orders its vertices. Types play no part here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ppl.graph.builtins import packed_fields, signature_of
from ppl.graph.model import INPUT, OUTPUT, Edge, Graph, Signatures, is_name, short_port, split_port
from ppl.graph.problem import Problem, command, unknown
from ppl.limits import VERTICES

_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
# Finding the nearest name reads every name, so only the first few faults get one.
_HINTS = 10


@dataclass
class Wiring:
    """A graph's valid edges. Each faulty edge is left out, and listed among the problems."""

    # Sources come before the vertices that they feed.
    order: list[str] = field(default_factory=list)
    # For each vertex, the source port of each connected input.
    sources: dict[str, dict[int, str]] = field(default_factory=dict)
    # The source port of "output", or of each "output.NAME".
    outputs: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def port_index(key: str) -> int | None:
    return int(key) if _INDEX.fullmatch(key) else None


def wire(graph: Graph, signatures: Signatures, backend: str) -> Wiring:
    wiring = Wiring(sources={name: {} for name in graph.vertices})
    feeding: dict[str, str] = {}
    for edge in graph.edges:
        faults = [
            fault
            for port, is_source in ((edge.source, True), (edge.target, False))
            if (fault := _port_fault(port, is_source, graph, signatures, len(wiring.problems) < _HINTS))
        ]
        wiring.problems += [
            Problem(where=str(edge), message=fault, suggestion=command("get", backend)) for fault in faults
        ]
        if faults:
            continue
        if edge.target in feeding:
            wiring.problems.append(_occupied(edge, feeding[edge.target], backend))
            continue
        feeding[edge.target] = edge.source
        owner, key = split_port(edge.target)
        if owner == OUTPUT:
            wiring.outputs[edge.target] = edge.source
        else:
            wiring.sources[owner][int(key)] = edge.source
    wiring.problems += _mixed([Edge(source, target) for target, source in feeding.items()], backend)
    _sort(wiring, backend)
    return wiring


def disconnect_command(edge: Edge, backend: str) -> str:
    return command("disconnect", backend, short_port(edge.source), short_port(edge.target))


def _port_fault(port: str, is_source: bool, graph: Graph, signatures: Signatures, hint: bool) -> str:
    owner, key = split_port(port)
    if owner in (INPUT, OUTPUT):
        if (owner == INPUT) != is_source:
            return f"An edge cannot {'start' if is_source else 'end'} at {owner}."
        if port != owner and not is_name(key):
            return f"The name in {port!r} may hold only letters, digits, _ and -."
        return ""
    vertex = graph.vertices.get(owner)
    if vertex is None and not hint:
        return f"The graph has no vertex {owner!r}."
    if vertex is None:
        return unknown("The graph", "vertex", owner, [INPUT if is_source else OUTPUT, *graph.vertices])
    index = port_index(key)
    signature = signature_of(vertex, signatures)
    if signature is None:
        count = VERTICES.value
    elif vertex.builtin == "pack" and not is_source:
        count = len(packed_fields(vertex)) or VERTICES.value
    else:
        count = len(signature.output_types if is_source else signature.input_types)
    if index is not None and index < count:
        return ""
    ports = {0: "none", 1: f"only {owner}.0"}.get(count, f"{owner}.0 to {owner}.{count - 1}")
    return f"{owner} has no {'output' if is_source else 'input'} {key!r} (it has {ports})."


def _occupied(edge: Edge, source: str, backend: str) -> Problem:
    return Problem(
        where=str(edge),
        message=f"{short_port(edge.target)} is already connected to {short_port(source)}.",
        detail="An input takes one edge. builtin:pack joins several values into one.",
        suggestion=disconnect_command(Edge(source, edge.target), backend),
    )


def _mixed(edges: list[Edge], backend: str) -> Iterator[Problem]:
    for side, end in ((INPUT, "source"), (OUTPUT, "target")):
        there = [(getattr(edge, end), edge) for edge in edges if split_port(getattr(edge, end))[0] == side]
        if len({port == side for port, _ in there}) == 2:
            named = next(port for port, _ in there if port != side)
            yield Problem(
                where=side,
                message=f"A graph cannot use both {side} and {named}.",
                detail=f"Either the whole {side} is one value, or it is an object with a key for each name.",
                suggestion=disconnect_command(there[0][1], backend),
            )


def _sort(wiring: Wiring, backend: str) -> None:
    """Walk up from each vertex to its sources, dropping each edge that closes a cycle."""
    done = {INPUT}
    for start in wiring.sources:
        if start in done:
            continue
        path = {start: iter(list(wiring.sources[start].items()))}
        while path:
            name = next(reversed(path))
            for index, source in path[name]:
                owner = split_port(source)[0]
                if owner in path:
                    del wiring.sources[name][index]
                    wiring.problems.append(_cycle(Edge(source, f"{name}.{index}"), list(path), backend))
                elif owner not in done:
                    path[owner] = iter(list(wiring.sources[owner].items()))
                    break
            else:
                path.popitem()
                done.add(name)
                wiring.order.append(name)


def _cycle(edge: Edge, path: list[str], backend: str) -> Problem:
    owner = split_port(edge.source)[0]
    loop = [owner, *reversed(path[path.index(owner) :])]
    shown = loop if len(loop) <= 10 else [*loop[:5], "...", *loop[-4:]]
    return Problem(
        where=str(edge),
        message=f"The edges {' -> '.join(shown)} form a cycle.",
        detail="Values flow one way. A component can remember earlier calls with initial_state.",
        suggestion=command("get", backend),
    )


def layers(graph: Graph) -> list[list[str]]:
    """Each vertex lies one layer past its deepest source. `input` and `output` are not among them."""
    wiring = wire(graph, {}, "")
    depths = {INPUT: -1}
    for name in wiring.order:
        depths[name] = 1 + max(
            (depths[split_port(port)[0]] for port in wiring.sources[name].values()), default=-1
        )
    result: list[list[str]] = [[] for _ in range(max(depths.values()) + 1)]
    for name in graph.vertices:
        result[depths[name]].append(name)
    return result
