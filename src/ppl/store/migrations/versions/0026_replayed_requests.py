"""A replay notes whether it compared requests to other hosts."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    column = sa.Column("has_requests", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("proposal_replays", column)
