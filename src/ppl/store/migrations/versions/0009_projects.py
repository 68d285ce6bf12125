"""The name of the folder that a function's project was published from."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("contents", sa.Column("project", sa.Text))
