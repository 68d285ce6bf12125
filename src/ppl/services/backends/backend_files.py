"""Between a backend file, which has names and text, and a graph, which has ids and typed values."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from ppl.api import backend as api
from ppl.api.results import Content
from ppl.errors import PplError
from ppl.formats import model as formats
from ppl.formats.backend_file import dump_backend_file, to_scalars
from ppl.graph import builtins, triggers
from ppl.graph.apply import declared_parameter, declared_slot
from ppl.graph.infer import infer
from ppl.graph.model import Edge, Graph, Override, Schedule, Signature, Vertex, short_port, split_port
from ppl.graph.problem import Problem
from ppl.graph.validate import errors
from ppl.services import graphs
from ppl.services.common import lookup
from ppl.services.components import versions
from ppl.services.context import Context, serves
from ppl.services.records.views import lines_of
from ppl.store.assets import Version
from ppl.store.backends import Backend
from ppl.store.deployments import Runtime
from ppl.typelang.literals import from_scalars
from ppl.typelang.parse import parse_type
from ppl.typelang.types import Var

# What a folder in the file stands for.
Pinned = tuple[Vertex, Signature]


@serves(api.EXPORT)
def export(ctx: Context, request: api.Get) -> Content:
    backend = lookup.find(ctx, Backend, request.backend)
    file = as_file(ctx, backend, graphs.at_revision(ctx, backend, request.revision))
    return Content(content=dump_backend_file(file))


def as_file(ctx: Context, backend: Backend, graph: Graph) -> formats.BackendFile:
    runtimes = graphs.runtime_names(ctx)
    vertices = {
        name: formats.FileVertex(
            component=vertex.runs,
            parameters=to_scalars(vertex.parameters),
            files=vertex.files,
            volumes=vertex.volumes,
            overlap=vertex.overlap,
            replicas=vertex.replicas,
            runtimes={
                runtimes[key]: formats.Override(
                    parameters=to_scalars(there.parameters), replicas=there.replicas
                )
                for key, there in vertex.overrides.items()
                if key in runtimes
            },
        )
        for name, vertex in graph.vertices.items()
    }
    return formats.BackendFile(
        name=backend.name,
        display_name="" if backend.display_name == backend.name else backend.display_name,
        description=backend.description,
        vertices=vertices,
        edges=[(short_port(edge.source), short_port(edge.target)) for edge in graph.edges],
        cors=graph.cors,
        schedules={
            key and runtimes[key]: each
            and replace(each, input=None if each.input is None else to_scalars(each.input))
            for key, each in graph.schedules.items()
            if not key or key in runtimes
        },
        continuous=graph.continuous,
    )


class Resolution:
    """The graph that a file describes, as far as it can be made, and every problem in the way.

    Folders and files from the client's disk have no ids yet, so their paths stand in until `completed`.
    """

    def __init__(
        self, ctx: Context, file: formats.BackendFile, team_id: str, folders: Mapping[str, Pinned]
    ) -> None:
        # By vertex and slot: the path, and the types that the slot takes.
        self._local_files: dict[tuple[str, str], tuple[str, list[str]]] = {}
        self._ctx, self._backend, self._team_id, self._folders = ctx, file.name, team_id, folders
        self.signatures: dict[str, Signature] = {}
        self.problems: list[Problem] = []
        vertices: dict[str, Vertex] = {}
        for name, written in file.vertices.items():
            with noting(self.problems, f"vertices.{name}.component"):
                if vertex := self._pinned(written):
                    vertices[name] = self._configured(name, vertex, written)
        # An edge of a vertex that could not be made would only repeat that problem.
        left_out = file.vertices.keys() - vertices.keys()
        edges = [
            Edge(*ports) for ports in file.edges if left_out.isdisjoint(split_port(port)[0] for port in ports)
        ]
        self.graph = Graph(vertices=vertices, edges=list(dict.fromkeys(edges)), cors=file.cors)
        if file.continuous or file.schedules:
            implied = triggers.implied_edges(self.graph, self.signatures)
            self.graph = replace(self.graph, edges=[*implied, *self.graph.edges])
        self.problems += errors(self.graph, self.signatures, self._backend)
        if not (left_out or self.problems):
            self.graph = replace(self.graph, schedules=self._schedules(file), continuous=file.continuous)

    def completed(
        self, folders: Mapping[str, Version], store_file: Callable[[str, list[str]], str]
    ) -> tuple[Graph, dict[str, Signature]]:
        """The graph with ids for paths. `store_file` gives the id for a path and its slot's types."""
        vertices = dict(self.graph.vertices)
        for name, vertex in vertices.items():
            if version := folders.get(vertex.version_id):
                vertices[name] = replace(vertex, version_id=version.id, component_id=version.component_id)
        for (name, slot), sent in self._local_files.items():
            with noting(self.problems, f"vertices.{name}.files.{slot}"):
                vertices[name] = replace(
                    vertices[name], files=vertices[name].files | {slot: store_file(*sent)}
                )
        graph = replace(self.graph, vertices=vertices)
        # Only a build tells whether a component keeps state, so the graph is checked once more.
        signatures = graphs.signatures_for(self._ctx, vertices.values())
        self.problems += errors(graph, signatures, self._backend)
        return graph, signatures

    def _pinned(self, written: formats.FileVertex) -> Vertex | None:
        if written.component.startswith(builtins.PREFIX):
            return Vertex(builtin=written.component.removeprefix(builtins.PREFIX) or builtins.PREFIX)
        if not written.is_folder:
            version = versions.for_graph(self._ctx, written.component, self._team_id)
            vertex = Vertex(version_id=version.id, component_id=version.component_id)
            signature = graphs.signature_of(version)
        elif written.component in self._folders:
            vertex, signature = self._folders[written.component]
        else:
            return None
        self.signatures[vertex.version_id] = signature
        return vertex

    def _configured(self, name: str, vertex: Vertex, written: formats.FileVertex) -> Vertex:
        where = f"vertices.{name}"
        vertex = replace(vertex, parameters=self._parameters(where, name, vertex, written.parameters))
        vertex = replace(vertex, volumes=written.volumes, overlap=written.overlap)
        files, overrides = {}, {}
        for slot, reference in written.files.items():
            with noting(self.problems, f"{where}.files.{slot}"):
                file_types = declared_slot(name, vertex, slot, self.signatures, self._backend).file_types
                if reference in written.local_files:
                    files[slot], self._local_files[name, slot] = reference, (reference, file_types)
                else:
                    files[slot] = graphs.file_for(self._ctx, reference, file_types, self._team_id).id
        for runtime, there in written.runtimes.items():
            with noting(self.problems, f"{where}.runtimes.{runtime}"):
                parameters = self._parameters(f"{where}.runtimes.{runtime}", name, vertex, there.parameters)
                runtime_id = lookup.find(self._ctx, Runtime, runtime).id
                if parameters or there.replicas:
                    overrides[runtime_id] = Override(parameters=parameters, replicas=there.replicas)
        return replace(vertex, files=files, replicas=written.replicas, overrides=overrides)

    def _schedules(self, file: formats.BackendFile) -> dict[str, Schedule | None]:
        schedules = {}
        for runtime, schedule in file.schedules.items():
            with noting(self.problems, f"runtimes.{runtime}.schedule" if runtime else "schedule"):
                if schedule and schedule.input is not None:
                    takes = triggers.input_type(infer(self.graph, self.signatures, self._backend))
                    schedule = replace(schedule, input=from_scalars(schedule.input, takes or Var("any")))
                schedules[runtime and lookup.find(self._ctx, Runtime, runtime).id] = schedule
        return schedules

    def _parameters(self, where: str, name: str, vertex: Vertex, trees: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        # A constant's value is read by its type, so the type goes first.
        for key in sorted(trees, key=lambda key: key != "type"):
            with noting(self.problems, f"{where}.parameters.{key}"):
                so_far = replace(vertex, parameters=vertex.parameters | values)
                declared = declared_parameter(name, so_far, key, self.signatures, self._backend)
                if declared.secret:
                    values[key] = graphs.secret_for(self._ctx, str(trees[key]), self._team_id).id
                else:
                    values[key] = from_scalars(trees[key], parse_type(declared.type))
        return values


@contextlib.contextmanager
def noting(problems: list[Problem], where: str) -> Iterator[None]:
    """A fault of the file becomes one of `problems`. A refusal, or a fault of the server, is raised."""
    try:
        yield
    except PplError as error:
        if error.code in ("sealed", "not_in_profile", "login_required", "unavailable"):
            raise
        said = error.message + error.detail
        more = [f"{key}: {fault}" for key, fault in error.fields.items() if fault not in said]
        detail = lines_of(error.detail, *more)
        problems.append(
            Problem(
                where=where,
                message=error.message,
                detail=detail,
                suggestion=error.suggestion,
                code=error.code,
            )
        )
