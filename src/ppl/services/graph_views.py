"""A graph as people and agents read it: with names for ids, and with its types."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import select

from ppl.api import backend as api
from ppl.graph.infer import TypedGraph, infer
from ppl.graph.model import INPUT, OUTPUT, Graph, Replicas, Scaling, Signatures, short_port, split_port
from ppl.services import graphs
from ppl.services.context import Context
from ppl.store.deployments import Runtime
from ppl.typelang.types import Type


def typed_view(
    ctx: Context, graph: Graph, backend: str, signatures: Signatures | None = None
) -> tuple[api.GraphView, TypedGraph]:
    """By default each version has the signature of its present content."""
    versions = graphs.versions_in(ctx, graph.vertices.values())
    signatures = signatures or {key: graphs.signature_of(version) for key, version in versions.items()}
    typed = infer(graph, signatures, backend)
    runtimes = runtime_names(ctx)
    vertices = []
    for name in dict.fromkeys([*typed.order, *graph.vertices]):
        vertex, ports = graph.vertices[name], typed.vertices.get(name)
        version = versions.get(vertex.version_id)
        vertices.append(
            api.VertexView(
                name=name,
                component=version.component.name if version else vertex.runs,
                version_id=vertex.version_id or None,
                version=version.number if version else None,
                input_types=[str(type_) for type_ in ports.input_types] if ports else [],
                output_types=[str(type_) for type_ in ports.output_types] if ports else [],
                parameters=vertex.parameters,
                files=vertex.files,
                **_replicas(vertex.replicas),
                runtimes={
                    runtimes[runtime_id]: api.Override(
                        parameters=there.parameters, **_replicas(there.replicas)
                    )
                    for runtime_id, there in vertex.overrides.items()
                    if runtime_id in runtimes
                },
            )
        )
    edges = [
        api.EdgeView(
            source=short_port(edge.source), target=short_port(edge.target), type=_type_at(typed, edge.source)
        )
        for edge in graph.edges
    ]
    return api.GraphView(vertices=vertices, edges=edges), typed


def edge_types(typed: TypedGraph) -> dict[str, str | None]:
    """The types of a call's body and of its reply."""
    output = _body_type(typed.outputs, OUTPUT)
    return {
        "input_type": _body_type(typed.inputs, INPUT),
        "output_type": f"[{output}]" if output and typed.streams else output,
    }


def runtime_names(ctx: Context) -> dict[str, str]:
    return dict(ctx.db.execute(select(Runtime.id, Runtime.name)).all())


def _body_type(ports: Mapping[str, Type], side: str) -> str | None:
    if not ports:
        return None
    if side in ports:
        return str(ports[side])
    return "{" + ", ".join(f"{split_port(port)[1]}: {type_}" for port, type_ in ports.items()) + "}"


def _type_at(typed: TypedGraph, source: str) -> str:
    if source in typed.inputs:
        return str(typed.inputs[source])
    name, port = split_port(source)
    # An overwrite can take a port away from under an edge.
    outputs = typed.vertices[name].output_types if name in typed.vertices else []
    return str(outputs[int(port)]) if port.isdigit() and int(port) < len(outputs) else ""


def _replicas(replicas: Replicas | None) -> dict[str, Any]:
    if isinstance(replicas, Scaling):
        return {"replicas": replicas.max, "scaling": replicas}
    return {"replicas": replicas}
