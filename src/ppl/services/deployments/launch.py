"""Checks a graph for one runtime, and resolves it to the plan that the gateway runs."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from sqlalchemy import select

from ppl.errors import PplError
from ppl.graph import builtins
from ppl.graph.infer import TypedGraph, infer
from ppl.graph.model import (
    Graph,
    Replicas,
    Vertex,
    effective_parameters,
    effective_replicas,
    highest_count,
    starting_count,
)
from ppl.graph.problem import Problem, command
from ppl.graph.validate import deployable
from ppl.graph.volumes import names_in
from ppl.runtime.plan import DeploymentPlan, Mount, OutputPlan, VertexPlan, WorkerPlan
from ppl.services import graphs, secret
from ppl.services.components.worker_plans import draft_cache, release_cache, worker_plan
from ppl.services.context import Context
from ppl.store.assets import Content, File, Secret, Version
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Runtime
from ppl.store.volumes import Volume
from ppl.suggestions import GraphCommand, SealedCommand


class Launch:
    """One revision of a backend, about to start on a runtime."""

    def __init__(
        self,
        ctx: Context,
        backend: Backend,
        runtime: Runtime,
        revision: int,
        graph: Graph,
        content_ids: Mapping[str, str] | None = None,
    ) -> None:
        """`content_ids` are those of an earlier deployment. By default each version has its present one."""
        self._ctx = ctx
        self.backend, self.runtime, self.revision, self.graph = backend, runtime, revision, graph
        self.versions = graphs.versions_in(ctx, graph.vertices.values())
        self.content_ids = {
            key: (content_ids or {}).get(key, version.content_id) for key, version in self.versions.items()
        }
        contents = ctx.db.scalars(select(Content).where(Content.id.in_(self.content_ids.values())))
        self.contents = {content.version_id: content for content in contents}
        self.signatures = {
            key: graphs.signature_of(version, self.contents[key]) for key, version in self.versions.items()
        }
        self.secrets = graphs.secrets_in(ctx, graph, self.signatures, runtime.id, backend.team_id)
        file_ids = {file_id for vertex in graph.vertices.values() for file_id in vertex.files.values()}
        self.files = {each.id: each for each in ctx.db.scalars(select(File).where(File.id.in_(file_ids)))}
        names = names_in(graph)
        there = select(Volume).filter_by(team_id=backend.team_id, runtime_id=runtime.id, trashed_at=None)
        there = there.filter_by(lease_id=backend.lease_id)
        found = ctx.db.scalars(there.where(Volume.name.in_(names))) if names else ()
        # By name, those that exist. `volumes.provide` adds the rest.
        self.volumes = {each.name: each for each in found}

    @classmethod
    def like(cls, ctx: Context, earlier: Deployment, runtime: Runtime) -> "Launch":
        backend = earlier.endpoint.backend
        return cls(ctx, backend, runtime, earlier.revision, earlier.graph, earlier.content_ids)

    @property
    def prereleases(self) -> list[Version]:
        approval = self._ctx.work.approval
        releasing = approval.releasing if approval else ()
        return [
            each for each in self.versions.values() if each.status != "released" and each.id not in releasing
        ]

    @property
    def description(self) -> str:
        """The backend's description, and then those of its components."""
        used = (self.contents.get(vertex.version_id) for vertex in self.graph.vertices.values())
        texts = [self.backend.description, *(content.manifest.description for content in used if content)]
        return "\n\n".join(dict.fromkeys(filter(None, map(str.strip, texts))))

    @property
    def is_web_app(self) -> bool:
        """Whether its URL belongs to an ASGI or WSGI app, which is so when that is the only vertex."""
        return len(self.graph.vertices) == 1 and any(
            each.manifest.is_web_app for each in self.contents.values()
        )

    @property
    def replicas(self) -> list[Replicas]:
        running = (vertex for vertex in self.graph.vertices.values() if not vertex.builtin)
        return [effective_replicas(vertex, self.runtime.id) for vertex in running]

    @property
    def workers(self) -> int:
        """How many it starts with, which the runtime keeps room for."""
        return sum(map(starting_count, self.replicas))

    @property
    def most_workers(self) -> int:
        """How many it may have under load."""
        return sum(map(highest_count, self.replicas))

    @property
    def used_ids(self) -> set[str]:
        components = {version.component_id for version in self.versions.values()}
        return {self.backend.id, self.runtime.id, *components, *self.files, *self.secrets}

    def counterpart(self, name: str, vertex: Vertex) -> Vertex:
        """What a newer graph's vertex replaces here. One that was only renamed replaces its old self."""
        relatives = (
            each for each in self.graph.vertices.values() if each.component_id == vertex.component_id
        )
        return self.graph.vertices.get(name) or next(relatives, Vertex())

    def typed(self) -> TypedGraph:
        return infer(self.graph, self.signatures, self.backend.name)

    def check(self) -> TypedGraph:
        """The graph's types, or one `invalid` error with every problem."""
        name = self.backend.name
        try:
            typed = deployable(self.graph, self.signatures, name, self.runtime.id, self._record_problems())
        except PplError as error:
            if self.revision != self.backend.revision and isinstance(error.suggestion, GraphCommand):
                # An edit would change the newest revision, which is not the one at fault.
                error.suggestion = command("operations", name)
            raise
        graphs.require_present(self._ctx, self.used_ids)
        return typed

    def plan(self, deployment_id: str) -> DeploymentPlan:
        typed = self.check()
        return DeploymentPlan(
            id=deployment_id,
            vertices=[self._vertex_plan(name, typed) for name in typed.order],
            inputs={port: str(type_) for port, type_ in typed.inputs.items()},
            outputs={
                port: OutputPlan(source=typed.output_sources[port], type=str(type_))
                for port, type_ in typed.outputs.items()
            },
            description=self.description,
            masked=secret.masked(self._ctx, self.secrets.values()),
            continuous=self.graph.continuous,
            ray_address=self.runtime.ray or "",
        )

    def _vertex_plan(self, name: str, typed: TypedGraph) -> VertexPlan:
        vertex, ports = self.graph.vertices[name], typed.vertices[name]
        signature = builtins.signature_of(vertex, self.signatures)
        assert signature is not None
        config = effective_parameters(vertex, signature, self.runtime.id)
        config |= secret.config_of(self._ctx, self._bound(vertex))
        return VertexPlan(
            name=name,
            worker=None if vertex.builtin else self._worker_plan(vertex),
            builtin=vertex.builtin,
            sources=[source for source in ports.sources if source],
            input_types=[str(type_) for type_ in ports.input_types],
            output_types=[str(type_) for type_ in ports.output_types],
            config=config,
            config_types={key: parameter.type for key, parameter in signature.parameters.items()},
        )

    def _worker_plan(self, vertex: Vertex) -> WorkerPlan:
        version, content = self.versions[vertex.version_id], self.contents[vertex.version_id]
        secrets, held = self._bound(vertex).values(), secret.held(self._ctx, self._bound(vertex))
        if version not in self.prereleases:
            cache = release_cache(self.runtime.id, self.backend.team_id, version.component_id, secrets)
        else:
            cache = draft_cache(
                self.runtime.id, self.backend.team_id, version.component.name, secrets, self._ctx.lease_id
            )
        files = {slot: self.files[file_id] for slot, file_id in vertex.files.items()}
        plan = worker_plan(content.manifest, content.digest, content.lock, cache, files, held)
        return replace(plan, volumes=self._mounts(vertex))

    def _bound(self, vertex: Vertex) -> dict[str, Secret]:
        return {key: self.secrets[secret_id] for key, secret_id in self._secrets_of(vertex)}

    def _mounts(self, vertex: Vertex) -> list[Mount]:
        return [
            Mount(
                name=name,
                path=path,
                volume_id=self.volumes[name].id if name in self.volumes else "",
                backend_id=self.backend.id,
                overlap=vertex.overlap,
            )
            for name, path in vertex.volumes.items()
        ]

    def _secrets_of(self, vertex: Vertex) -> Iterator[tuple[str, str]]:
        return graphs.secrets_on(self.runtime.id, vertex, self.signatures)

    def _record_problems(self) -> Iterator[Problem]:
        backend = self.backend.name
        for name, vertex in self.graph.vertices.items():
            for key, secret_id in self._secrets_of(vertex):
                if secret_id not in self.secrets:
                    suggestion = command("change-parameter", backend, name, key, "SECRET")
                    message = f"{name}.{key} is not bound to one of the team's secrets."
                    yield Problem(where=f"{name}.{key}", message=message, suggestion=suggestion)
            signature = self.signatures.get(vertex.version_id)
            for slot, declared in signature.file_slots.items() if signature else ():
                file = self.files.get(vertex.files.get(slot, ""))
                if slot in vertex.files and (file is None or file.type not in declared.file_types):
                    suggestion = command("add-file", backend, name, "FILE", "--key", slot)
                    message = (
                        f"The file bound to {name}.{slot} is gone, or not of a type that the slot takes."
                    )
                    yield Problem(where=f"{name}.{slot}", message=message, suggestion=suggestion)
            version = self.versions.get(vertex.version_id)
            if version and version in self.prereleases and self.runtime.protected:
                yield Problem(
                    where=name,
                    message=f"{version.label} is a prerelease, and {self.runtime.name} runs only releases.",
                    suggestion=SealedCommand(
                        f"ppl component promote {version.component_id} --version {version.id}",
                        # An agent proposes the deploy, which includes the promotions that it needs.
                        instead=f"ppl backend deploy {self.backend.id} --runtime {self.runtime.id}",
                    ),
                )
