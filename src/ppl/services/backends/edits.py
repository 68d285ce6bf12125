"""Turns each edit verb into one checked entry in a backend's log."""

import itertools
import time
from collections.abc import Iterable

from sqlalchemy import select

from ppl import limits
from ppl.api import edits as api
from ppl.api.backend import LogRow
from ppl.api.fields import seconds_in
from ppl.errors import PplError
from ppl.graph import edits
from ppl.graph.apply import apply_edit, declared_parameter, declared_slot, vertex_named
from ppl.graph.builtins import PREFIX
from ppl.graph.edits import apply_undo, numbers_in_effect
from ppl.graph.model import (
    INPUT,
    OUTPUT,
    Graph,
    Replicas,
    Scaling,
    Signatures,
    Vertex,
    highest_count,
    is_name,
    layers_of,
)
from ppl.services import graphs
from ppl.services.common import lookup
from ppl.services.common.lookup import limit_of
from ppl.services.components import versions
from ppl.services.context import Context, serves
from ppl.services.records.views import view
from ppl.store.assets import Component
from ppl.store.backends import Backend, LogEntry
from ppl.store.deployments import Runtime
from ppl.suggestions import WithFlag
from ppl.typelang.literals import parse_literal
from ppl.typelang.parse import parse_type

_UNDONE_NAMED = 5


class _Editor:
    def __init__(self, ctx: Context, request: api.EditRequest) -> None:
        self._ctx = ctx
        self.backend = lookup.owned(ctx, Backend, request.backend)
        require_revision(self.backend, request.if_revision)
        self.graph = self.backend.graph
        self.signatures = graphs.signatures_for(ctx, self.graph.vertices.values())

    def vertex(self, name: str) -> Vertex:
        return vertex_named(self.graph, name, self.backend.name)

    def runtime_id(self, reference: str) -> str:
        return lookup.find(self._ctx, Runtime, reference).id if reference else ""

    def apply(self, edit: edits.GraphEdit, **labels: str) -> api.Edited:
        """`labels` gives the name to show for each id in the edit."""
        graph = apply_edit(self.graph, edit, self.signatures, self.backend.name)
        summary = edits.describe(edit) + self._value_replaced_by(edit)
        for record_id, label in labels.items():
            summary = summary.replace(record_id, label)
        edited = append(self._ctx, self.backend, edit, graph, summary, self.signatures)
        edited.vertex = getattr(edit, "name", None)
        return edited

    def _value_replaced_by(self, edit: edits.GraphEdit) -> str:
        if isinstance(edit, edits.ChangeParameter):
            layer = layers_of(self.vertex(edit.name)).get(edit.runtime_id)
            if layer and edit.parameter in layer.parameters:
                return f" (was {edits.brief(layer.parameters[edit.parameter])})"
        return ""


@serves(api.ADD_VERTEX)
def add_vertex(ctx: Context, request: api.AddVertex) -> api.Edited:
    editor = _Editor(ctx, request)
    if request.component.startswith(PREFIX):
        builtin = request.component.removeprefix(PREFIX)
        name = request.name or _unused(builtin, editor.graph.vertices)
        return editor.apply(edits.AddVertex(name=name, vertex=Vertex(builtin=builtin or PREFIX)))
    version = versions.for_graph(ctx, request.component, editor.backend.team_id)
    editor.signatures[version.id] = graphs.signature_of(version)
    name = request.name or _unused(version.component.name, editor.graph.vertices)
    vertex = Vertex(version_id=version.id, component_id=version.component_id)
    return editor.apply(edits.AddVertex(name=name, vertex=vertex), **{version.id: version.label})


@serves(api.DELETE_VERTEX)
def delete_vertex(ctx: Context, request: api.DeleteVertex) -> api.Edited:
    return _Editor(ctx, request).apply(edits.DeleteVertex(name=request.vertex))


@serves(api.CONNECT)
def connect(ctx: Context, request: api.Connect) -> api.Edited:
    return _Editor(ctx, request).apply(edits.Connect(source=request.source, target=request.target))


@serves(api.DISCONNECT)
def disconnect(ctx: Context, request: api.Connect) -> api.Edited:
    return _Editor(ctx, request).apply(edits.Disconnect(source=request.source, target=request.target))


@serves(api.CHANGE_VERSION)
def change_version(ctx: Context, request: api.ChangeVersion) -> api.Edited:
    editor = _Editor(ctx, request)
    current = ctx.db.scalar(select(Component).filter_by(id=editor.vertex(request.vertex).component_id))
    reference = request.version.removeprefix("@")
    within = None if current and reference == current.name else current
    version = versions.for_graph(ctx, reference, editor.backend.team_id, within)
    editor.signatures[version.id] = graphs.signature_of(version)
    edit = edits.ChangeVersion(name=request.vertex, version_id=version.id, component_id=version.component_id)
    return editor.apply(edit, **{version.id: version.label})


@serves(api.CHANGE_PARAMETER)
def change_parameter(ctx: Context, request: api.ChangeParameter) -> api.Edited:
    if request.unset == (request.value is not None):
        raise PplError(
            "usage",
            "Give either a value or --unset.",
            suggestion="ppl backend change-parameter --help",
            fields={"value": "not with --unset" if request.unset else "required"},
        )
    editor = _Editor(ctx, request)
    name, key, value = request.vertex, request.key, None
    if request.value is not None:
        declared = declared_parameter(name, editor.vertex(name), key, editor.signatures, editor.backend.name)
        if declared.secret:
            value = graphs.secret_for(ctx, request.value, editor.backend.team_id).id
        else:
            try:
                value = parse_literal(request.value, parse_type(declared.type))
            except PplError as error:
                error.fields = {key: error.message}
                raise
    runtime_id = editor.runtime_id(request.runtime)
    edit = edits.ChangeParameter(
        name=name, parameter=key, value=value, unset=request.unset, runtime_id=runtime_id
    )
    return editor.apply(edit, **{runtime_id: request.runtime})


