"""Closing a runtime now replaces its URLs. A pending proposal did not show that, so it keeps them."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    db = op.get_bind()
    rows = db.execute(sa.text("SELECT id, name, protected, open_to_agents FROM runtimes"))
    runtimes = {runtime.id: runtime for runtime in rows}
    pending = (
        "SELECT id, steps, preview FROM proposals WHERE status = 'pending' AND name LIKE 'runtime update %'"
    )
    for proposal in db.execute(sa.text(pending)).all():
        steps, preview = json.loads(proposal.steps), json.loads(proposal.preview)
        request = steps[-1]["request"]
        runtime = runtimes.get(request["runtime"])
        if runtime is None or (runtime.protected and not runtime.open_to_agents):
            continue
        if not request.get("protected", runtime.protected) or request.get(
            "open_to_agents", runtime.open_to_agents
        ):
            continue
        request["keep_urls"] = True
        if facts := preview.get("facts"):
            text = f"Agents can still call {runtime.name} by any URL that they have seen."
            facts["gains"].append({"kind": "access", "text": text})
        db.execute(
            sa.text("UPDATE proposals SET steps = :steps, preview = :preview WHERE id = :id"),
            {"id": proposal.id, "steps": json.dumps(steps), "preview": json.dumps(preview)},
        )
