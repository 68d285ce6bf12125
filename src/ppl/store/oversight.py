"""Tables that let people oversee agents: proposals, the audit log, the trash, and what depends on what."""

from typing import Any, Literal

from sqlalchemy import ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from ppl.store.base import Json, Named, Record, Table

ProposalStatus = Literal["pending", "running", "approved", "failed", "rejected", "withdrawn", "stale"]


class Proposal(Record):
    __tablename__ = "proposals"
    noun, prefix = "proposal", "prp"

    name: Mapped[str]
    status: Mapped[ProposalStatus] = mapped_column(Text, index=True)
    team_id: Mapped[str] = mapped_column(ForeignKey("teams.id", ondelete="CASCADE"))
    user_id: Mapped[str]
    user_name: Mapped[str]
    profile: Mapped[str]
    reason: Mapped[str]
    actions: Mapped[list[str]] = mapped_column(Json(list[str]))
    # Each step is an operation's name and its request, in which ids have replaced names.
    steps: Mapped[list[dict[str, Any]]] = mapped_column(Json(list[dict[str, Any]]), deferred=True)
    # The lock of each package that was built for it, by digest, so that approval installs what was shown.
    locks: Mapped[dict[str, str]] = mapped_column(Json(dict[str, str]), deferred=True)
    # What the reviewer is shown, as it was when filed.
    preview: Mapped[dict[str, Any]] = mapped_column(Json(dict[str, Any]), deferred=True)
    decided_by: Mapped[str | None]
    decided_at: Mapped[float | None]
    outcome: Mapped[str] = mapped_column(Json(str), default="")
    # The reason of the admin who approved it against its runtime's rules.
    override: Mapped[str] = mapped_column(default="", server_default="")


class AuditEntry(Record):
    """An entry has no foreign keys, because it outlives the records that it mentions."""

    __tablename__ = "audit_entries"
    noun, prefix = "audit", "aud"

    user_id: Mapped[str]
    user_name: Mapped[str]
    token_id: Mapped[str]
    profile: Mapped[str]
    operation: Mapped[str]
    target: Mapped[str]
    team_id: Mapped[str | None]
    outcome: Mapped[str]
    detail: Mapped[str] = mapped_column(Json(str))
    trace_id: Mapped[str] = mapped_column(index=True)
    proposal_id: Mapped[str | None]
    # The deployment that the request started or joined.
    deployment_id: Mapped[str | None] = mapped_column(index=True)


class TrashEntry(Named):
    """An entry in the trash. Its id is that of the deleted record."""

    __tablename__ = "trash"
    __table_args__ = (Index(None, "name"),)
    noun, prefix = "trash", ""

    kind: Mapped[str]
    team_id: Mapped[str] = mapped_column(ForeignKey("teams.id"))
    deleted_by: Mapped[str]


class Use(Table):
    """A backend, live deployment, application or pending proposal, and one thing that it depends on."""

    __tablename__ = "uses"

    owner_id: Mapped[str] = mapped_column(primary_key=True)
    used_id: Mapped[str] = mapped_column(primary_key=True, index=True)


class KeptAnswer(Table):
    """The first answer to a request that had an idempotency key."""

    __tablename__ = "replays"

    # A hash of the user, the profile and the key.
    key: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    # An answer can hold a token or a URL's key.
    encrypted_answer: Mapped[str]
    was_sealed: Mapped[bool]
    created_at: Mapped[float] = mapped_column(index=True)
