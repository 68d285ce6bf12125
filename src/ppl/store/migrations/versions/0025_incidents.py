"""An endpoint knows since when it has been failing, and a deployment knows whether an agent made it."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    op.add_column("endpoints", sa.Column("failing_since", sa.Double))
    op.add_column("deployments", sa.Column("profile", sa.Text, nullable=False, server_default=""))
    db = op.get_bind()
    # The oldest entry that names a deployment is that of the request that made it, so it is applied last.
    entries = "SELECT target, profile FROM audit_entries WHERE target LIKE :ending ORDER BY seq DESC"
    name_maker = sa.text("UPDATE deployments SET profile = :profile WHERE id = :id")
    for target, profile in db.execute(sa.text(entries), {"ending": "% as dep%"}).all():
        if found := re.search(r" as (dep_\w+)$", target):
            db.execute(name_maker, {"profile": profile, "id": found[1]})
