"""Arranges a graph's vertices for drawing."""

from ppl.graph.model import INPUT, Graph, split_port
from ppl.graph.wiring import wire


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
