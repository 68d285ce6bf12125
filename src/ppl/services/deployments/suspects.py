"""Points at the likely cause of a graph that is refused, does not start or fails a call."""

import contextlib
from collections.abc import Iterator, Mapping

from sqlalchemy import select

from ppl.errors import PplError
from ppl.graph.edits import Undo, replay
from ppl.graph.model import Graph, Signature, layers_of
from ppl.graph.validate import problems
from ppl.services import graphs
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.deployments import comparison
from ppl.services.deployments.launch import Launch
from ppl.services.graphs import with_names
from ppl.services.records.views import first_few, lines_of
from ppl.store.assets import File, Secret
from ppl.store.backends import LogEntry
from ppl.store.deployments import Deployment, Endpoint

_REVISIONS_TRIED = 10
_SHOWN = 5


@contextlib.contextmanager
def explaining_refusal(ctx: Context, launch: Launch) -> Iterator[None]:
    """If the block refuses the graph, say which edit broke it and what could fill its empty slots."""
    try:
        yield
    except PplError as error:
        if error.code == "invalid":
            slots = empty_slots(ctx, launch.graph, launch.signatures, launch.backend.team_id)
            wanted = (f"{slot} takes {text}." for slot, text in slots.items() if slot in error.fields)
            error.detail = lines_of(error.detail, *wanted, _breaking_edit(ctx, launch))
        raise


def changes_before(ctx: Context, deployment: Deployment) -> str:
    """How it differs from the last other thing that ran, on its own runtime if anything has."""
    endpoint = deployment.endpoint
    earlier = ctx.db.scalar(
        select(Deployment)
        .join(Endpoint)
        .where(Endpoint.backend_id == endpoint.backend_id, Deployment.has_run)
        .where(Deployment.revision < deployment.revision, ~Deployment.rolled_back_from)
        .order_by((Endpoint.id == endpoint.id).desc(), Deployment.seq.desc())
        .limit(1)
    )
    if earlier is None:
        return ""
    old, new = (Launch.like(ctx, each, endpoint.runtime) for each in (earlier, deployment))
    changes = [change.brief for change in comparison.changes(old, new)]
    lead = f"Changed since revision {earlier.revision}, which ran on {earlier.endpoint.runtime.name}"
    return f"{lead}: {'; '.join(first_few(changes, _SHOWN))}." if changes else ""


def empty_slots(
    ctx: Context, graph: Graph, signatures: Mapping[str, Signature], team_id: str
) -> dict[str, str]:
    """What each unbound file, secret and required parameter takes, by VERTEX.KEY."""

    def choices(kind: type[File | Secret], file_types: list[str]) -> str:
        owned = select(kind.name).where(kind.team_id == team_id, lookup.in_scope(ctx, kind))
        fitting = owned.where(File.type.in_(file_types)) if file_types else owned
        names = ctx.db.scalars(fitting.order_by(kind.seq.desc()).limit(_SHOWN + 1)).all()
        return f"the team has {', '.join(names[:_SHOWN]) or 'none'}" + ", ..." * (len(names) > _SHOWN)

    slots = {}
    for name, vertex in graph.vertices.items():
        if (signature := signatures.get(vertex.version_id)) is None:
            continue
        for key, slot in signature.file_slots.items():
            if key not in vertex.files:
                kind = (
                    f"{'an optional' if slot.optional else 'a'} file of type {' or '.join(slot.file_types)}"
                )
                slots[f"{name}.{key}"] = f"{kind} ({choices(File, slot.file_types)})"
        given = {key for layer in layers_of(vertex).values() for key in layer.parameters}
        for key, parameter in signature.parameters.items():
            if parameter.required and key not in given:
                slots[f"{name}.{key}"] = (
                    f"a secret ({choices(Secret, [])})"
                    if parameter.secret
                    else f"a value of type {parameter.type}"
                )
    return slots


def _breaking_edit(ctx: Context, launch: Launch) -> str:
    """The edit that followed the last revision without a problem, if there was one lately."""
    backend = launch.backend

    def is_sound(graph: Graph) -> bool:
        signatures = graphs.signatures_for(ctx, graph.vertices.values())
        return not problems(graph, signatures, backend.name, launch.runtime.id)

    if is_sound(launch.graph):
        return ""
    log = graphs.log_of(ctx, backend, launch.revision)
    earlier = range(launch.revision - 1, 0, -1)[:_REVISIONS_TRIED]
    sound = next((number for number in earlier if is_sound(replay(log[:number]))), None)
    if sound is None:
        return ""
    entry = ctx.db.get_one(LogEntry, (backend.id, sound + 1))
    [summary] = with_names(ctx, [entry.summary])
    text = f"Likely cause: it was valid until revision {entry.number}, by {entry.user_name}: {summary}."
    if entry.number == backend.revision and not isinstance(log[-1], Undo):
        text += f" To take that back: ppl backend undo {backend.id}"
    return text
