"""Webhooks and their outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _record(table: str) -> list[Any]:
    return [
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("seq", name=f"{table}_key"),
        sa.UniqueConstraint("id", name=f"{table}_unique_id"),
    ]


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "webhooks",
        *_record("webhooks"),
        *_texts("name", "display_name", "description", "team_id", "created_by"),
        *_texts("encrypted_url", "encrypted_key", "events"),
        sa.Column("is_failing", sa.Boolean, nullable=False),
        sa.Column("trashed_at", sa.Double),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="webhooks_refers_team_id"),
    )
    op.create_table(
        "deliveries",
        *_record("deliveries"),
        *_texts("webhook_id", "message", "status", "outcome"),
        sa.Column("due_at", sa.Double),
        sa.Column("attempts", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(
            ["webhook_id"], ["webhooks.id"], name="deliveries_refers_webhook_id", ondelete="CASCADE"
        ),
    )
    op.create_index("deliveries_by_webhook_id", "deliveries", ["webhook_id"])
    op.create_index("deliveries_by_due_at", "deliveries", ["due_at"])
