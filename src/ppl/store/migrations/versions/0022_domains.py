"""Domains, and which deployments have a site."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.add_column(
        "deployments", sa.Column("is_web_app", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "domains",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("id", "name", "display_name", "description", "team_id")
        ),
        sa.Column("trashed_at", sa.Double),
        sa.Column("endpoint_id", sa.Text),
        sa.Column("application_id", sa.Text),
        sa.Column("require_key", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="domains_key"),
        sa.UniqueConstraint("id", name="domains_unique_id"),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="domains_refers_team_id"),
        *(
            sa.ForeignKeyConstraint(
                [f"{noun}_id"], [f"{noun}s.id"], name=f"domains_refers_{noun}_id", ondelete="SET NULL"
            )
            for noun in ("endpoint", "application")
        ),
    )
    kept: dict[str, Any] = dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text("trashed_at IS NULL"))
    op.create_index("domains_unique_name", "domains", ["name", "team_id"], unique=True, **kept)
    op.create_index("domains_listed", "domains", ["seq", "team_id", "trashed_at"], **kept)
    op.create_index("domains_by_display_name", "domains", ["display_name"], postgresql_using="hash")
