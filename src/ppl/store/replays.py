"""The table of replays. It holds nothing that was recorded, so backups hold none either."""

from collections.abc import Mapping
from typing import Any, Literal

from sqlalchemy import ForeignKey, Text, false
from sqlalchemy.orm import Mapped, mapped_column

from ppl.store.base import Table

ReplayStatus = Literal["none", "running", "done", "skipped"]


class Replay(Table):
    """The latest replay for a proposal that would replace something running."""

    __tablename__ = "proposal_replays"

    proposal_id: Mapped[str] = mapped_column(ForeignKey("proposals.id", ondelete="CASCADE"), primary_key=True)
    endpoint_id: Mapped[str] = mapped_column(ForeignKey("endpoints.id", ondelete="CASCADE"))
    # What approval would start. It holds secrets, and is dropped once the proposal is decided.
    encrypted_candidate: Mapped[str | None] = mapped_column(deferred=True)
    status: Mapped[ReplayStatus] = mapped_column(Text, index=True)
    # Always one of ppl's own sentences, since agents read it.
    reason: Mapped[str] = mapped_column(default="")
    is_isolated: Mapped[bool] = mapped_column(default=True)
    # The person who asked for it. None if filing the proposal started it.
    asked_by: Mapped[str | None]
    attempts: Mapped[int] = mapped_column(default=0)
    # When it used one of its endpoint's replays for the day.
    charged_at: Mapped[float | None]
    same: Mapped[int] = mapped_column(default=0)
    different: Mapped[int] = mapped_column(default=0)
    failed: Mapped[int] = mapped_column(default=0)
    unjudged: Mapped[int] = mapped_column(default=0, server_default="0")
    # Whether requests to other hosts were compared too.
    has_requests: Mapped[bool] = mapped_column(default=False, server_default=false())

    def count(self, outcomes: Mapping[Any, int]) -> None:
        for outcome in ("same", "different", "failed", "unjudged"):
            setattr(self, outcome, outcomes.get(outcome, 0))
