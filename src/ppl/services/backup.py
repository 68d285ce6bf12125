"""The whole workspace as one file, and back."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from ppl.access.seals import Effect
from ppl.api import server as api
from ppl.api.requests import Change
from ppl.build import disk
from ppl.errors import PplError
from ppl.runtime.volumes import VolumeFolder
from ppl.services import domain
from ppl.services.collection import wanted_blobs
from ppl.services.common import confinement
from ppl.services.context import Context, serves
from ppl.services.deployments.health import resume_command
from ppl.services.records.views import moment
from ppl.services.replays import retention
from ppl.services.workspace import Workspace
from ppl.store import backups
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Secret
from ppl.store.backends import Backend
from ppl.store.backups import count_records, replace_rows
from ppl.store.base import Record
from ppl.store.blobs import Blobs
from ppl.store.database import Database
from ppl.store.deployments import LIVE, Deployment, Runtime
from ppl.store.migrations import NewerSchema, migrate
from ppl.store.oversight import Proposal
from ppl.store.people import Team, User
from ppl.store.snapshots import PATIENCE_SECONDS, Capture, Tree
from ppl.store.volumes import Snapshot, Volume

# How many of each a workspace has when nobody has used it yet.
_WHEN_NEW: dict[type[Record], int] = {Team: 1, Runtime: 1, User: 1} | dict.fromkeys(
    (Application, Backend, Component, File, Proposal, Secret, Volume), 0
)


@serves(api.BACKUP)
def backup(ctx: Context, request: Change) -> api.Backup:
    """Decides and audits. The content's route runs this too, and then sends `snapshot`."""
    detail = "Whoever can read the file can read every secret, and every team's code."
    ctx.authorize(Effect("copy the whole workspace, secrets included", None, "admin", detail))
    present, lost = _blobs_of(ctx.db, ctx.workspace.blobs)
    if lost:
        ctx.warn(
            f"The server's home has lost {len(lost)} blob(s), such as {lost[0]}, so the backup lacks them."
        )
    return api.Backup(records=count_records(ctx.db), blobs=len(present))


@contextlib.contextmanager
def snapshot(workspace: Workspace) -> Iterator[backups.Writer]:
    """The workspace as it is now, however it changes while the backup is read."""
    with workspace.blobs.uncollected() as staging:
        with _staged(staging) as copy, copy.writing() as target, workspace.database.reading() as source:
            replace_rows(source, target)
            present, _ = _blobs_of(source, workspace.blobs)
            chunks, left_out = _add_volumes(workspace, target, staging)
        yield backups.Writer(staging, workspace.home.secret_key, present | chunks, left_out)


@serves(api.RESTORE)
def restore(ctx: Context, request: api.Restore) -> api.Backup:
    """One transaction, slow as it is: an empty workspace has no other work for it to hold up."""
    action = "replace this workspace, with its users and logins, by a backup"
    ctx.check(Effect(action, None, "admin"))
    _require_empty(ctx.db)
    file = ctx.upload(request.upload).path
    header = backups.read_header(file)
    detail = f"It was made at {moment(header.created_at)}. What was deployed then starts here."
    ctx.authorize(Effect(action, None, "admin", detail))
    if not request.dry_run:
        ctx.work.require_confirmation()

    workspace = ctx.workspace
    with workspace.blobs.uncollected() as staging:
        digests = backups.unpack(file, staging)
        # The home keeps its own key, so that the commit is the only step that can be seen.
        reencrypt = workspace.vault.taking_over(staging / backups.KEY)
        try:
            with _staged(staging) as copy, copy.reading() as source:
                replace_rows(source, ctx.db, reencrypt)
        except NewerSchema:
            raise backups.too_new(header.release) from None
        domain.require_apart(workspace, ctx.db)
        if not request.dry_run:
            workspace.blobs.keep_files({digest: staging / digest for digest in digests})
        _restore_volumes(ctx, staging)
    if live := ctx.db.scalars(select(Deployment).where(Deployment.status.in_(LIVE))).all():
        ctx.warn(f"{len(live)} deployment(s) start again here, with the same keys: ppl deployment list")
    # The workspace that was backed up may still be running them.
    for deployment in live:
        if deployment.has_trigger:
            deployment.is_paused = True
            ctx.warn(f"{deployment.endpoint.name} starts paused, until: {resume_command(deployment)}")
    ctx.warn(*header.left_out, *confinement.warnings())
    ctx.then(lambda: retention.enforce(workspace.home, workspace.database))
    return api.Backup(records=count_records(ctx.db), blobs=len(digests))


