"""What webhooks are told. Call these in the event's own transaction, so that both or neither last."""

import re
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from ppl.api.webhook import Event
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal, ProposalStatus
from ppl.store.webhooks import Delivery, Message, Webhook

# For each webhook, sent or not. Past it the oldest go.
KEPT_DELIVERIES = 1000
_LONGEST_VALUE = 2000
_DECISIONS = {
    "approved": "was approved",
    "failed": "failed",
    "rejected": "was rejected",
    "withdrawn": "was withdrawn",
    "stale": "went stale",
}
_LONGEST = 300
# Chat tools share no way to escape, so each character that one of them acts on becomes a look-alike.
_LOOKALIKES = str.maketrans("`<>&@#[]\\", "ʼ‹›＆＠＃［］＼")
# The dot of a host name and the colon of a scheme, which some tools make into links even in a code span.
_LINKING = re.compile(r"[.。．｡:](?=\S)")


def about_proposal(db: Session, proposal: Proposal) -> None:
    """It has just been filed, or has just reached its final status."""
    data = {
        "id": proposal.id,
        "name": proposal.name,
        "status": proposal.status,
        "user": proposal.user_name,
        "profile": proposal.profile,
        "reason": proposal.reason,
        "decided_by": proposal.decided_by,
        "outcome": proposal.outcome,
        "override": proposal.override or "",
    }
    event: Event
    if proposal.status == "pending":
        event = "proposal.filed"
        filer = ("" if proposal.profile == "human" else "An agent of ") + quoted(proposal.user_name)
        text = f"{filer} proposes {quoted(proposal.name)}: {quoted(proposal.reason)}"
    else:
        event = "proposal.decided"
        text = f"The proposal {quoted(proposal.name)} {_DECISIONS[proposal.status]}"
        if proposal.decided_by and proposal.status in ("approved", "rejected"):
            text += f" by {quoted(proposal.decided_by)}"
        text += f": {quoted(proposal.outcome)}" if proposal.outcome else "."
        text += f" The rules were overridden: {quoted(proposal.override)}" if proposal.override else ""
    _announce(db, proposal.team_id, event, text, f"/review/proposals/{proposal.id}", data)


def about_override(db: Session, deployment: Deployment, rules: Sequence[str], user: str, reason: str) -> None:
    what_happened = f"{quoted(user)} overrode the rules ({', '.join(rules)}): {quoted(reason)}"
    about_deployment(
        db, deployment, "rules.overridden", what_happened, rules=rules, user=user, override=reason
    )


def about_deployment(
    db: Session, deployment: Deployment, event: Event, what_happened: str, **more: Any
) -> None:
    """`what_happened` is the platform's own sentence. What a component said never leaves its logs."""
    backend, runtime = deployment.endpoint.backend, deployment.endpoint.runtime
    data = {
        "id": deployment.id,
        "name": deployment.endpoint.name,
        "backend_id": backend.id,
        "runtime_id": runtime.id,
        "revision": deployment.revision,
        "proposal_id": deployment.proposal_id,
        "outcome": what_happened,
        **more,
    }
    subject = f"Revision {deployment.revision} of {quoted(backend.name)} on {quoted(runtime.name)}"
    text = f"{subject} ({deployment.id}): {what_happened}"
    _announce(db, backend.team_id, event, text, f"/review/deployments/{deployment.id}", data)


def _announce(db: Session, team_id: str, event: Event, text: str, page: str, data: dict[str, Any]) -> None:
    data = {key: value[:_LONGEST_VALUE] if isinstance(value, str) else value for key, value in data.items()}
    message = Message(event=event, text=text, page=page, data=data | {"team_id": team_id})
    for webhook in db.scalars(select(Webhook).filter_by(team_id=team_id)).all():
        if not webhook.events or event in webhook.events:
            db.add(Delivery(webhook_id=webhook.id, message=message, due_at=time.time()))
            newest = select(Delivery.seq).filter_by(webhook_id=webhook.id).order_by(Delivery.seq.desc())
            db.execute(delete(Delivery).where(Delivery.seq.in_(newest.offset(KEPT_DELIVERIES))))


def close_proposal(db: Session, proposal: Proposal, status: ProposalStatus, outcome: str = "") -> None:
    proposal.status, proposal.outcome, proposal.decided_at = status, outcome, time.time()
    about_proposal(db, proposal)


def quoted(words: str) -> str:
    """One short line, as a code span."""
    line = " ".join("".join(each if each.isprintable() else " " for each in words).split())
    line = line if len(line) <= _LONGEST else line[: _LONGEST - 1] + "…"
    line = _LINKING.sub(lambda match: "꞉" if match[0] == ":" else "·", line.translate(_LOOKALIKES))
    return f"`{line or ' '}`"
