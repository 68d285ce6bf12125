"""How a deployment's row moves when the gateway has done, or failed to do, what the row asked for."""

import time

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ppl.errors import PplError
from ppl.services.records import events, releases, uses
from ppl.services.records.events import close_proposal
from ppl.store.deployments import Deployment
from ppl.store.oversight import AuditEntry, Proposal, ProposalStatus
from ppl.suggestions import SeeDeployment


def started(db: Session, deployment_id: str) -> list[str]:
    """Switch to it, unless it is a canary. Gives the ids of the deployments that it replaces."""
    deployment = _row(db, deployment_id)
    deployment.failure = None
    return took_over(db, deployment) if deployment.status == "deploying" and not deployment.canary else []


def took_over(db: Session, deployment: Deployment, verdict: str = "") -> list[str]:
    """Gives the ids of the deployments that it replaces."""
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
    _close_proposal(db, deployment, "approved", verdict)
    return [old.id for old in replaced]


def failed(db: Session, deployment_id: str, error: PplError) -> None:
    """A deployment that has run stays `running`, and is tried again: people expect it back."""
    deployment = _row(db, deployment_id)
    if deployment.status not in ("deploying", "running"):
        return
    if not error.suggestion or isinstance(error.suggestion, SeeDeployment):
        error.suggestion = logs_command(deployment)
    # A restart is tried every few seconds, so the webhook is sent only for the first failure.
    if deployment.failure is None:
        again = " again after a crash, and is still being tried" if deployment.has_run else ""
        events.about_deployment(db, deployment, "deployment.failed", f"It did not start{again}.")
    deployment.failure = error.envelope() | {"time": time.time()}
    if deployment.status == "deploying":
        deployment.status = "failed"
        _clean_up(db, deployment)


def withdrawn(db: Session, canary: Deployment, verdict: str) -> None:
    """It loses its calls now, and is `failed` once it has finished those that are open."""
    logs = logs_command(canary)
    canary.status = "tearing_down"
    canary.failure = PplError("deploy_failed", verdict, suggestion=logs).envelope() | {"time": time.time()}
    events.about_deployment(db, canary, "canary.withdrawn", verdict)
    _close_proposal(db, canary, "failed", f"{verdict} Nothing was released; see: {logs}")


def stopped(db: Session, deployment_id: str) -> None:
    # Its backend may have been deleted for good while it drained.
    if deployment := db.scalar(select(Deployment).filter_by(id=deployment_id)):
        deployment.status = "failed" if deployment.was_withdrawn else "stopped"
        _clean_up(db, deployment)


def logs_command(deployment: Deployment) -> str:
    return f"ppl backend logs {deployment.endpoint.backend_id} --deployment {deployment.id}"


def _clean_up(db: Session, deployment: Deployment) -> None:
    deployment.encrypted_plan = None
    uses.record(db, deployment.id)
    if not deployment.has_run:
        # Its request was audited as it committed, before anyone knew how the deploy would end.
        asked = update(AuditEntry).filter_by(deployment_id=deployment.id, outcome="ok")
        db.execute(asked.values(outcome="deploy_failed" if deployment.failure else "cancelled"))
    ending = "did not start" if deployment.failure else "was cancelled"
    outcome = f"It {ending}, and nothing was released; see: ppl deployment get {deployment.id}"
    _close_proposal(db, deployment, "failed", outcome)


def _close_proposal(db: Session, deployment: Deployment, status: ProposalStatus, outcome: str) -> None:
    if proposal := db.scalar(select(Proposal).filter_by(id=deployment.proposal_id, status="running")):
        close_proposal(db, proposal, status, outcome)
        if status == "approved":
            releases.release_approved(db, proposal)


def _row(db: Session, deployment_id: str) -> Deployment:
    return db.scalars(select(Deployment).filter_by(id=deployment_id)).one()
