"""Works out the type at every port of a graph, which may be incomplete or faulty."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from ppl.graph.builtins import PREFIX, packed_fields, pickable, signature_of
from ppl.graph.conversions import converter
from ppl.graph.model import INPUT, Edge, Graph, Signatures, short_port, split_port
from ppl.graph.problem import Problem, command, unknown
from ppl.graph.wiring import port_index, wire
from ppl.limits import TYPE_NESTING, VERTICES
from ppl.typelang.parse import parse_type
from ppl.typelang.shapes import look_alike
from ppl.typelang.types import List, Record, Tuple, Type, Var, record
from ppl.typelang.unify import TypeMismatch, Unifier, fits, tidy

_BUILTINS_PAGE = "ppl docs get reference/builtins"


@dataclass(frozen=True)
class TypedVertex:
    # The source port of each input, or None where nothing is connected.
    sources: list[str | None]
    input_types: list[Type]
    output_types: list[Type]
    # Whether its outputs carry any number of values per call, rather than exactly one.
    streams: bool


@dataclass(frozen=True)
class TypedGraph:
    # Sources come before the vertices that they feed.
    vertices: dict[str, TypedVertex]
    # By port: "input" or each "input.NAME". Outputs likewise.
    inputs: dict[str, Type]
    outputs: dict[str, Type]
    output_sources: dict[str, str]
    # Whether a call can give several values.
    streams: bool
    # Faults of edges and types. `ppl.graph.validate.problems` adds all the others.
    problems: list[Problem]

    @property
    def order(self) -> list[str]:
        return list(self.vertices)


def infer(graph: Graph, signatures: Signatures, backend: str, new_edge: Edge | None = None) -> TypedGraph:
    """Raises only too_large. `new_edge` is unified last, so that a clash it brings is reported at it."""
    VERTICES.check(len(graph.vertices), "The graph")
    return _Inference(graph, signatures, backend, new_edge).run()


class _Inference:
    def __init__(self, graph: Graph, signatures: Signatures, backend: str, new_edge: Edge | None) -> None:
        self.graph, self.backend, self.new_edge = graph, backend, new_edge
        self.signatures = {name: signature_of(vertex, signatures) for name, vertex in graph.vertices.items()}
        self.wiring = wire(graph, signatures, backend)
        self.problems = list(self.wiring.problems)
        self.unifier = Unifier()
        self.inputs: dict[str, list[Type]] = {}
        self.outputs: dict[str, list[Type]] = {}
        # Ports that no signature types: the graph's inputs, and those of a version that is gone.
        self.open_ports: defaultdict[str, Type] = defaultdict(self.unifier.fresh)
        self.wanted_widths = self._wanted_widths()

    def run(self) -> TypedGraph:
        waiting_picks, postponed = [], []
        for name in self.wiring.order:
            self._declare(name)
            for index, source in self.wiring.sources[name].items():
                edge = Edge(source, f"{name}.{index}")
                if edge == self.new_edge:
                    postponed.append(edge)
                else:
                    self._connect(edge)
            if self._field(name) is not None and not self._pick(name):
                waiting_picks.append(name)
            # Resolving here keeps a long chain from being walked again at each link.
            self.outputs[name] = list(map(self.unifier.resolve, self.outputs[name]))
        for edge in postponed:
            self._connect(edge)
        self._settle(waiting_picks)
        return self._result()

    def _declare(self, name: str) -> None:
        vertex, signature = self.graph.vertices[name], self.signatures[name]
        connected = max(self.wiring.sources[name], default=-1) + 1
        if signature is None:
            self.inputs[name], self.outputs[name] = [self.unifier.fresh() for _ in range(connected)], []
        elif vertex.builtin == "pack":
            fields = packed_fields(vertex)
            width = len(fields) or max(connected, self.wanted_widths.get(name, 1))
            items: list[Type] = [self.unifier.fresh() for _ in range(width)]
            packed = record(dict(zip(fields, items, strict=True))) if fields else Tuple(tuple(items))
            self.inputs[name] = items
            self.outputs[name] = [packed if fields or connected else self.unifier.fresh()]
        else:
            types = self.unifier.instantiate(*map(parse_type, signature.input_types + signature.output_types))
            count = len(signature.input_types)
            self.inputs[name], self.outputs[name] = types[:count], types[count:]

    def _wanted_widths(self) -> dict[str, int]:
        """Counts the inputs that each pack's consumers expect, so that a half-wired pack is no error."""
        widths: dict[str, int] = {}
        for name, sources in self.wiring.sources.items():
            signature = self.signatures[name]
            for index, source in sources.items():
                owner = split_port(source)[0]
                if signature is None or owner == INPUT or self.graph.vertices[owner].builtin != "pack":
                    continue
                wanted = [parse_type(text) for text in signature.input_types[index : index + 1]]
                width = len(wanted[0].parts) if wanted and isinstance(wanted[0], Tuple) else 1
                widths[owner] = max(widths.get(owner, 1), width, _width(self._field(name) or ""))
        return widths

    def _source_type(self, port: str) -> Type:
        owner, key = split_port(port)
        if owner == INPUT or self.signatures[owner] is None:
            return self.open_ports[port]
        return self.outputs[owner][int(key)]

    def _connect(self, edge: Edge) -> None:
        name, key = split_port(edge.target)
        try:
            self.unifier.unify(self._source_type(edge.source), self.inputs[name][int(key)])
        except TypeMismatch as mismatch:
            is_new = edge == self.new_edge
            self.problems.append(_mismatch_problem(edge, mismatch, self.graph, self.backend, is_new))

    def _field(self, name: str) -> str | None:
        vertex = self.graph.vertices[name]
        field = vertex.parameters.get("field")
        return field if vertex.builtin == "pick" and isinstance(field, str) else None

    def _pick(self, name: str) -> bool:
        """Type a pick's output. False while its input's type is unknown."""
        whole, field = self.unifier.resolve(self.inputs[name][0]), self._field(name) or ""
        if isinstance(whole, Var):
            return False
        parts = pickable(whole)
        if field not in parts:
            self._mismatch(name, unknown(f"The input of {name}, {tidy(whole)[0]},", "field", field, parts))
            return True
        try:
            self.unifier.unify(parts[field], self.outputs[name][0])
        except TypeMismatch as clash:
            self._mismatch(name, f"{name} gives {clash.found}, but {clash.expected} is wanted.", str(clash))
        return True

    def _settle(self, picks: list[str]) -> None:
        """Types the picks. An input of unknown type is assumed to have exactly the picked fields."""
        levels = 0
        while picks:
            left = [name for name in picks if not self._pick(name)]
            if len(left) == len(picks):
                levels += 1
                TYPE_NESTING.check(levels, "The nesting of an inferred type")
                self._assume_outermost(left)
            picks = left

    def _assume_outermost(self, picks: list[str]) -> None:
        fields: defaultdict[Type, dict[str, None]] = defaultdict(dict)
        for name in picks:
            fields[self.unifier.head(self.inputs[name][0])][self._field(name) or ""] = None
        picked = {self.unifier.head(self.outputs[name][0]) for name in picks}
        for whole in [whole for whole in fields if whole not in picked] or list(fields):
            widths = list(map(_width, fields[whole]))
            if all(widths):
                self.unifier.unify(Tuple(tuple(self.unifier.fresh() for _ in range(max(widths)))), whole)
            else:
                self.unifier.unify(record({field: self.unifier.fresh() for field in fields[whole]}), whole)

    def _mismatch(self, name: str, message: str, detail: str = "") -> None:
        self.problems.append(
            Problem(
                where=name, code="type_mismatch", message=message, detail=detail, suggestion=_BUILTINS_PAGE
            )
        )

    def _result(self) -> TypedGraph:
        outputs = {port: self._source_type(source) for port, source in self.wiring.outputs.items()}
        self.unifier.name_unbound()
        resolve = self.unifier.resolve
        vertices: dict[str, TypedVertex] = {}

        def streams(port: str) -> bool:
            owner = split_port(port)[0]
            return owner != INPUT and vertices[owner].streams

        for name in self.wiring.order:
            sources, signature = self.wiring.sources[name], self.signatures[name]
            builtin = self.graph.vertices[name].builtin
            vertices[name] = TypedVertex(
                sources=[sources.get(index) for index in range(len(self.inputs[name]))],
                input_types=list(map(resolve, self.inputs[name])),
                output_types=list(map(resolve, self.outputs[name])),
                streams=bool(signature and signature.streaming)
                or (builtin != "collect" and any(map(streams, sources.values()))),
            )
            if builtin == "convert":
                self._check_conversion(name, vertices[name])
        inputs = {port: resolve(t) for port, t in self.open_ports.items() if split_port(port)[0] == INPUT}
        outputs = {port: resolve(type_) for port, type_ in outputs.items()}
        self._check_look_alikes(inputs | outputs)
        is_stream = any(map(streams, self.wiring.outputs.values()))
        return TypedGraph(vertices, inputs, outputs, self.wiring.outputs, is_stream, self.problems)

    def _check_conversion(self, name: str, typed: TypedVertex) -> None:
        source, target = typed.input_types[0], typed.output_types[0]
        is_stated = "to" in self.graph.vertices[name].parameters
        if is_stated and not target.is_generic and converter(source, target) is None:
            self._mismatch(name, f"{name} cannot convert {source} to {target}.")

    def _check_look_alikes(self, ports: dict[str, Type]) -> None:
        for port, type_ in ports.items():
            if pair := look_alike(type_):
                self.problems.append(
                    Problem(
                        where=port,
                        message=f"The type of {port} would be {type_}, "
                        f"but JSON cannot tell {pair[0]} from {pair[1]}.",
                        detail="builtin:convert can stand between the union and one plain type.",
                        suggestion=_BUILTINS_PAGE,
                    )
                )


def _width(field: str) -> int:
    """The shortest tuple that has this index, or 0 if the field is not an index."""
    index = port_index(field)
    return index + 1 if index is not None and index < VERTICES.value else 0


def _mismatch_problem(
    edge: Edge, mismatch: TypeMismatch, graph: Graph, backend: str, is_new: bool
) -> Problem:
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
