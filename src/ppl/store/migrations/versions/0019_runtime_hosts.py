"""A runtime can list the hosts that its workers may reach."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("runtimes", sa.Column("hosts", sa.Text))