@serves(api.ADD_FILE)
def add_file(ctx: Context, request: api.AddFile) -> api.Edited:
    editor = _Editor(ctx, request)
    vertex = editor.vertex(request.vertex)
    signature = editor.signatures.get(vertex.version_id)
    key = request.key or _only_slot(request.vertex, signature.file_slots if signature else ())
    slot = declared_slot(request.vertex, vertex, key, editor.signatures, editor.backend.name)
    file = graphs.file_for(ctx, request.file, slot.file_types, editor.backend.team_id)
    return editor.apply(edits.AddFile(name=request.vertex, slot=key, file_id=file.id), **{file.id: file.name})


@serves(api.REMOVE_FILE)
def remove_file(ctx: Context, request: api.RemoveFile) -> api.Edited:
    editor = _Editor(ctx, request)
    key = request.key or _only_slot(request.vertex, editor.vertex(request.vertex).files)
    return editor.apply(edits.AddFile(name=request.vertex, slot=key, file_id=None))


@serves(api.SCALE)
def scale(ctx: Context, request: api.Scale) -> api.Edited:
    editor = _Editor(ctx, request)
    replicas = _replicas(request)
    limits.WORKERS.check(highest_count(replicas), "The number of replicas")
    runtime_id = editor.runtime_id(request.runtime)
    edit = edits.Scale(name=request.vertex, replicas=replicas, runtime_id=runtime_id)
    return editor.apply(edit, **{runtime_id: request.runtime})


def _replicas(request: api.Scale) -> Replicas:
    if request.replicas and (request.min, request.max, request.idle) == (None, None, None):
        return request.replicas
    if request.replicas or not request.max:
        message = "Give either a count, or --max with --min and --idle if you want them."
        raise PplError("usage", message, suggestion="ppl backend scale --help", fields={"replicas": message})
    idle = seconds_in(request.idle) if request.idle else None
    return Scaling(min=1 if request.min is None else request.min, max=request.max, idle=idle or None)


@serves(api.UNDO)
def undo(ctx: Context, request: api.Undo) -> api.Edited:
    backend = lookup.owned(ctx, Backend, request.backend)
    require_revision(backend, request.if_revision)
    edit = edits.Undo(count=request.count)
    log = graphs.log_of(ctx, backend, backend.revision)
    graph = apply_undo(log, edit, backend.name)
    undone = numbers_in_effect(log)[-edit.count :][::-1]
    named = [ctx.db.get_one(LogEntry, (backend.id, number)).summary for number in undone[:_UNDONE_NAMED]]
    more = ["..."] * (len(undone) > _UNDONE_NAMED)
    return append(ctx, backend, edit, graph, f"{edits.describe(edit)}: {'; '.join(named + more)}")


@serves(api.OPERATIONS)
def operations(ctx: Context, request: api.Operations) -> list[LogRow]:
    backend = lookup.find(ctx, Backend, request.backend)
    newest = select(LogEntry).filter_by(backend_id=backend.id).order_by(LogEntry.number.desc())
    return [log_row(entry) for entry in ctx.db.scalars(newest.limit(limit_of(ctx, request)))][::-1]


def log_row(entry: LogEntry) -> LogRow:
    return view(LogRow, entry, user=entry.user_name)


def append(
    ctx: Context,
    backend: Backend,
    edit: edits.Edit,
    graph: Graph,
    summary: str,
    signatures: Signatures | None = None,
) -> api.Edited:
    """Log `edit`, whose result is `graph`."""
    graphs.save(ctx, backend, graph, signatures)
    backend.revision += 1
    entry = LogEntry(
        backend_id=backend.id,
        number=backend.revision,
        edit=edit,
        operation=ctx.operation.name.partition(" ")[2],
        summary=summary,
        user_name=ctx.caller.user,
        profile=ctx.caller.profile,
        created_at=time.time(),
    )
    ctx.db.add(entry)
    return api.Edited(id=backend.id, revision=backend.revision, summary=summary)


def require_revision(backend: Backend, expected: int | None) -> None:
    if expected is not None and expected != backend.revision:
        raise PplError(
            "conflict",
            f"{backend.name} is at revision {backend.revision}, not {expected}.",
            suggestion=f"ppl backend operations {backend.id}",
            fields={"if_revision": f"it is {backend.revision}"},
        )


def _unused(base: str, taken: Iterable[str]) -> str:
    base = base if is_name(base) else "vertex"
    names = {INPUT, OUTPUT, *taken}
    numbered = (f"{base}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([base], numbered) if name not in names)


def _only_slot(vertex: str, slots: Iterable[str]) -> str:
    match list(slots):
        case [only]:
            return only
        case []:
            raise PplError(
                "invalid", f"{vertex} has no such file slot.", suggestion="ppl docs get concepts/files"
            )
        case several:
            raise PplError(
                "usage",
                f"{vertex} has several file slots, so one must be named.",
                suggestion=WithFlag("--key", several[0]),
                fields={"key": f"one of {', '.join(several)}"},
            )
