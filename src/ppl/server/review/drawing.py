"""Places a graph for the SVG template: top to bottom, with a row for the edges' types between layers."""

import itertools
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from ppl.api.backend import EdgeView, GraphView, VertexView
from ppl.graph.model import INPUT, OUTPUT, Edge, Graph, Vertex, split_port
from ppl.graph.wiring import layers

# A picture of more says less than the list of edges does.
_MOST_EDGES = 100
_LONGEST_LABEL = 36
# In pixels. The stylesheet sets the drawing's text in a fixed-width font of 12 px.
_CHARACTER, _PADDING, _GAP, _ROW_GAP, _MARGIN = 7.3, 11, 16, 24, 4
_ARROW, _LINE = 7, 17
_HEIGHTS = {"vertex": 46, "end": 26, "type": 20, "bend": 0}


@dataclass(eq=False)
class Box:
    """`x` and `y` are its centre. A bend only keeps room for an edge that passes through a row."""

    kind: str
    lines: list[str] = field(default_factory=list)
    # Unshortened.
    title: str = ""
    # The vertex's name, if it is one.
    vertex: str = ""
    above: list["Box"] = field(default_factory=list)
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        return max(map(_columns, self.lines)) * _CHARACTER + 2 * _PADDING if self.lines else 0

    @property
    def height(self) -> int:
        return _HEIGHTS[self.kind] + _LINE * len(self.lines[2:])


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    # The `d` of each edge's path.
    paths: list[str]


def draw(graph: GraphView, notes: Mapping[str, str] | None = None) -> Drawing | None:
    """`notes` has a third line for each vertex."""
    if not 0 < len(graph.edges) <= _MOST_EDGES:
        return None
    shape = Graph(
        vertices={vertex.name: Vertex() for vertex in graph.vertices},
        edges=[Edge(edge.source, edge.target) for edge in graph.edges],
    )
    boxes = {end: _box("end", end) for end in (INPUT, OUTPUT)}
    for vertex in graph.vertices:
        box = _box("vertex", vertex.name, _runs(vertex), *([notes[vertex.name]] if notes else []))
        boxes[vertex.name], box.vertex = box, vertex.name
    names = [[INPUT], *layers(shape), [OUTPUT]]
    row_of = {name: 2 * depth for depth, layer in enumerate(names) for name in layer}
    rows: list[list[Box]] = [[] for _ in range(2 * len(names) - 1)]
    for name, row in row_of.items():
        rows[row].append(boxes[name])
    routes = []
    for edge in graph.edges:
        source, target = split_port(edge.source)[0], split_port(edge.target)[0]
        route = [boxes[source]]
        for row in range(row_of[source] + 1, row_of[target]):
            route.append(Box("bend") if len(route) > 1 else _box("type", _carried(edge)))
            rows[row].append(route[-1])
        route.append(boxes[target])
        for upper, lower in itertools.pairwise(route):
            lower.above.append(upper)
        routes.append(route)
    # The first row of types is empty where no vertex takes the input.
    width, height = _place([row for row in rows if row])
    shown = [box for row in rows for box in row if box.lines]
    return Drawing(width, height, shown, [_path(route) for route in routes])


def _box(kind: str, *lines: str) -> Box:
    short = [line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…" for line in lines]
    return Box(kind, short, ": ".join(lines))


def _runs(vertex: VertexView) -> str:
    return f"{vertex.component} v{vertex.version}" if vertex.version else vertex.component


def _carried(edge: EdgeView) -> str:
    """The type, between the ports where they are not the first."""
    leaves, enters = split_port(edge.source)[1], split_port(edge.target)[1]
    return f"{leaves}: " * bool(leaves) + (edge.type or "?") + f" → {enters}" * bool(enters)


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _place(rows: list[list[Box]]) -> tuple[int, int]:
    """Put each box as nearly under those that feed it as its neighbours allow. Gives the whole size."""
    top = _MARGIN
    for row in rows:
        wanted = {box: fmean(upper.x for upper in box.above) if box.above else 0 for box in row}
        free = float("-inf")
        for box in sorted(row, key=wanted.__getitem__):
            box.x = max(wanted[box], free + box.width / 2)
            free = box.x + box.width / 2 + _GAP
        drift, height = fmean(box.x - wanted[box] for box in row), max(box.height for box in row)
        for box in row:
            box.x, box.y = box.x - drift, top + height / 2
        top += height + _ROW_GAP
    boxes = [box for row in rows for box in row]
    left = min(box.x - box.width / 2 for box in boxes) - _MARGIN
    for box in boxes:
        box.x = round(box.x - left)
    return round(max(box.x + box.width / 2 for box in boxes) + _MARGIN), top - _ROW_GAP + _MARGIN


def _path(route: list[Box]) -> str:
    steps = []
    for upper, lower in itertools.pairwise(route):
        # A bend has no height of its own, and the edge should still run straight through its row.
        top = upper.y + (upper.height or _HEIGHTS["type"]) / 2
        bottom = lower.y - (lower.height or _HEIGHTS["type"]) / 2
        turned = bottom - _ARROW * (lower is route[-1])
        start, end, middle = _towards(upper, lower), _towards(lower, upper), (top + turned) / 2
        steps.append(f"{start} {top:g}C{start} {middle:g} {end} {middle:g} {end} {turned:g}V{bottom:g}")
    return "M" + "L".join(steps)


def _towards(box: Box, other: Box) -> int:
    """Where an edge meets `box`. Several edges then spread along its side."""
    reach = box.width / 2 - _PADDING - 2 if box.kind in ("vertex", "end") else 0
    return round(box.x + max(-reach, min(reach, (other.x - box.x) / 2)))
