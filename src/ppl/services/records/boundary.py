"""The boundary of a lease, which every request's write transaction is held to.

A request changes only rows of its own lease, or with no lease only rows outside all of them. No row comes to
depend on one in another's lease, and a lease holds nothing released or protected. The rows that were written
are what is checked, so a new verb is bound without knowing of leases.
"""

import contextlib
import shlex
from collections.abc import Iterator
from typing import Any

from sqlalchemy import event, select
from sqlalchemy.orm import Session

from ppl.errors import PplError
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Version
from ppl.store.backends import Backend
from ppl.store.base import Named, Record
from ppl.store.deployments import LIVE, CallerKey, Deployment, Endpoint, Runtime
from ppl.store.evals import Eval, EvalRun
from ppl.store.leases import Leasable, Lease
from ppl.store.oversight import AuditEntry, KeptAnswer, Proposal, TrashEntry, Use
from ppl.store.people import Token
from ppl.store.replays import Replay
from ppl.store.search import Term
from ppl.store.volumes import Volume
from ppl.store.webhooks import Delivery
from ppl.suggestions import AS_PROPOSAL, WithFlag

# Rows that only tell what happened. Any request may write them, and no rollback takes them back.
_BOOKKEEPING = (AuditEntry, Delivery, EvalRun, KeptAnswer, Lease, Proposal, Replay, Term, Token, TrashEntry)
_KEEP_FIRST = "Commit the lease first, or file a proposal, which keeps what it needs."
# A row that has one of these is a part of the record that it names.
_PARENTS = ("endpoint_id", "backend_id", "component_id", "application_id", "volume_id")
_KINDS: dict[str, type[Record]] = {
    kind.prefix: kind
    for kind in (Application, Backend, Component, Deployment, Endpoint, Eval, File, Runtime, Version, Volume)
}


class Boundary:
    def __init__(self) -> None:
        self.lease_id = ""
        # An administrator's command, such as closing a runtime, applies inside every lease too.
        self.reaches_into_leases = False
        self._written: dict[object, None] = {}
        self._is_lifted = False

    def watch(self, db: Session) -> None:
        self._written.clear()
        db.info["lease_id"] = self.lease_id
        event.listen(db, "transient_to_pending", self._stamp)
        event.listen(db, "after_flush", self._note)

    def touch(self, record: Record) -> None:
        """Count as written a record whose change is no row, such as a volume's files."""
        if not self._is_lifted:
            self._written[record] = None

    def check(self, db: Session) -> None:
        db.flush()
        written, self._written = self._written, {}
        # It may have ended during a build.
        lease = db.scalars(select(Lease).filter_by(id=self.lease_id)).one() if self.lease_id else None
        if lease:
            require_active(lease)
        elif not written or not db.scalar(select(Lease.id).filter_by(status="active").limit(1)):
            return
        for row in written:
            if isinstance(row, Use):
                _check_use(db, row)
            elif lease or not self.reaches_into_leases:
                _check_change(db, whole_of(db, row), lease)
            _require_unprotected(db, row)

    @contextlib.contextmanager
    def lifted(self, db: Session) -> Iterator[None]:
        """What the block makes is in no lease, and what it writes is not checked."""
        if self._is_lifted:
            yield
            return
        db.flush()
        self._is_lifted, db.info["lease_id"] = True, ""
        try:
            yield
            db.flush()
        finally:
            self._is_lifted, db.info["lease_id"] = False, self.lease_id

    def _stamp(self, db: Session, row: object) -> None:
        if isinstance(row, Leasable):
            row.lease_id = lease_for_new_rows(db)

    def _note(self, db: Session, _: object) -> None:
        for row in (*db.new, *db.deleted, *filter(db.is_modified, db.dirty)):
            if not isinstance(row, _BOOKKEEPING):
                self.touch(row)


def lease_for_new_rows(db: Session) -> str:
    return str(db.info.get("lease_id", ""))


def by_id(db: Session, record_id: str) -> Record | None:
    """None also for a kind that no lease has to do with, such as a secret."""
    kind = _KINDS.get(record_id.partition("_")[0])
    return db.scalar(select(kind).filter_by(id=record_id)) if kind else None


