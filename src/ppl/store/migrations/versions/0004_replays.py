"""Recording calls, and replaying them for proposals."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runtimes", sa.Column("record", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "proposal_replays",
        sa.Column(
            "proposal_id", sa.Text, sa.ForeignKey("proposals.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("endpoint_id", sa.Text, sa.ForeignKey("endpoints.id", ondelete="CASCADE"), nullable=False),
        sa.Column("encrypted_candidate", sa.Text),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("is_isolated", sa.Boolean, nullable=False),
        sa.Column("asked_by", sa.Text),
        sa.Column("charged_at", sa.Double),
        *(
            sa.Column(count, sa.BigInteger, nullable=False)
            for count in ("attempts", "same", "different", "failed")
        ),
    )
    op.create_index("proposal_replays_by_status", "proposal_replays", ["status"])
