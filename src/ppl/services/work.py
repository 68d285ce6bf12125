"""The unit of work: what one request gathers across all of its steps, and its one write transaction.

A request has three phases. Slow work such as a build comes first, outside any transaction. Then every step
makes its change in one transaction, with its audit entry. What must follow the commit, such as waiting for
workers, comes last. A dry run, or a missing confirmation, rolls the transaction back.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import event
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import get_history

from ppl.access import seals
from ppl.access.authorizer import Mode
from ppl.errors import PplError
from ppl.progress import Progress, silent
from ppl.store.applications import Application
from ppl.store.base import Record
from ppl.store.blobs import Upload
from ppl.store.deployments import Endpoint

if TYPE_CHECKING:
    from ppl.build.build import Build
    from ppl.services.workspace import Workspace


@dataclass(kw_only=True)
class Work:
    workspace: "Workspace"
    trace_id: str
    # Where the request came from: its network address, and the terminal or browser that it names.
    address: str = ""
    terminal: str = ""
    progress: Progress = silent
    # Completes when the client hangs up. A change goes on regardless, but a trial ends.
    hung_up: Future[None] = field(default_factory=Future)
    mode: Mode = Mode.REAL
    dry_run: bool = False
    # An update with no flag. It is rolled back too, so it asks nothing and makes no proposal stale.
    is_empty: bool = False
    # A yes to any question, and a yes to the one question with this fingerprint.
    confirmed: bool = False
    confirming: str = ""
    # The proposal being approved, and the locks that it was shown with. A rehearsal fills in the locks.
    proposal_id: str | None = None
    locks: dict[str, str] = field(default_factory=dict)
    # The versions that it promotes. A proposal's deploy runs them as releases, and releases them afterwards.
    releasing: set[str] = field(default_factory=set)
    # What has been built for this request, under the same keys as `locks`.
    builds: dict[str, "Build"] = field(default_factory=dict)
    db: Session | None = None
    effects: list[seals.Effect] = field(default_factory=list)
    # Asked only if no effect needs a confirmation of its own.
    question: PplError | None = None
    warnings: list[str] = field(default_factory=list)
    # What a dry run tells of the actions that would follow the commit, and the ids and keys it made up.
    would: list[str] = field(default_factory=list)
    invented: set[str] = field(default_factory=set)
    kept: list[Upload] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    # If the request fails, these run in the transaction that records the failure.
    on_failure: list[Callable[[PplError], None]] = field(default_factory=list)

    @property
    def rehearsing(self) -> bool:
        return self.mode is Mode.REHEARSAL

    def rehearsal(self) -> "Work":
        """Work that will be rolled back. Its uploads are kept, since an approval will need them."""
        work = Work(workspace=self.workspace, trace_id=self.trace_id, mode=Mode.REHEARSAL)
        work.progress, work.hung_up, work.db, work.kept = self.progress, self.hung_up, self.db, self.kept
        return work

    def commit(self, change: Callable[[], Any], before_commit: Callable[[Any], None] | None = None) -> Any:
        with self.writing() as db:
            if self.dry_run:
                event.listen(db, "transient_to_pending", self._note_invented)
                event.listen(db, "before_flush", self._note_new_keys)
            result = change()
            db.flush()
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

    def _note_invented(self, _: Session, row: object) -> None:
        # An entry in the trash has no prefix, because it takes the id of its record.
        if isinstance(row, Record) and row.prefix:
            self.invented.add(row.id)

    def _note_new_keys(self, db: Session, *_: object) -> None:
        for row in (*db.new, *db.dirty):
            if isinstance(row, Endpoint | Application):
                self.invented.update(get_history(row, "key").added)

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
