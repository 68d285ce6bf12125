"""Deleting so that a person can undo it."""

import time

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.api.results import Result, Trashed
from ppl.services.common import uses
from ppl.services.common.clock import DAY, moment
from ppl.services.context import Context
from ppl.store import search
from ppl.store.applications import Application
from ppl.store.assets import Component, File
from ppl.store.backends import Backend
from ppl.store.oversight import TrashEntry
from ppl.store.people import Owned

KEPT_SECONDS = 30 * DAY
_KINDS: dict[str, type[Owned]] = {kind.noun: kind for kind in (Application, Backend, Component, File)}


def move_to_trash(ctx: Context, record: Owned, *, ask_with: Result | None) -> Trashed:
    """With `ask_with`, even an agent is first shown that record and must confirm."""
    uses.require_unused(ctx.db, ctx.caller, record)
    if ask_with is not None:
        ctx.ask(f"move the {record.noun} {record.name} to the trash", msgspec.json.encode(ask_with).decode())
    record.trashed_at = time.time()
    uses.record(ctx.db, record.id)
    uses.moved(ctx.db, record.id, f"The {record.noun} {record.name} was deleted.")
    entry = TrashEntry(
        id=record.id,
        name=record.name,
        display_name=record.display_name,
        kind=record.noun,
        team_id=record.team_id,
        deleted_by=ctx.caller.user,
    )
    ctx.db.add(entry)
    return Trashed(id=record.id, name=record.name, expires_at=moment(entry.created_at + KEPT_SECONDS))


def record_of(db: Session, entry: TrashEntry) -> Owned:
    kind = _KINDS[entry.kind]
    return db.scalars(select(kind).where(kind.id == entry.id)).one()


def purge(db: Session, entry: TrashEntry) -> None:
    record = record_of(db, entry)
    search.forget(db, record)
    db.delete(record)
    db.delete(entry)
