"""Explains an edge whose types differ, and finds the built-in that would join them."""

import json
from itertools import count

from ppl.graph.builtins import PREFIX, pickable
from ppl.graph.conversions import converter
from ppl.graph.model import Edge, Graph, short_port
from ppl.graph.problem import Problem, command
from ppl.typelang.types import List, Record, Tuple, Type
from ppl.typelang.unify import TypeMismatch, fits


def mismatch_problem(edge: Edge, mismatch: TypeMismatch, graph: Graph, backend: str, is_new: bool) -> Problem:
    """With `is_new`, the edge is being refused, so the suggestion adds a built-in in its place."""
    source, target = short_port(edge.source), short_port(edge.target)
    suggestion = command("get", backend)
    if bridge := _bridge(mismatch.found, mismatch.expected):
        builtin, parameters, port = bridge
        if is_new:
            names = (f"{builtin}{number if number > 1 else ''}" for number in count(1))
            name = next(name for name in names if name not in graph.vertices)
            steps = [
                command("add-vertex", backend, PREFIX + builtin, "--name", name),
                *(command("change-parameter", backend, name, *pair) for pair in parameters.items()),
                command("connect", backend, source, short_port(f"{name}.{port}")),
                command("connect", backend, name, target),
            ]
            suggestion = " && ".join(steps)
        else:
            settings = "".join(f" with {key} = {value!r}" for key, value in parameters.items())
            suggestion = f"ppl docs get reference/builtins  # {PREFIX}{builtin}{settings} would join them"
    return Problem(
        where=str(edge),
        code="type_mismatch",
        message=f"{source} gives {mismatch.found}, but {target} takes {mismatch.expected}.",
        detail=str(mismatch),
        suggestion=suggestion,
    )


def _bridge(found: Type, expected: Type) -> tuple[str, dict[str, str], int] | None:
    """The built-in, its parameters as they would be typed, and the input to connect."""
    if isinstance(found, List) and fits(found.item, expected):
        return "flatten", {}, 0
    if isinstance(expected, List) and fits(found, expected.item):
        return "collect", {}, 0
    if not expected.is_generic and converter(found, expected):
        return "convert", {"to": str(expected)}, 0
    for name, part in pickable(found).items():
        if fits(part, expected):
            return "pick", {"field": name}, 0
    if isinstance(expected, Tuple | Record):
        for port, part in enumerate(expected.parts):
            if fits(found, part):
                names = {"fields": json.dumps(expected.names)} if isinstance(expected, Record) else {}
                return "pack", names, port
    return None
