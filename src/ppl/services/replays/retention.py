"""Deletes recorded data as soon as nothing asks for it."""

import contextlib

from sqlalchemy import select, update

from ppl.home import Home
from ppl.runtime import recordings
from ppl.store.database import Database
from ppl.store.deployments import Endpoint, Runtime
from ppl.store.oversight import Proposal
from ppl.store.replays import Replay


def enforce(home: Home, database: Database) -> None:
    """Brings the recordings on disk to what the rows say."""
    # Under the write lock, so that no change to a runtime comes between the reading and the deleting.
    with database.writing() as db:
        decided = Replay.proposal_id.in_(select(Proposal.id).where(Proposal.status != "pending"))
        holds_secrets = Replay.encrypted_candidate.is_not(None)
        db.execute(update(Replay).where(holds_secrets, decided).values(encrypted_candidate=None))
        kept = {
            runtime.id: set(db.scalars(select(Endpoint.id).filter_by(runtime_id=runtime.id)))
            for runtime in db.scalars(select(Runtime).where(Runtime.record > 0)).all()
        }
        recordings.keep_only(home, kept)


def resize(home: Home, database: Database, runtime_id: str, count: int) -> None:
    """A runtime's `record` has changed, and the gateway has been told."""
    with database.reading() as db:
        endpoint_ids = db.scalars(select(Endpoint.id).filter_by(runtime_id=runtime_id)).all()
    for endpoint_id in endpoint_ids:
        with contextlib.suppress(FileNotFoundError):
            recordings.Recording(home, runtime_id, endpoint_id).extend(recordings.Sample(count))
