"""A login commits only from the terminals where its password was typed."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("windows", sa.Text))
    # The logins so far named no terminal. They stay valid, and their next commit asks for the password.
    op.execute("UPDATE tokens SET commit_until = 0")
