"""Draws a graph from top to bottom, with a lane for each edge that is under way and its type beside it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from ppl.cli.human.text import compact, one_line
from ppl.graph.model import Scaling

Edge = dict[str, str]
_LONGEST_VALUE = 40


def draw(graph: dict[str, Any]) -> Iterator[Text]:
    vertices = {vertex["name"]: vertex for vertex in graph["vertices"]}
    leaving: dict[str, list[Edge]] = defaultdict(list)
    for edge in graph["edges"]:
        leaving[_node(edge["source"])].append(edge)
    targets = dict.fromkeys(_node(edge["target"]) for edge in graph["edges"])
    inputs = [name for name in leaving if name not in vertices]
    outputs = [name for name in targets if name not in vertices]

    # Each lane holds the node that its edge leads to, or None while it is free.
    lanes: list[str | None] = []
    for name in (*inputs, *vertices, *outputs):
        arriving = [place for place, target in enumerate(lanes) if target == name]
        column = arriving[0] if arriving else _free(lanes)
        if len(arriving) > 1:
            yield Text(_junction(lanes, arriving, "┴", "╯"), "dim")
        for place in arriving:
            lanes[place] = None
        marks = [
            ("●" if name in vertices else "○") if at == column else _bar(lane)
            for at, lane in enumerate(lanes)
        ]
        yield Text.assemble((" ".join(marks).rstrip() + " ", "dim"), _caption(name, vertices.get(name)))

        places = []
        for edge in leaving[name]:
            places.append(_free(lanes, column))
            lanes[places[-1]] = _node(edge["target"])
        if len(places) > 1:
            yield Text(_junction(lanes, places, "┬", "╮"), "dim")
        for edge in leaving[name]:
            yield Text.assemble(
                (" ".join(map(_bar, lanes)).rstrip() + "   ", "dim"), _label(edge, len(places) > 1)
            )


def _node(port: str) -> str:
    """Each named input and output is a node of its own."""
    vertex = port.partition(".")[0]
    return port if vertex in ("input", "output") else vertex


def _free(lanes: list[str | None], start: int = 0) -> int:
    if None not in lanes[start:]:
        lanes.append(None)
    return lanes.index(None, start)


def _bar(lane: str | None) -> str:
    return " " if lane is None else "│"


def _junction(lanes: list[str | None], places: list[int], middle: str, end: str) -> str:
    first, last = places[0], places[-1]
    marks = dict.fromkeys(places, middle) | {first: "├", last: end}
    cells = []
    for place, lane in enumerate(lanes):
        gap = "─" if first <= place < last else " "
        cells.append(marks.get(place, gap if lane is None else "│") + gap)
    return "".join(cells).rstrip()


def _label(edge: Edge, forks: bool) -> Text:
    source, target = edge["source"], edge["target"]
    label = one_line(edge["type"], "magenta")
    if source != _node(source) and not source.endswith(".0"):
        label.append_text(one_line(f" from {source}", "dim"))
    if forks or (target != _node(target) and not target.endswith(".0")):
        label.append_text(one_line(f" → {target}", "dim"))
    return label


def _caption(name: str, vertex: dict[str, Any] | None) -> Text:
    if vertex is None:
        return one_line(name, "bold")
    notes = [vertex["component"] + (f" v{vertex['version']}" if vertex["version"] else "")]
    notes += _settings(vertex, usual_replicas=1)
    files = vertex["files"] | vertex.get("file_names", {})
    notes += [f"{slot}←{file}" for slot, file in files.items()]
    notes += [f"volume {each}" for each in vertex.get("volumes", ())]
    for runtime, override in vertex["runtimes"].items():
        notes.append(f"[{runtime}: {' '.join(_settings(override, usual_replicas=None))}]")
    return Text.assemble(one_line(name, "bold cyan"), "  ", one_line("  ".join(notes)))


def _settings(layer: dict[str, Any], usual_replicas: int | None) -> list[str]:
    texts = {key: compact(value) for key, value in layer["parameters"].items()}
    replicas = Scaling(**layer["scaling"]) if "scaling" in layer else layer["replicas"]
    return ([] if replicas == usual_replicas else [f"×{replicas}"]) + [
        f"{key}={text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '…'}"
        for key, text in texts.items()
    ]
