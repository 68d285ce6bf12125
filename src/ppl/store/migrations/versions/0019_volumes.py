"""Volumes and their snapshots."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "volumes",
        *_record("volumes", "name", "display_name", "team_id", "description", "runtime_id"),
        sa.Column("trashed_at", sa.Double),
        sa.Column("had_secret", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="volumes_refers_team_id"),
        sa.ForeignKeyConstraint(["runtime_id"], ["runtimes.id"], name="volumes_refers_runtime_id"),
    )
    kept = sa.text("trashed_at IS NULL")
    op.create_index(
        "volumes_unique_name",
        "volumes",
        ["name", "team_id", "runtime_id"],
        unique=True,
        sqlite_where=kept,
        postgresql_where=kept,
    )
    op.create_table(
        "snapshots",
        *_record("snapshots", "volume_id", "reason", "digest"),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("deployment_id", sa.Text),
        sa.ForeignKeyConstraint(
            ["volume_id"], ["volumes.id"], name="snapshots_refers_volume_id", ondelete="CASCADE"
        ),
    )
    op.create_index("snapshots_by_volume_id", "snapshots", ["volume_id"])


def _record(table: str, *texts: str) -> list[Any]:
    return [
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("id", *texts)),
        sa.PrimaryKeyConstraint("seq", name=f"{table}_key"),
        sa.UniqueConstraint("id", name=f"{table}_unique_id"),
    ]
