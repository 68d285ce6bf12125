"""Tables of evals and their runs. An eval's cases are a blob."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ForeignKey, Text
from sqlalchemy.orm import Mapped, mapped_column

from ppl.api.evidence import EvalReport
from ppl.formats.model import Manifest
from ppl.store.base import Json, Record
from ppl.store.leases import Leasable
from ppl.store.people import Owned


class Scorer(Struct, frozen=True, kw_only=True):
    """A function as it was built when it was given. It is no component, so no publish can change it."""

    manifest: Manifest
    digest: str
    lock: str
    parameters: dict[str, Any]
    # By parameter.
    secret_ids: dict[str, str]


class Eval(Owned, Leasable):
    __tablename__ = "evals"
    noun, prefix = "eval", "evl"

    backend_id: Mapped[str] = mapped_column(ForeignKey("backends.id", ondelete="CASCADE"), index=True)
    digest: Mapped[str]
    cases: Mapped[int]
    scorer: Mapped[Scorer | None] = mapped_column(Json(Scorer), deferred=True)
    min: Mapped[float | None]
    hidden: Mapped[bool]
    sealed: Mapped[bool]
    created_by: Mapped[str]


class EvalRun(Record):
    """It outlives its eval, or deleting one would give back its share of the day's ration."""

    __tablename__ = "eval_runs"
    noun, prefix = "eval run", "evr"

    team_id: Mapped[str] = mapped_column(ForeignKey("teams.id", ondelete="CASCADE"))
    eval_id: Mapped[str]
    # The proposal that it scores. None for a run outside a proposal, or one that the proposal has dropped.
    proposal_id: Mapped[str | None] = mapped_column(
        ForeignKey("proposals.id", ondelete="CASCADE"), index=True
    )
    status: Mapped[Literal["running", "ended"]] = mapped_column(Text, index=True)
    # What to start. It holds secrets, and is dropped when the run ends.
    encrypted_order: Mapped[str | None] = mapped_column(deferred=True)
    # Whether agents get only its score.
    is_private: Mapped[bool]
    # The person who asked for it. None if an agent did, or filing a proposal.
    asked_by: Mapped[str | None]
    # The id of the eval or team on whose ration it draws, and when it did.
    rationed_as: Mapped[str]
    charged_at: Mapped[float | None]
    attempts: Mapped[int] = mapped_column(default=0)
    report: Mapped[EvalReport] = mapped_column(Json(EvalReport), deferred=True)

    def end(self, report: EvalReport) -> None:
        self.status, self.encrypted_order, self.report = "ended", None, report

    def cancel(self, reason: str) -> None:
        """Also forgets any cases that it shows."""
        self.end(replace(self.report, status="skipped", reason=reason, worst=None, notes=[]))
