"""Lets a secret name the hosts that alone get its value, and the requests that a replay may make with it."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    for name, default in (("hosts", "[]"), ("header", ""), ("replay", "[]")):
        op.add_column("secrets", sa.Column(name, sa.Text, nullable=False, server_default=default))
