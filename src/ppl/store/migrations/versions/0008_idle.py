"""Lets a runtime stop the workers that have nothing to do."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runtimes", sa.Column("idle", sa.BigInteger))