def whole_of(db: Session, row: Any) -> Any:
    """The record that a row is a part of, such as a deployment's backend, or else the row itself."""
    parent_id = next(filter(None, (getattr(row, column, None) for column in _PARENTS)), None)
    parent = by_id(db, parent_id) if parent_id else None
    return whole_of(db, parent) if parent else row


def lease_of(row: object) -> str:
    return row.lease_id if isinstance(row, Leasable) else ""


def require_active(lease: Lease) -> None:
    if lease.state != "active":
        raise PplError(
            "conflict",
            f"The lease {lease.name} has ended: its status is {lease.state}.",
            detail="To work outside any lease, leave out --lease and unset PPL_LEASE.",
            suggestion="ppl lease create",
            fields={"lease": lease.state},
        )


def _check_change(db: Session, record: Any, lease: Lease | None) -> None:
    if lease_of(record) != (lease.id if lease else ""):
        raise _across(db, record, lease)
    if lease and record.team_id != lease.team_id:
        message = f"The lease {lease.name} holds records of its own team alone."
        raise PplError("conflict", message, suggestion=f"ppl lease create --team {record.team_id}")


def _across(db: Session, record: Any, lease: Lease | None) -> PplError:
    subject = f"The {record.noun} {record.name}" if isinstance(record, Named) else "That"
    if other := lease_of(record):
        message = f"{subject} belongs to the lease {_name(db, other)}, and can be changed only there."
        return PplError("conflict", message, suggestion=WithFlag("--lease", other))
    assert lease
    message = f"{subject} is outside the lease {lease.name}, so it cannot be changed from there."
    if isinstance(record, Backend):
        fork = f"ppl backend fork {record.id} {shlex.quote(record.name)} --lease {lease.id}"
        return PplError(
            "conflict", message, detail="In the lease, its name will mean the fork.", suggestion=fork
        )
    detail = "To change it for good, run the command outside the lease, with --lease ''."
    return PplError("conflict", message, detail=detail, suggestion=f"ppl lease get {lease.id}")


def _check_use(db: Session, use: Use) -> None:
    used = by_id(db, use.used_id)
    if (held := lease_of(used)) and held != lease_of(by_id(db, use.owner_id)):
        assert isinstance(used, Application | Backend | Component | File | Volume)
        raise PplError(
            "conflict",
            f"The {used.noun} {used.name} belongs to the lease {_name(db, held)}, so only that may use it.",
            suggestion=f"ppl lease get {held}",
        )


def _require_unprotected(db: Session, row: object) -> None:
    """A rollback asks nobody, so it must never find a release, or anything on a protected runtime."""
    if isinstance(row, Component) and row.lease_id and row.release_count:
        message = f"{row.name} belongs to a lease, which holds nothing released."
        raise PplError("conflict", message, detail=_KEEP_FIRST, suggestion=AS_PROPOSAL)
    runtime: Any = row
    if isinstance(row, Use | Volume):
        runtime = by_id(db, row.used_id if isinstance(row, Use) else row.runtime_id)
    if isinstance(runtime, Runtime) and runtime.protected and (held := _lease_on(db, runtime)):
        message = f"The lease {_name(db, held)} cannot hold anything on a protected runtime ({runtime.name})."
        if row is runtime:
            raise PplError("in_use", message, detail="End it first.", suggestion=f"ppl lease get {held}")
        raise PplError("conflict", message, detail=_KEEP_FIRST, suggestion=AS_PROPOSAL)


def _lease_on(db: Session, runtime: Runtime) -> str | None:
    users = select(Use.owner_id).filter_by(used_id=runtime.id)
    there = select(Endpoint.id).filter_by(runtime_id=runtime.id)
    holders = (
        select(Deployment.lease_id).where(Deployment.endpoint_id.in_(there), Deployment.status.in_(LIVE)),
        select(CallerKey.lease_id).where(CallerKey.endpoint_id.in_(there), ~CallerKey.is_revoked),
        select(Application.lease_id).where(Application.id.in_(users)),
        select(Volume.lease_id).filter_by(runtime_id=runtime.id, trashed_at=None),
    )
    return next((held for query in holders for held in db.scalars(query.distinct()) if held), None)


def _name(db: Session, lease_id: str) -> str:
    return db.scalar(select(Lease.name).filter_by(id=lease_id)) or lease_id
