"""Drops the indexes that served 100,000 components. Search now reads `search_terms` alone."""

from alembic import op

revision = "0015"
down_revision = "0014"

_DROPPED = {
    "sqlite": [
        "TRIGGER search_term_added",
        "TRIGGER search_term_removed",
        "TABLE search_substrings",
        "TABLE search_grams",
    ],
    "postgresql": ["INDEX search_substrings, search_grams, search_grams_counted, components_counted"],
}


def upgrade() -> None:
    for dropped in _DROPPED[op.get_bind().dialect.name]:
        op.execute(f"DROP {dropped}")
