"""The unit of work: what one request gathers across all of its steps, and its one write transaction.

A request has three phases. Slow work such as a build comes first, outside any transaction. Then every step
makes its change in one transaction, with its audit entry. What must follow the commit, such as waiting for
workers, comes last. A dry run, or a missing confirmation, rolls the transaction back.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import event
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import get_history

from ppl.access import seals
from ppl.access.authorizer import Mode
from ppl.api.proposal import TestEvidence
from ppl.api.results import DRY_STATUSES
from ppl.build.build import Build
from ppl.errors import PplError
from ppl.progress import Progress, silent
from ppl.services.records.boundary import Boundary
from ppl.services.workspace import Workspace
from ppl.store.applications import Application
from ppl.store.base import Record
from ppl.store.blobs import Upload
from ppl.store.deployments import Endpoint


@dataclass(frozen=True, kw_only=True)
class Peer:
    """The other end of the request's connection."""

    address: str = ""
    # The terminal or browser that the client says it runs in.
    terminal: str = field(default="", repr=False)
    progress: Progress = silent
    # Completes when the client hangs up. A change goes on regardless, but a trial ends.
    hung_up: Future[None] = field(default_factory=Future)


@dataclass
class DryRun:
    """What a request that is rolled back can still tell, and what it must not."""

    # The actions that would have followed the commit.
    would: list[str] = field(default_factory=list)
    # The ids and URL keys that it made. None of them exists after the rollback.
    ids: set[str] = field(default_factory=set)

    def watch(self, db: Session) -> None:
        event.listen(db, "transient_to_pending", self._note_id)
        event.listen(db, "before_flush", self._note_keys)

    def answer(self, data: dict[str, Any]) -> dict[str, Any]:
        """A mutation's data, with blanks for the ids, URLs and tokens that were rolled back."""
        data = msgspec.json.decode(msgspec.json.encode(data)) | {"dry_run": True}
        if self.would:
            data["would"] = self.would
            if data.get("status") in DRY_STATUSES:
                data["status"] = DRY_STATUSES[data["status"]]
        for name in data.keys() & {"url", "review_url", "token"}:
            if name == "token" or self.ids.intersection(str(data[name]).split("/")):
                data[name] = ""
        if "site_url" in data and not data["url"]:
            data["site_url"] = ""
        return {name: self._without_ids(value) for name, value in data.items()}

    def _without_ids(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._without_ids(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._without_ids(each) for each in value]
        # A sentence, such as a warning, can name one too.
        for made in self.ids if isinstance(value, str) else ():
            value = value.replace(made, "")
        return value

    def _note_id(self, _: Session, row: object) -> None:
        # An entry in the trash has no prefix, because it takes the id of its record.
        if isinstance(row, Record) and row.prefix:
            self.ids.add(row.id)

    def _note_keys(self, db: Session, *_: object) -> None:
        for row in (*db.new, *db.dirty):
            if isinstance(row, Endpoint | Application):
                self.ids.update(get_history(row, "key").added)


@dataclass
class Approval:
    """What a proposal's steps share while they run: for good, or in the rehearsal at filing."""

    mode: Mode
    # A rehearsal has no proposal yet.
    proposal_id: str | None = None
    # By package. A rehearsal fills these in, and the approval installs the same.
    locks: dict[str, str] = field(default_factory=dict)
    # The versions that it promotes. Its deploy runs them as releases, and releases them afterwards.
    releasing: set[str] = field(default_factory=set)


class EvidenceNeeded(Exception):
    """Rolls the request back. It is carried out once more after `gather`, which may take long."""

    def __init__(self, gather: Callable[[], None]) -> None:
        self.gather = gather


class DeployEvidence(NamedTuple):
    """What was gathered for a deploy that has no proposal."""

    fingerprint: str
    tests: TestEvidence | None
    eval_run_ids: list[str]


@dataclass(kw_only=True)
class Work:
    workspace: Workspace
    trace_id: str
    peer: Peer
    dry_run: DryRun | None = None
    approval: Approval | None = None
    evidence: DeployEvidence | None = None
    boundary: Boundary = field(default_factory=Boundary)
    # An update with no flag. It is rolled back too, so it asks nothing and makes no proposal stale.
    is_empty: bool = False
    # A yes to any question, and a yes to the one question with this fingerprint.
    confirmed: bool = False
    confirming: str = ""
    # What has been built for this request, by package.
    builds: dict[str, Build] = field(default_factory=dict)
    # By component name, the volumes that the request will give it.
    volumes: dict[str, dict[str, str]] = field(default_factory=dict)
    db: Session | None = None
    effects: list[seals.Effect] = field(default_factory=list)
    # Asked only if no effect needs a confirmation of its own.
    question: PplError | None = None
    warnings: list[str] = field(default_factory=list)
    kept: list[Upload] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    # If the request fails, these run in the transaction that records the failure.
    on_failure: list[Callable[[PplError], None]] = field(default_factory=list)

    @property
    def mode(self) -> Mode:
        return self.approval.mode if self.approval else Mode.REAL

    @property
    def proposal_id(self) -> str | None:
        return self.approval.proposal_id if self.approval else None

    @property
    def rehearsing(self) -> bool:
        return self.mode is Mode.REHEARSAL

    def branch(self, rehearsal: Approval) -> "Work":
        """Work of its own for a rehearsal, outside any lease. Its uploads are kept for the approval."""
        return Work(
            workspace=self.workspace,
            trace_id=self.trace_id,
            peer=self.peer,
            approval=rehearsal,
            db=self.db,
            kept=self.kept,
        )

    def commit(self, change: Callable[[], Any], before_commit: Callable[[Any], None] | None = None) -> Any:
        with self.writing() as db:
            if self.dry_run:
                self.dry_run.watch(db)
            result = change()
            self.boundary.check(db)
            if self.dry_run or self.is_empty:
                db.rollback()
                return result
            # This comes last, so that nobody is asked to confirm what would then be refused.
            self.require_confirmation()
            if before_commit:
                before_commit(result)
            for upload in self.kept:
                self.workspace.blobs.keep(upload)
        for action in self.afterwards:
            action()
        return result

    def require_confirmation(self) -> None:
        question = seals.question_about(self.effects) or self.question
        if question and not self.confirmed and self.confirming != seals.fingerprint(question):
            raise question

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Join the open transaction, or else open one that only reads."""
        if self.db is not None:
            yield
            return
        with self.workspace.database.reading() as db, self.using(db):
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        with self.workspace.database.writing() as db, self.using(db):
            self.boundary.watch(db)
            yield db

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Whatever the block writes is rolled back at its end."""
        assert self.db is not None
        savepoint = self.db.begin_nested()
        yield
        savepoint.rollback()

    @contextlib.contextmanager
    def using(self, db: Session) -> Iterator[None]:
        outer, self.db = self.db, db
        try:
            yield
        finally:
            self.db = outer
