"""What a service is handed, and how a service is registered. `work.py` has the phases of a request."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy.orm import Session

from ppl.access import seals
from ppl.access.authorizer import Attempt, authorize
from ppl.access.caller import Caller
from ppl.access.profiles import Capability
from ppl.access.seals import Effect, Seal
from ppl.api.operation import In, Operation, Out
from ppl.api.requests import NOTHING_CHANGED, Request, has_no_flag
from ppl.errors import PplError
from ppl.services.work import Work
from ppl.store.blobs import Upload
from ppl.store.oversight import AuditEntry

Service = Callable[["Context", In], Out]
# Does the slow work, and returns the change to make in the transaction.
SlowService = Callable[["Context", In], Callable[[], Out]]
# By operation name.
SERVICES: dict[str, SlowService[Any, Any]] = {}


class Context:
    """One operation within a request."""

    def __init__(self, caller: Caller, operation: Operation[Any, Any], work: Work) -> None:
        self.workspace = work.workspace
        self.caller = caller
        self.operation = operation
        self.work = work
        self.request = Request()
        self.capability = operation.capability
        self.effects: list[Effect] = []
        # What the audit entry is about.
        self.target = ""
        self.team_id: str | None = None
        self.deployment_id: str | None = None
        # False for a later batch of a `call --each`, whose first batch was audited.
        self.is_audited = True
        self._authorized = False

    @property
    def db(self) -> Session:
        assert self.work.db is not None, "slow work must open ctx.reading()"
        return self.work.db

    @property
    def lease_id(self) -> str:
        """Empty outside a lease."""
        return self.work.boundary.lease_id

    @property
    def changes(self) -> bool:
        if self.capability is Capability.PUBLIC:
            return self.operation.kind == "mutation"
        return self.capability is not Capability.READ

    def admit(self) -> None:
        """Refuse what the operation's name alone decides."""
        if self.operation.seal is Seal.ALWAYS and self.caller.is_agent:
            self.check(Effect(f"run {self.operation.command}", None))
        if self.operation.seal is not Seal.BY_EFFECT:
            self.check()

    def check(self, *effects: Effect) -> None:
        """Refuse as `authorize` would, but record nothing. With no effects, it checks only the profile."""
        attempt = Attempt(self.operation.command, self.capability, self.operation.proposable, effects)
        authorize(self.caller, attempt, self.work.mode, time.time())

    def authorize(self, *effects: Effect) -> None:
        """Add to this step's sealed effects, if it has any. A sealed operation cannot finish without this."""
        self.check(*effects)
        self.effects += effects
        self.work.effects = list(dict.fromkeys([*self.work.effects, *effects]))
        self._authorized = True

    def ask(self, action: str, detail: str) -> None:
        """Need a confirmation, from an agent too, for a change that is not sealed. The first asker wins."""
        self.work.question = self.work.question or seals.confirmation_required(action, detail)

    def prepare(self, request: Request) -> Callable[[], Any]:
        """Do the slow work, and give the rest to be called inside the transaction."""
        self.request, self.capability = request, self.operation.capability_for(request)
        if self.operation.name.endswith(" update") and has_no_flag(request):
            self.warn(NOTHING_CHANGED)
            # An approval must still be recorded.
            self.work.is_empty = not self.work.proposal_id
        with self._profile_first():
            change = SERVICES[self.operation.name](self, request)

        def checked_change() -> Any:
            with self._profile_first():
                result = change()
            assert self._authorized or self.operation.seal is Seal.NEVER, "the seal was never checked"
            self.check()
            if self.changes and self.is_audited:
                self.db.add(self.audit_entry("ok", "; ".join(effect.action for effect in self.effects)))
            return result

        return checked_change

    def step(self, operation: Operation[In, Out], request: In) -> Callable[[], Out]:
        """Prepare another operation as part of this request, under all of its own rules."""
        inner = Context(self.caller, operation, self.work)
        inner.admit()
        return inner.prepare(request)

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return self.work.reading()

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

    def would(self, action: str) -> None:
        """Tell a dry run's caller of an action that would follow the commit."""
        if self.work.dry_run:
            self.work.dry_run.would.append(action)

    def then(self, action: Callable[[], None]) -> None:
        """Run `action` once the transaction has committed. It may still fill in the result."""
        self.work.afterwards.append(action)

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
            deployment_id=self.deployment_id,
        )

    @contextlib.contextmanager
    def _profile_first(self) -> Iterator[None]:
        """Errors are reported in this order: `sealed`, then `not_in_profile`, then any other."""
        try:
            yield
        except PplError as error:
            if error.code != "sealed":
                self.check()
            raise


def serves(operation: Operation[In, Out]) -> Callable[[Service[In, Out]], Service[In, Out]]:
    """Register a service that runs wholly inside the transaction."""

    def register(service: Service[In, Out]) -> Service[In, Out]:
        SERVICES[operation.name] = lambda ctx, request: lambda: service(ctx, request)
        return service

    return register


def serves_slowly(operation: Operation[In, Out]) -> Callable[[SlowService[In, Out]], SlowService[In, Out]]:
    """Register a service that does slow work first, and returns what is to run inside the transaction."""

    def register(service: SlowService[In, Out]) -> SlowService[In, Out]:
        SERVICES[operation.name] = service
        return service

    return register
