"""A runtime can list the hosts that its workers may reach."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("runtimes", sa.Column("hosts", sa.Text))
