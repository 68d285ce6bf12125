"""Indexes that keep PostgreSQL's lists and short queries quick among many components."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        # It has few distinct keys, so it is tiny. SQLite is quick without it, and misuses it for --team.
        kept = sa.text("trashed_at IS NULL")
        op.create_index(
            "components_counted", "components", ["team_id", "release_count"], postgresql_where=kept
        )
        op.execute("CREATE INDEX search_grams_counted ON search_terms (cardinality(show_trgm(words)))")
        # The planner has no statistics for an indexed expression until its table is analysed.
        op.execute("ANALYZE search_terms")
