"""Deleting so that a person can undo it."""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.api.operation import In, Operation
from ppl.api.results import Deleted, Removed, Result, Trashed
from ppl.errors import PplError
from ppl.services.context import Context, serves
from ppl.services.records import uses
from ppl.services.records.views import DAY, moment
from ppl.store.applications import Application
from ppl.store.assets import Component, File
from ppl.store.backends import Backend
from ppl.store.domains import Domain
from ppl.store.oversight import TrashEntry
from ppl.store.people import Owned
from ppl.store.volumes import Volume
from ppl.suggestions import AS_PROPOSAL, AsProposal

Gone = TypeVar("Gone", bound=Removed)

KEPT_SECONDS = 30 * DAY
_KINDS: dict[str, type[Owned]] = {
    kind.noun: kind for kind in (Application, Backend, Component, Domain, File, Volume)
}


def serves_deletes(
    operation: Operation[In, Gone], *, asks: bool = True
) -> Callable[[Callable[[Context, In], Gone]], None]:
    """Register a service that deletes one record. Each further name is deleted by a step of its own."""
    noun = operation.name.split()[0]

    def register(delete_one: Callable[[Context, In], Gone]) -> None:
        @serves(operation)
        def delete(ctx: Context, request: In) -> Gone:
            values = msgspec.structs.asdict(request)
            first, *others = dict.fromkeys([values.pop(noun), *values.pop("others")])
            if not others:
                return delete_one(ctx, request)
            if ctx.work.rehearsing:
                message = "A proposal deletes one record, so that a person can decide on each."
                raise PplError("usage", message, fields={"others": "not in a proposal"})
            if asks:
                ctx.ask(f"delete {len(others) + 1} {noun}s", "\n".join([first, *others]))
            gone = []
            with Deletion(ctx) as deletion:
                with deletion.attempt(operation, first):
                    gone.append(delete_one(ctx, request))
                for name in others:
                    deletion.delete(operation, name, **values)
            gone[0].deleted = [Deleted(id=gone[0].id, name=gone[0].name, kind=noun), *deletion.deleted]
            return gone[0]

    return register


class Deletion:
    """Several deletes in one request. Its first failure is raised at the end, since `sealed` comes first."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._failure: PplError | None = None
        self.deleted: list[Deleted] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        if self._failure and not raised:
            raise self._failure

    def delete(self, operation: Operation[Any, Any], reference: str, **flags: Any) -> None:
        noun = operation.name.split()[0]
        with self.attempt(operation, reference):
            gone = self._ctx.step(operation, operation.request(**flags, **{noun: reference}))()
            self.deleted.append(Deleted(id=gone.id, name=gone.name, kind=noun))

    @contextlib.contextmanager
    def attempt(self, operation: Operation[Any, Any], reference: str) -> Iterator[None]:
        try:
            yield
        except PplError as error:
            if error.suggestion == AS_PROPOSAL:
                error.suggestion = f"{AsProposal.lead}{operation.command} {shlex.quote(reference)}"
            if error.code == "sealed":
                raise
            self._failure = self._failure or error


def move_to_trash(ctx: Context, record: Owned, *, ask_with: Result | None) -> Trashed:
    """With `ask_with`, even an agent is first shown that record and must confirm."""
    uses.require_unused(ctx.db, ctx.caller, record)
    if ask_with is not None:
        ctx.ask(f"move the {record.noun} {record.name} to the trash", msgspec.json.encode(ask_with).decode())
    return trash(ctx.db, record, ctx.caller.user)


def trash(db: Session, record: Owned, user: str) -> Trashed:
    record.trashed_at = time.time()
    uses.record(db, record.id)
    uses.moved(db, record.id, f"The {record.noun} {record.name} was deleted.")
    entry = TrashEntry(
        id=record.id,
        name=record.name,
        display_name=record.display_name,
        kind=record.noun,
        team_id=record.team_id,
        deleted_by=user,
    )
    db.add(entry)
    return Trashed(id=record.id, name=record.name, expires_at=moment(entry.created_at + KEPT_SECONDS))


def record_of(db: Session, entry: TrashEntry) -> Owned:
    kind = _KINDS[entry.kind]
    return db.scalars(select(kind).where(kind.id == entry.id)).one()
