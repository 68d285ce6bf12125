"""Signatures and a short way to write graphs, for the tests of ppl.graph."""

from ppl.graph.builtins import BUILTINS
from ppl.graph.model import Edge, FileSlot, Graph, Parameter, Signature, Vertex

SIGNATURES = {}


def _declare(label, inputs, output, **more):
    SIGNATURES[label] = Signature(label=label, input_types=inputs, output_types=[output], **more)


_declare("shout", ["String"], "String", parameters={"suffix": Parameter(type="String", default="!")})
_declare("plain", ["String"], "String", parameters={"key": Parameter(type="String", default="")})
_declare("length", ["String"], "Int64")
_declare("split", ["String"], "[String]")
_declare("same", ["t"], "t")
_declare("half", ["(t, t)"], "t")
_declare("add", ["Int64", "Int64"], "Int64")
_declare("repeat", ["(String, Int64)"], "String")
_declare("greet", ["{name: String}"], "String")
_declare("locate", ["String"], "Point<Double>")
_declare("either", ["String"], "Int64 | Int32")
_declare("tokens", ["String"], "String", streaming=True)
_declare(
    "model",
    ["String"],
    "String",
    parameters={
        "size": Parameter(type="UInt32", required=True),
        "key": Parameter(type="String", required=True, secret=True),
    },
    file_slots={"weights": FileSlot(file_types=["onnx"]), "labels": FileSlot(optional=True)},
)


def vertex(runs, **parameters):
    if runs in BUILTINS:
        return Vertex(builtin=runs, parameters=parameters)
    return Vertex(version_id=runs, component_id=f"cmp_{runs}", parameters=parameters)


def graph(*chains, **vertices):
    """`graph("input a output", a="shout")`. A port of an undeclared vertex adds what its name says."""
    made = {name: vertex(runs) if isinstance(runs, str) else runs for name, runs in vertices.items()}
    edges = []
    for ports in map(str.split, chains):
        edges += map(Edge, ports, ports[1:])
        for name in (port.partition(".")[0] for port in ports):
            if name in SIGNATURES or name in BUILTINS:
                made.setdefault(name, vertex(name))
    return Graph(vertices=made, edges=edges)
