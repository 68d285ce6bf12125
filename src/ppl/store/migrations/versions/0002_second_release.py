"""What the release after 0.1.0 adds."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runtimes", sa.Column("max_memory", sa.BigInteger))
    op.add_column("runtimes", sa.Column("max_cache", sa.BigInteger))
