"""How a deployment's row moves when the gateway has done, or failed to do, what the row asked for."""

import time

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ppl.errors import PplError
from ppl.services.common import uses
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal, ProposalStatus
from ppl.suggestions import SeeDeployment


def started(db: Session, deployment_id: str) -> list[str]:
    """Switch to it, and give the ids of the deployments that it replaces."""
    deployment = _row(db, deployment_id)
    deployment.failure = None
    if deployment.status != "deploying":
        return []
    replaced = db.scalars(
        select(Deployment).filter_by(endpoint_id=deployment.endpoint_id, status="running")
    ).all()
    for old in replaced:
        old.status, old.rolled_back_from = "tearing_down", deployment.is_rollback
    deployment.status, deployment.has_run = "running", True
    endpoint = deployment.endpoint
    uses.moved(
        db, uses.place(endpoint.backend_id, endpoint.runtime_id), f"{endpoint.name} was deployed since."
    )
    _close_proposal(db, deployment, "approved", "")
    return [old.id for old in replaced]


def failed(db: Session, deployment_id: str, error: PplError) -> None:
    """A deployment that has run stays `running`, and is tried again: people expect it back."""
    deployment = _row(db, deployment_id)
    if deployment.status not in ("deploying", "running"):
        return
    if not error.suggestion or isinstance(error.suggestion, SeeDeployment):
        error.suggestion = f"ppl backend logs {deployment.endpoint.backend_id} --deployment {deployment.id}"
    deployment.failure = error.envelope()
    if deployment.status == "deploying":
        deployment.status = "failed"
        _release(db, deployment)


def stopped(db: Session, deployment_id: str) -> None:
    deployment = _row(db, deployment_id)
    deployment.status = "stopped"
    _release(db, deployment)


def _release(db: Session, deployment: Deployment) -> None:
    deployment.encrypted_plan = None
    uses.record(db, deployment.id)
    _close_proposal(db, deployment, "failed", f"It did not start; see: ppl deployment get {deployment.id}")


def _close_proposal(db: Session, deployment: Deployment, status: ProposalStatus, outcome: str) -> None:
    waiting = update(Proposal).where(Proposal.id == deployment.proposal_id, Proposal.status == "running")
    db.execute(waiting.values(status=status, outcome=outcome, decided_at=time.time()))


def _row(db: Session, deployment_id: str) -> Deployment:
    return db.scalars(select(Deployment).filter_by(id=deployment_id)).one()
