"""Joins a graph to the records that it names, and shows it with names for ids and with its types."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import UNSET
from sqlalchemy import select

from ppl.api import backend as api
from ppl.errors import PplError
from ppl.formats.model import file_type_for
from ppl.formats.signature import signature
from ppl.graph import volumes
from ppl.graph.edits import Edit, replay
from ppl.graph.infer import TypedGraph, infer
from ppl.graph.model import (
    INPUT,
    OUTPUT,
    Graph,
    Override,
    Replicas,
    Scaling,
    Signature,
    Signatures,
    Vertex,
    short_port,
    split_port,
)
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.records import uses
from ppl.store.assets import Component, Content, File, Secret, Version
from ppl.store.backends import Backend, LogEntry
from ppl.store.base import ID_PATTERN
from ppl.store.deployments import Runtime
from ppl.typelang.types import Type


def versions_in(ctx: Context, vertices: Iterable[Vertex]) -> dict[str, Version]:
    ids = {vertex.version_id for vertex in vertices}
    return {version.id: version for version in ctx.db.scalars(select(Version).where(Version.id.in_(ids)))}


def signature_of(version: Version, content: Content | None = None) -> Signature:
    content = content or version.content
    return signature(content.manifest, label=version.label)


def signatures_for(ctx: Context, vertices: Iterable[Vertex]) -> dict[str, Signature]:
    return {version_id: signature_of(version) for version_id, version in versions_in(ctx, vertices).items()}


def log_of(ctx: Context, backend: Backend, revision: int) -> list[Edit]:
    entries = select(LogEntry.edit).where(LogEntry.backend_id == backend.id, LogEntry.number <= revision)
    return list(ctx.db.scalars(entries.order_by(LogEntry.number)))


def at_revision(ctx: Context, backend: Backend, revision: int | None) -> Graph:
    if revision is None or revision == backend.revision:
        return backend.graph
    if revision > backend.revision:
        raise PplError(
            "not_found",
            f"{backend.name} has no revision {revision}; its newest is {backend.revision}.",
            suggestion=f"ppl backend operations {backend.id}",
        )
    return replay(log_of(ctx, backend, revision))


def save(ctx: Context, backend: Backend, graph: Graph, signatures: Signatures | None = None) -> None:
    """Make `graph` the backend's own. What it names can then not be deleted."""
    used = used_ids(graph, signatures or signatures_for(ctx, graph.vertices.values()))
    require_present(ctx, used)
    backend.graph, backend.vertex_count = graph, len(graph.vertices)
    uses.record(ctx.db, backend.id, used)
    if graph.tests:
        # Those of every revision stay, since an undo or a rollback can bring one back.
        owner = backend.id + uses.TESTS
        uses.record(ctx.db, owner, {graph.tests, *uses.used_by(ctx.db, owner)})


def used_ids(graph: Graph, signatures: Signatures) -> set[str]:
    used: set[str] = set()
    for vertex in graph.vertices.values():
        used.update(vertex.files.values())
        if vertex.version_id:
            used.add(vertex.component_id)
        if found := signatures.get(vertex.version_id):
            for parameters in (vertex.parameters, *(there.parameters for there in vertex.overrides.values())):
                used.update(secret_id for _, secret_id in _bound_secrets(parameters, found))
    return used


def secrets_on(runtime_id: str, vertex: Vertex, signatures: Signatures) -> Iterator[tuple[str, str]]:
    """Each secret parameter that is bound there, with its secret's id."""
    if declared := signatures.get(vertex.version_id):
        there = vertex.overrides.get(runtime_id, Override())
        yield from _bound_secrets(vertex.parameters | there.parameters, declared)


def secrets_in(
    ctx: Context, graph: Graph, signatures: Signatures, runtime_id: str, team_id: str
) -> dict[str, Secret]:
    """The team's secrets that the graph would read on that runtime, by id."""
    ids = {
        each for vertex in graph.vertices.values() for _, each in secrets_on(runtime_id, vertex, signatures)
    }
    found = ctx.db.scalars(select(Secret).where(Secret.id.in_(ids), Secret.team_id == team_id))
    return {secret.id: secret for secret in found}


def _bound_secrets(parameters: Mapping[str, Any], declared: Signature) -> Iterator[tuple[str, str]]:
    for key, value in parameters.items():
        if key in declared.parameters and declared.parameters[key].secret and isinstance(value, str):
            yield key, value


def require_present(ctx: Context, used: set[str]) -> None:
    """An undo, an old revision or a restored backend can name what has gone to the trash since."""
    for kind in (Component, File):
        if trashed := ctx.db.execute(
            select(kind.id, kind.name).where(kind.id.in_(used), kind.trashed_at > 0)
        ).first():
            raise PplError(
                "conflict",
                f"The graph needs the {kind.noun} {trashed.name}, which is in the trash.",
                suggestion=f"ppl trash restore {trashed.id}",
            )


def file_for(ctx: Context, reference: str, file_types: list[str], team_id: str) -> File:
    file_type = file_type_for(reference, file_types)
    upload = ["ppl", "file", "upload", reference, "--type", file_type, "--readme", "TEXT"]
    try:
        file = lookup.usable(ctx, File, reference, team_id)
    except PplError as error:
        if error.code == "not_found" and ("/" in reference or not error.detail):
            error.detail = "A file is uploaded first, and then named. In a backend file, ./PATH does both."
            error.suggestion = shlex.join(upload)
        raise
    if file.type not in file_types:
        wanted = " or ".join(file_types)
        raise PplError(
            "type_mismatch",
            f"The file {file.name} is of type {file.type}, and the slot takes {wanted}.",
            suggestion=f"ppl file upload PATH --type {file_types[0]} --readme TEXT",
            fields={"file": f"expected {wanted}"},
        )
    return file


def secret_for(ctx: Context, reference: str, team_id: str) -> Secret:
    try:
        return lookup.usable(ctx, Secret, reference.strip('"'), team_id)
    except PplError as error:
        if error.code != "not_found":
            raise
        # What was typed may be the secret's value, so it is not repeated.
        raise PplError(
            "not_found",
            "A secret parameter takes the name or id of one of the team's secrets, and this is neither.",
            detail="A person makes one with `ppl secret create NAME`.",
            suggestion="ppl secret list",
        ) from None


def typed_view(
    ctx: Context, graph: Graph, backend: str, signatures: Signatures
) -> tuple[api.GraphView, TypedGraph]:
    versions = versions_in(ctx, graph.vertices.values())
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
                volumes=[volumes.written(*each) for each in vertex.volumes.items()] or UNSET,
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


def with_names(ctx: Context, lines: list[str]) -> list[str]:
    """An id that is not the caller's to see stays as it is."""
    ids = set(re.findall(ID_PATTERN, "\n".join(lines)))
    names = {each.id: each.name for each in ctx.db.scalars(select(Runtime).where(Runtime.id.in_(ids)))}
    for kind in (File, Secret):
        for found in ctx.db.execute(select(kind.id, kind.name, kind.team_id).where(kind.id.in_(ids))):
            if ctx.caller.has_role(found.team_id, "viewer"):
                names[found.id] = f"{kind.noun} {found.name}"
    for version in ctx.db.scalars(select(Version).where(Version.id.in_(ids))):
        if version.status == "released" or ctx.caller.has_role(version.component.team_id, "viewer"):
            names[version.id] = version.label
    return [re.sub(ID_PATTERN, lambda match: names.get(match[0], match[0]), line) for line in lines]
