"""Counts the calls that a replay could not judge."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column(
        "proposal_replays", sa.Column("unjudged", sa.BigInteger, nullable=False, server_default="0")
    )
    # Earlier replays also counted as the same what they had not compared.
    op.execute(
        "UPDATE proposal_replays SET unjudged = same, same = 0,"
        " reason = 'ppl 0.2.0 made this replay, and did not check that whole answers matched production''s.'"
        " WHERE same > 0"
    )
