"""An audit entry names the deployment that it started, so that a deploy that fails later can mark it."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("audit_entries", sa.Column("deployment_id", sa.Text))
    op.create_index("audit_entries_by_deployment_id", "audit_entries", ["deployment_id"])
    db = op.get_bind()
    # Only deploys under way can still fail. Their entries have the id at the end of the target.
    under_way = sa.text("SELECT id FROM deployments WHERE status IN ('deploying', 'tearing_down')")
    link = sa.text("UPDATE audit_entries SET deployment_id = :id WHERE target LIKE :ending")
    for deployment_id in db.scalars(under_way).all():
        db.execute(link, {"id": deployment_id, "ending": f"% as {deployment_id}"})
