"""What a service is handed: who asks, the transaction, and the checkpoint for seals.

A request has three phases. Slow work such as a build comes first, outside any transaction. Then every step
makes its change in one transaction, with its audit entry. What must follow the commit, such as waiting for
workers, comes last. A dry run, or a missing confirmation, rolls the transaction back.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy.orm import Session

from ppl.access import seals
from ppl.access.caller import Caller
from ppl.access.profiles import Capability
from ppl.access.seals import Effect, Seal
from ppl.api.operation import In, Operation, Out
from ppl.api.requests import Request
from ppl.errors import PplError
from ppl.progress import Progress, silent
from ppl.store.blobs import Upload
from ppl.store.oversight import AuditEntry

if TYPE_CHECKING:
    from ppl.services.workspace import Workspace

# By operation name: does the slow work, and returns the change to make in the transaction.
SERVICES: dict[str, Callable[["Context", Any], Callable[[], Any]]] = {}


@dataclass(kw_only=True)
class Work:
    """What one request gathers, across all of its steps."""

    trace_id: str
    # Where the request came from, for limiting password guesses.
    address: str = ""
    progress: Progress = silent
    confirmed: bool = False
    dry_run: bool = False
    # A proposal being filed is run with its effects noted in place of refused, and then rolled back.
    rehearsing: bool = False
    # The proposal being approved, and the locks that it was shown with. A rehearsal fills in the locks.
    proposal_id: str | None = None
    locks: dict[str, str] = field(default_factory=dict)
    db: Session | None = None
    steps: list["Context"] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    kept: list[Upload] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    on_failure: list[Callable[[PplError], None]] = field(default_factory=list)

    @property
    def effects(self) -> list[Effect]:
        return list(dict.fromkeys(effect for step in self.steps for effect in step.effects))


class Context:
    """One operation within a request."""

    def __init__(
        self, workspace: "Workspace", caller: Caller, operation: Operation[Any, Any], work: Work
    ) -> None:
        self.workspace = workspace
        self.caller = caller
        self.operation = operation
        self.work = work
        self.request = Request()
        self.capability = operation.capability
        self.effects: list[Effect] = []
        # What the audit entry is about.
        self.target = ""
        self.team_id: str | None = None
        self._authorized = False
        self._question: PplError | None = None
        work.steps.append(self)

    @property
    def db(self) -> Session:
        assert self.work.db is not None, "slow work must open ctx.reading()"
        return self.work.db

    @property
    def changes(self) -> bool:
        if self.capability is Capability.PUBLIC:
            return self.operation.kind == "mutation"
        return self.capability is not Capability.READ

    def admit(self) -> None:
        """Refuse what the operation's name alone decides."""
        if self.operation.seal is Seal.ALWAYS and self.caller.is_agent and not self.work.rehearsing:
            raise seals.sealed(f"run {self.operation.command}", proposable=self.operation.proposable)
        if self.operation.seal is not Seal.BY_EFFECT:
            self.require_capability()

    def require_capability(self) -> None:
        if not self.work.rehearsing:
            self.caller.require_capability(self.capability, f"run {self.operation.command}")

    def authorize(self, *effects: Effect) -> None:
        """State this step's sealed effects, if it has any. A sealed operation cannot finish without this."""
        proposable = self.operation.proposable and all(effect.proposable for effect in effects)
        if effects and (not proposable if self.work.rehearsing else self.caller.is_agent):
            raise seals.sealed(effects[0].action, proposable=proposable)
        if not self.work.rehearsing:
            self.require_capability()
            seals.require_commit_rights(self.caller, effects, time.time())
        self.effects, self._authorized = list(effects), True

    def ask(self, action: str, detail: str) -> None:
        """Need a confirmation, from an agent too, for a change that is not sealed."""
        self._question = seals.confirmation_required(action, detail)

    def require_confirmation(self) -> None:
        question = seals.question_about(self.work.effects) or self._question
        if question and not self.work.confirmed and self.request.confirming != seals.fingerprint(question):
            raise question

    def prepare(self, request: Request) -> Callable[[], Any]:
        """Do the slow work, and give the rest to be called inside the transaction."""
        self.request, self.capability = request, self.operation.capability_for(request)
        with self._profile_first():
            change = SERVICES[self.operation.name](self, request)

        def checked_change() -> Any:
            with self._profile_first():
                result = change()
            assert self._authorized or self.operation.seal is Seal.NEVER, "the seal was never checked"
            self.require_capability()
            if self.changes:
                self.db.add(self.audit_entry("ok", "; ".join(effect.action for effect in self.effects)))
            return result

        return checked_change

    def step(self, operation: Operation[In, Out], request: In, work: Work | None = None) -> Callable[[], Out]:
        """Prepare another operation as part of this request, under all of its own rules."""
        inner = Context(self.workspace, self.caller, operation, work or self.work)
        inner.admit()
        return inner.prepare(request)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        if self.work.db is not None:
            yield
            return
        with self.workspace.database.reading() as db, self.using(db):
            yield

    @contextlib.contextmanager
    def using(self, db: Session) -> Iterator[None]:
        outer, self.work.db = self.work.db, db
        try:
            yield
        finally:
            self.work.db = outer

    def upload(self, upload_id: str) -> Upload:
        blobs = self.workspace.blobs
        return (
            blobs.kept_upload(upload_id)
            if self.work.proposal_id
            else blobs.upload(self.caller.user_id, upload_id)
        )

    def keep(self, upload: Upload) -> None:
        self.work.kept.append(upload)

    def warn(self, *warnings: str) -> None:
        self.work.warnings += warnings

    def then(self, action: Callable[[], None]) -> None:
        """Run `action` once the transaction has committed. It may still fill in the result."""
        self.work.afterwards.append(action)

    def on_failure(self, action: Callable[[PplError], None]) -> None:
        """If the request fails, run `action` in the transaction that records the failure."""
        self.work.on_failure.append(action)

    def audit_entry(self, outcome: str, detail: str) -> AuditEntry:
        return AuditEntry(
            user_id=self.caller.user_id,
            user_name=self.caller.user,
            token_id=self.caller.token_id,
            profile=self.caller.profile,
            operation=self.operation.command,
            target=self.target,
            team_id=self.team_id,
            outcome=outcome,
            detail=detail,
            trace_id=self.work.trace_id,
            proposal_id=self.work.proposal_id,
        )

    @contextlib.contextmanager
    def _profile_first(self) -> Iterator[None]:
        """The profile is checked late, so that `sealed` can win over it. It still wins over all else."""
        try:
            yield
        except PplError as error:
            if error.code != "sealed":
                self.require_capability()
            raise


def serves(
    operation: Operation[In, Out],
) -> Callable[[Callable[[Context, In], Out]], Callable[[Context, In], Out]]:
    """Register a service that runs wholly inside the transaction."""

    def register(service: Callable[[Context, In], Out]) -> Callable[[Context, In], Out]:
        SERVICES[operation.name] = lambda ctx, request: lambda: service(ctx, request)
        return service

    return register


def serves_slowly(
    operation: Operation[In, Out],
) -> Callable[[Callable[[Context, In], Callable[[], Out]]], Callable[[Context, In], Callable[[], Out]]]:
    """Register a service that does slow work first, and returns what is to run inside the transaction."""

    def register(
        service: Callable[[Context, In], Callable[[], Out]],
    ) -> Callable[[Context, In], Callable[[], Out]]:
        SERVICES[operation.name] = service
        return service

    return register
