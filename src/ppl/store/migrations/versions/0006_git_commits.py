"""The git commit that a version's content was made from."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("contents", sa.Column("git_commit", sa.Text))
    op.add_column("contents", sa.Column("git_clean", sa.Boolean))
