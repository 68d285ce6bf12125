"""Evals, and a runtime's rules for approval."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def _record(table: str) -> list[Any]:
    return [
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("seq", name=f"{table}_key"),
        sa.UniqueConstraint("id", name=f"{table}_unique_id"),
    ]


def _required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name in names]


def upgrade() -> None:
    op.add_column("runtimes", sa.Column("rules", sa.Text, nullable=False, server_default="[]"))
    op.add_column("proposals", sa.Column("override", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "evals",
        *_record("evals"),
        *_required(sa.Text, "name", "display_name", "description", "digest", "created_by"),
        *_required(sa.Boolean, "hidden", "sealed"),
        *_required(sa.BigInteger, "cases"),
        sa.Column("team_id", sa.Text, sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("backend_id", sa.Text, sa.ForeignKey("backends.id", ondelete="CASCADE"), nullable=False),
        sa.Column("scorer", sa.Text),
        sa.Column("min", sa.Double),
        sa.Column("trashed_at", sa.Double),
    )
    op.create_index("evals_by_backend_id", "evals", ["backend_id"])
    op.create_table(
        "eval_runs",
        *_record("eval_runs"),
        *_required(sa.Text, "eval_id", "status", "rationed_as", "report"),
        *_required(sa.Boolean, "is_private"),
        *_required(sa.BigInteger, "attempts"),
        sa.Column("team_id", sa.Text, sa.ForeignKey("teams.id", ondelete="CASCADE"), nullable=False),
        sa.Column("proposal_id", sa.Text, sa.ForeignKey("proposals.id", ondelete="CASCADE")),
        sa.Column("encrypted_order", sa.Text),
        sa.Column("asked_by", sa.Text),
        sa.Column("charged_at", sa.Double),
    )
    op.create_index("eval_runs_by_proposal_id", "eval_runs", ["proposal_id"])
    op.create_index("eval_runs_by_status", "eval_runs", ["status"])
