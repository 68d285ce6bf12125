"""`ppl delete`: finds each name's kind, and deletes what uses a record before that record."""

from typing import Any

from sqlalchemy import select

from ppl.api import application, backend, component, file
from ppl.api import tidying as api
from ppl.api.operation import Operation
from ppl.errors import PplError
from ppl.services.common import lookup, uses
from ppl.services.common.deleting import Deletion
from ppl.services.context import Context, serves
from ppl.store.applications import Application
from ppl.store.assets import Component, File
from ppl.store.backends import Backend
from ppl.store.people import Owned

# A kind uses only kinds that come after it.
_DELETES: dict[type[Owned], Operation[Any, Any]] = {
    Application: application.DELETE,
    Backend: backend.DELETE,
    Component: component.DELETE,
    File: file.DELETE,
}


@serves(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> api.AllDeleted:
    records = list(dict.fromkeys(_find(ctx, name) for name in request.names))
    records.sort(key=lambda record: list(_DELETES).index(type(record)))
    listed = [f"{record.noun} {record.name} ({record.id})" for record in records]
    ctx.ask(f"move {len(records)} record{'s' * (len(records) != 1)} to the trash", "\n".join(listed))
    were_used = set().union(*(uses.used_by(ctx.db, record.id) for record in records))
    with Deletion(ctx) as deletion:
        for record in records:
            flags = {"undeploy": request.undeploy} if isinstance(record, Backend) else {}
            deletion.delete(_DELETES[type(record)], record.id, **flags)
    ctx.authorize()
    return api.AllDeleted(deleted=deletion.deleted, now_unused=_unused_among(ctx, were_used))


def _unused_among(ctx: Context, ids: set[str]) -> list[str]:
    return [
        f"{kind.noun}:{record.name}"
        for kind in _DELETES
        for record in ctx.db.scalars(
            select(kind)
            .where(kind.id.in_(ids), kind.trashed_at.is_(None), uses.is_unused(kind))
            .order_by(kind.seq)
        )
        if ctx.caller.has_role(record.team_id, "developer")
    ]


def _find(ctx: Context, reference: str) -> Owned:
    noun, _, name = reference.partition(":")
    if kind := next((kind for kind in _DELETES if kind.noun == noun and name), None):
        return lookup.find(ctx, kind, name)
    found, misses = [], []
    for kind in _DELETES:
        try:
            found.append(lookup.find(ctx, kind, reference))
        except PplError as error:
            if error.code != "not_found":
                raise
            misses.append(error)
    if len(found) > 1:
        spellings = " or ".join(f"{record.noun}:{record.name}" for record in found)
        message = f"{len(found)} kinds have a record named {found[0].name}, so write {spellings}."
        raise PplError("ambiguous", message, fields={"names": f"write {spellings}"})
    if not found:
        nearest = next((miss for miss in misses if miss.detail), None)
        raise lookup.missing(
            "application, backend, component or file",
            reference,
            detail=nearest.detail if nearest else "",
            suggestion=nearest.suggestion if nearest else "ppl status",
        )
    return found[0]
