"""Removes what nothing needs any more."""

import contextlib
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from ppl.build import disk
from ppl.home import Home
from ppl.runtime.history import History
from ppl.runtime.job_store import JobStore
from ppl.runtime.logs import delete_log, logged_before
from ppl.runtime.volumes import VolumeFolder
from ppl.services.common.deletion import KEPT_SECONDS, record_of
from ppl.services.components.worker_plans import caches_of
from ppl.services.records import names, uses
from ppl.services.records.views import DAY
from ppl.services.replays import retention
from ppl.services.workspace import Workspace
from ppl.store.applications import Release
from ppl.store.assets import Component, Content, File
from ppl.store.backends import Backend
from ppl.store.blobs import Blobs
from ppl.store.deployments import LIVE, Deployment, Endpoint
from ppl.store.evals import Eval, EvalRun
from ppl.store.leases import Lease
from ppl.store.oversight import KeptAnswer, Proposal, TrashEntry, Use
from ppl.store.people import Owned
from ppl.store.snapshots import Tree
from ppl.store.volumes import Snapshot, Volume

# How many deployments of one backend on one runtime stay built, with their logs, for a rollback.
KEPT_DEPLOYMENTS = 5
_UNUSED_BUILD_SECONDS = 7 * DAY
# Used instead when disk space is low. It must outlast a replay, since no row refers to a replay's builds.
_UNUSED_BUILD_SECONDS_WHEN_SHORT = 1800
_UNCLAIMED_UPLOAD_SECONDS = 3600


def collect(workspace: Workspace, purged: Iterable[Owned] = ()) -> None:
    """`purged` are records whose deletion for good has been committed."""
    now = time.time()
    with workspace.database.writing() as db:
        expired = db.scalars(select(TrashEntry).where(TrashEntry.created_at < now - KEPT_SECONDS)).all()
        purged = [*purged, *purge_all(db, expired)]
        db.execute(delete(KeptAnswer).where(KeptAnswer.created_at < now - DAY))
        db.execute(delete(Lease).where(Lease.status != "active", Lease.expires_at < now - KEPT_SECONDS))
        is_spent = EvalRun.proposal_id.is_(None) & (EvalRun.created_at < now - 2 * DAY)
        is_orphan = EvalRun.eval_id.not_in(select(Eval.id)) & (EvalRun.created_at < now - KEPT_SECONDS)
        db.execute(delete(EvalRun).where(is_spent | is_orphan))
        db.execute(
            delete(Use).where(Use.owner_id.startswith(Eval.prefix), Use.owner_id.not_in(select(Eval.id)))
        )
        decided = select(Proposal.id).where(Proposal.status != "pending")
        db.execute(delete(Use).where(Use.owner_id.in_(decided)))
    # Other folders that have no row stay: after an older database is put back, they hold the newer volumes.
    for volume in (record for record in purged if isinstance(record, Volume)):
        disk.remove(VolumeFolder(workspace.home, volume.id).root)
    retention.enforce(workspace.home, workspace.database)
    # Only once the rows are gone for certain may their blobs go.
    with workspace.database.writing() as db:
        workspace.blobs.collect(wanted_blobs(db, workspace.blobs))
        _collect_endpoint_folders(workspace.home, set(db.scalars(select(Endpoint.id))))
    _expire_jobs_and_history(workspace.home)
    workspace.blobs.expire_uploads(_UNCLAIMED_UPLOAD_SECONDS)
    with workspace.database.reading() as db:
        _collect_builds(workspace, db)
        # A new component may have taken the name of a deleted one, and its cache with it.
        live = db.scalars(select(Deployment.caches).where(Deployment.status.in_(LIVE)))
        in_use = {name for caches in live for name in caches}
        for component in (record for record in purged if isinstance(record, Component)):
            for pattern in caches_of(component):
                workspace.node.remove_caches(pattern, kept=in_use)
        _collect_ownerless_logs(workspace.home, set(db.scalars(select(Deployment.id))), now - DAY)


def purge_all(db: Session, entries: Iterable[TrashEntry]) -> list[Owned]:
    """Deletes them for good. Gives their records, for `collect` to remove what they leave on disk."""
    records = []
    for entry in entries:
        records.append(record := record_of(db, entry))
        names.remove(db, record)
        uses.record(db, record.id + uses.TESTS)
        db.delete(entry)
    return records


def wanted_blobs(db: Session, blobs: Blobs) -> set[str]:
    # A pending proposal lists the digests of its packages among what it uses.
    proposed = select(Use.used_id).join(Proposal, Proposal.id == Use.owner_id)
    queries = (
        select(Content.digest),
        select(File.digest),
        select(Release.digest),
        select(Eval.digest),
        select(Use.used_id).join(Backend, Backend.id + uses.TESTS == Use.owner_id),
        proposed,
    )
    scorers = {scorer.digest for scorer in db.scalars(select(Eval.scorer)) if scorer}
    wanted = {digest for query in queries for digest in db.scalars(query)} | scorers
    for digest in set(db.scalars(select(Snapshot.digest))):
        wanted.add(digest)
        with contextlib.suppress(FileNotFoundError):
            wanted |= Tree.load(digest, blobs.path).digests
    return wanted


def _collect_builds(workspace: Workspace, db: Session) -> None:
    content_ids: set[str] = set()
    file_ids: set[str] = set()
    caches: set[str] = set()
    seen: Counter[tuple[str, bool]] = Counter()
    for deployment in db.scalars(select(Deployment).order_by(Deployment.seq.desc())):
        # Failures are counted apart, so that a run of them pushes out nothing to roll back to.
        seen[deployment.endpoint_id, deployment.has_run] += 1
        if seen[deployment.endpoint_id, deployment.has_run] > KEPT_DEPLOYMENTS + 1:
            delete_log(workspace.home, deployment.id)
        elif deployment.status != "failed":
            content_ids.update(deployment.content_ids.values())
            file_ids.update(
                key for vertex in deployment.graph.vertices.values() for key in vertex.files.values()
            )
            caches.update(deployment.caches)
    builds = db.execute(select(Content.digest, Content.lock).where(Content.id.in_(content_ids))).all()
    digests = {
        *(digest for digest, _ in builds),
        *db.scalars(select(File.digest).where(File.id.in_(file_ids))),
        *db.scalars(select(Release.digest)),
    }
    is_urgent = disk.is_short(workspace.home.root) and not workspace.trials
    unused_for = _UNUSED_BUILD_SECONDS_WHEN_SHORT if is_urgent else _UNUSED_BUILD_SECONDS
    workspace.node.collect(digests, {lock for _, lock in builds}, caches, unused_for)


def _collect_endpoint_folders(home: Home, endpoint_ids: set[str]) -> None:
    for folder in home.endpoints.glob("*"):
        if folder.name not in endpoint_ids:
            shutil.rmtree(folder, ignore_errors=True)


def _expire_jobs_and_history(home: Home) -> None:
    """The gateway does this only for endpoints that are deployed."""
    for folder in home.endpoints.glob("*"):
        if (path := home.jobs_of(folder.name)).exists():
            # One damaged file must not stop the collection.
            with contextlib.suppress(sqlite3.Error), contextlib.closing(JobStore(path)) as store:
                store.expire()
        with contextlib.suppress(sqlite3.Error, OSError):
            History(home, folder.name).expire()


def _collect_ownerless_logs(home: Home, deployment_ids: set[str], cutoff: float) -> None:
    """Those of purged backends and of trials that a crash cut short. A recent one may be a live trial's."""
    for deployment_id in logged_before(home, cutoff) - deployment_ids:
        delete_log(home, deployment_id)
