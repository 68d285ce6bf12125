"""Making a version a release: at once, or when the deploy that was approved with it runs."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.api.component import PROMOTE
from ppl.api.proposal import APPROVE
from ppl.services.common import uses
from ppl.services.components import versions
from ppl.store.assets import Version
from ppl.store.oversight import AuditEntry, Proposal

_WHO = ("user_id", "user_name", "token_id", "profile", "trace_id", "proposal_id")


def action(version: Version) -> str:
    return f"release {version.label} to every team"


def release(db: Session, version: Version) -> None:
    component, tags = version.component, version.content.manifest.tags
    before = versions.default_manifest(db, component)
    for other in db.scalars(select(Version).filter_by(component_id=component.id, status="released")):
        other.tags = [tag for tag in other.tags if tag not in tags]
    version.status, version.tags = "released", tags
    component.release_count += 1
    versions.update_default(db, component, before)
    uses.moved(db, uses.releases_of(component.id), f"{version.label} was released.")


def release_approved(db: Session, proposal: Proposal) -> None:
    """Carry out the proposal's promotions, and audit them in the name of whoever approved it."""
    promoted = [step["request"]["version"] for step in proposal.steps if step["operation"] == PROMOTE.name]
    waiting = select(Version).where(Version.id.in_(promoted), Version.status != "released")
    approvals = select(AuditEntry).filter_by(proposal_id=proposal.id, operation=APPROVE.command, outcome="ok")
    for version in db.scalars(waiting.order_by(Version.seq)).all():
        release(db, version)
        component, entry = version.component, db.scalars(approvals).one()
        db.add(
            AuditEntry(
                **{name: getattr(entry, name) for name in _WHO},
                operation=PROMOTE.command,
                target=f"{component.name} ({component.id}), v{version.number}",
                team_id=component.team_id,
                outcome="ok",
                detail=action(version),
            )
        )
