"""The one way in which a proposal reaches a final status."""

import time

from sqlalchemy.orm import Session

from ppl.services.common import events
from ppl.store.oversight import Proposal, ProposalStatus


def close_proposal(db: Session, proposal: Proposal, status: ProposalStatus, outcome: str = "") -> None:
    proposal.status, proposal.outcome, proposal.decided_at = status, outcome, time.time()
    events.about_proposal(db, proposal)
