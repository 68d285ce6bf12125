"""Schedules and continuous graphs: whether they are paused, and which failed run the webhooks know of."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.add_column(
        "deployments", sa.Column("is_paused", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("deployments", sa.Column("scheduled_since", sa.Double, nullable=False, server_default="0"))
    op.add_column("endpoints", sa.Column("announced_run", sa.Text))
