"""A key for each caller."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "caller_keys",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("endpoint_id", "name", "digest", "created_by")
        ),
        sa.Column("rate", sa.Text),
        sa.Column("expires_at", sa.Double),
        sa.Column("is_revoked", sa.Boolean, nullable=False),
        sa.Column("made_by_agent", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="caller_keys_key"),
        sa.UniqueConstraint("id", name="caller_keys_unique_id"),
        sa.ForeignKeyConstraint(
            ["endpoint_id"], ["endpoints.id"], name="caller_keys_refers_endpoint_id", ondelete="CASCADE"
        ),
    )
    op.create_index("caller_keys_by_endpoint_id", "caller_keys", ["endpoint_id"])