def _add_volumes(workspace: Workspace, copy: Session, staging: Path) -> tuple[dict[str, Path], list[str]]:
    """Adds a snapshot of each volume to the backup's rows alone. Gives their blobs, and what was left out.

    No agent may block production's backup. So drafts' volumes come last, share one wait for locks, and are
    left out if they cannot be read.
    """
    blobs, left_out, patience = dict[str, Path](), [], float(PATIENCE_SECONDS)
    for volume in sorted(copy.scalars(select(Volume)), key=lambda each: not each.runtime.protected):
        is_draft = not volume.runtime.protected
        (folder := staging / volume.id).mkdir()
        capture = Capture(workspace.blobs, folder, patience if is_draft else PATIENCE_SECONDS)
        try:
            tree = workspace.snapshots.read(capture, volume.id, volume.label)
            digest, files = capture.store(tree)
            copy.add(Snapshot(volume_id=volume.id, reason="backup", digest=digest, bytes=tree.size))
            blobs |= files
        except PplError as error:
            if not is_draft:
                raise
            cause = error.detail or error.message
            left_out.append(f"The backup lacks the content of the volume {volume.label}. {cause}")
            disk.remove(folder)
        patience = capture.patience if is_draft else patience
    return blobs, left_out


def _restore_volumes(ctx: Context, staging: Path) -> None:
    """Before the commit, which starts the deployments."""
    for snapshot in ctx.db.scalars(select(Snapshot).filter_by(reason="backup")).all():
        ctx.db.delete(snapshot)
        if not ctx.work.dry_run:
            (folder := VolumeFolder(ctx.workspace.home, snapshot.volume_id)).create()
            with folder.draft("restored") as draft:
                Tree.load(snapshot.digest, staging.joinpath).write_to(draft)
                if folder.data.exists():
                    # The home has outlived its database, and this may be newer than the backup.
                    kept = folder.data.rename(folder.root / f"before-restore-{time.time():.0f}")
                    ctx.warn(f"The home already held a volume's folder, which is kept as {kept}.")
                folder.replace_with(draft)


@contextlib.contextmanager
def _staged(staging: Path) -> Iterator[Database]:
    with contextlib.closing(Database(staging / backups.DATABASE)) as database:
        migrate(database)
        yield database


def _blobs_of(db: Session, blobs: Blobs) -> tuple[dict[str, Path], list[str]]:
    """The paths of those that the rows need, and the digests of any that are lost."""
    wanted = {digest: blobs.path(digest) for digest in wanted_blobs(db, blobs) if Blobs.is_digest(digest)}
    present = {digest: path for digest, path in wanted.items() if path.exists()}
    return present, sorted(wanted.keys() - present.keys())


def _require_empty(db: Session) -> None:
    counts = {kind: db.scalar(select(func.count(kind.seq))) or 0 for kind in _WHEN_NEW}
    if held := [f"{count} {kind.noun}(s)" for kind, count in counts.items() if count > _WHEN_NEW[kind]]:
        raise PplError(
            "conflict",
            "A backup is restored only into a new workspace, and this one is in use.",
            detail=f"It holds {', '.join(held)}, counting the trash.",
            suggestion="Set PPL_HOME to a new folder, and run the same command.",
        )
