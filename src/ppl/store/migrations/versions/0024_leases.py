"""Leases. A name is now unique within one team and one lease."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    texts = ("id", "name", "display_name", "team_id", "user_id", "created_by", "status")
    op.create_table(
        "leases",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created_at", "expires_at")),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        sa.PrimaryKeyConstraint("seq", name="leases_key"),
        sa.UniqueConstraint("id", name="leases_unique_id"),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="leases_refers_team_id", ondelete="CASCADE"),
    )
    op.create_index("leases_by_status", "leases", ["status"])
    listed = {"applications": [], "backends": [], "components": ["release_count"], "files": []}
    for table in (*listed, "volumes", "evals", "deployments", "caller_keys"):
        op.add_column(table, sa.Column("lease_id", sa.Text, nullable=False, server_default=""))
    for table, more in listed.items():
        _replace_index(table, "unique_name", ["name", "team_id", "lease_id"], unique=True)
        _replace_index(table, "listed", ["seq", "team_id", *more, "lease_id", "trashed_at"])
    _replace_index("volumes", "unique_name", ["name", "team_id", "runtime_id", "lease_id"], unique=True)


def _replace_index(table: str, name: str, columns: list[str], *, unique: bool = False) -> None:
    kept: dict[str, Any] = dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text("trashed_at IS NULL"))
    op.drop_index(f"{table}_{name}", table)
    op.create_index(f"{table}_{name}", table, columns, unique=unique, **kept)
