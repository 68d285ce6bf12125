"""The marks of the project that a function's component belongs to."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("components", sa.Column("marks", sa.Text))
