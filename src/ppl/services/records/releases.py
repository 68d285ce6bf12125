"""Making a version a release, and keeping a component's bare name on the right version."""

import hashlib

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from ppl.api.component import PROMOTE
from ppl.api.proposal import APPROVE
from ppl.formats.model import Manifest
from ppl.services.records import names, uses
from ppl.store.assets import Component, Port, Version
from ppl.store.oversight import AuditEntry, Proposal

_WHO = ("user_id", "user_name", "token_id", "profile", "trace_id", "proposal_id")


def action(version: Version) -> str:
    return f"release {version.label} to every team"


def release(db: Session, version: Version) -> None:
    component, tags = version.component, version.content.manifest.tags
    before = default_manifest(db, component)
    for other in db.scalars(select(Version).filter_by(component_id=component.id, status="released")):
        other.tags = [tag for tag in other.tags if tag not in tags]
    version.status, version.tags = "released", tags
    component.release_count += 1
    update_default(db, component, before)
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


def update_default(db: Session, component: Component, before: Manifest | None) -> None:
    """Point the bare name at the newest release, or with none at the newest prerelease.

    The label and description follow that version's manifest only where it changed them, so that what
    `component update` set is not undone by the next publish.
    """
    newest = select(Version).filter_by(component_id=component.id).order_by(Version.number.desc()).limit(1)
    version = db.scalars(newest.filter_by(status="released") if component.release_count else newest).one()
    manifest = version.content.manifest
    component.version_id, component.signature = version.id, signature_text(manifest)
    label = None if before and before.display_name == manifest.display_name else manifest.display_name
    description = None if before and before.description == manifest.description else manifest.description
    if (label, description) != (None, None):
        names.update(db, component, None, label, description)
    db.execute(delete(Port).filter_by(component_id=component.id))
    for is_input, types in ((True, manifest.input_types), (False, manifest.output_types)):
        for type_ in set(types):
            type_hash = hashlib.sha256(type_.encode()).hexdigest()[:32]
            db.add(Port(component_id=component.id, is_input=is_input, type=type_, type_hash=type_hash))


def default_manifest(db: Session, component: Component) -> Manifest | None:
    version = db.scalar(select(Version).filter_by(id=component.version_id))
    return version.content.manifest if version else None


def signature_text(manifest: Manifest) -> str:
    outputs = ", ".join(manifest.output_types)
    return f"{', '.join(manifest.input_types)} -> {'stream of ' * manifest.streaming}{outputs}"
