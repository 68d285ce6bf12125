"""Takes snapshots of volumes, and puts their content back, while deployments run."""

import contextlib
import os
import time
from collections.abc import Iterator

from sqlalchemy import delete, select

from ppl import limits
from ppl.errors import PplError
from ppl.graph.volumes import MANUAL
from ppl.home import Home, locked_folder
from ppl.runtime.control import Gateway
from ppl.runtime.volumes import POLL_SECONDS, VolumeFolder
from ppl.services.records import uses
from ppl.store.blobs import Blobs
from ppl.store.database import Database
from ppl.store.snapshots import Capture, Tree
from ppl.store.volumes import Snapshot

_LEAVING_SECONDS = 15


class Snapshots:
    """One thing at a time is done to a volume: each takes the lock on its root folder."""

    def __init__(self, home: Home, database: Database, blobs: Blobs, gateway: Gateway) -> None:
        self._home, self._database, self._blobs, self._gateway = home, database, blobs, gateway

    def take(self, snapshot: Snapshot, name: str) -> None:
        """Fills in `snapshot` and stores it. `name` is the volume's, for messages."""
        with self._turn(snapshot.volume_id, f"No snapshot could be taken of the volume {name}") as folder:
            self._take(snapshot, folder)

    @contextlib.contextmanager
    def content(self, volume_id: str, name: str, digest: str = "") -> Iterator[Tree]:
        """That of the snapshot with `digest`, or else what the volume holds now."""
        with self._blobs.uncollected() as staging:
            if digest:
                with explained(f"The snapshot of the volume {name} could not be read"):
                    tree = Tree.load(digest, self._blobs.path)
            else:
                tree = self.read(Capture(self._blobs, staging), volume_id, name)
            yield tree

    def read(self, capture: Capture, volume_id: str, name: str) -> Tree:
        with self._turn(volume_id, f"The volume {name} could not be read") as folder:
            return capture.read(folder.data)

    def replace(self, volume_id: str, name: str, tree: Tree) -> Snapshot | None:
        """Gives a snapshot of what the volume held. Its deployments stop meanwhile, and their calls wait."""
        with (
            self._turn(volume_id, f"The content of the volume {name} could not be replaced") as folder,
            folder.draft("restored") as draft,
        ):
            tree.write_to(draft)
            with locked_folder(folder.holders):
                self._vacate(folder, volume_id, name)
                before = Snapshot(volume_id=volume_id, reason="replaced") if folder.data.exists() else None
                if before:
                    self._take(before, folder)
                folder.replace_with(draft)
        return before

    def _vacate(self, folder: VolumeFolder, volume_id: str, name: str) -> None:
        with self._database.reading() as db:
            running = [each.id for each in uses.deployments_using(db, volume_id) if each.is_serving]
        for deployment_id in running:
            # One whose calls go on too long keeps the volume open, which is found below.
            with contextlib.suppress(PplError):
                self._gateway.pause(deployment_id, volume_id)
        deadline = time.monotonic() + _LEAVING_SECONDS
        while folder.is_open():
            if time.monotonic() > deadline:
                message = f"Calls or a deploy still have the volume {name} open, so nothing was changed."
                raise PplError("conflict", message, suggestion=f"ppl volume get {volume_id}")
            time.sleep(POLL_SECONDS)

    def _take(self, snapshot: Snapshot, folder: VolumeFolder) -> None:
        with self._blobs.uncollected() as staging:
            capture = Capture(self._blobs, staging)
            tree = capture.read(folder.data)
            snapshot.digest, files = capture.store(tree)
            snapshot.bytes = tree.size
            with self._database.writing() as db:
                self._blobs.keep_files(files)
                db.add(snapshot)
                db.flush()
                # Each reason is counted apart, so that deploys push out no snapshot that a person took.
                alike = select(Snapshot.seq).filter_by(volume_id=snapshot.volume_id, reason=snapshot.reason)
                surplus = alike.order_by(Snapshot.seq.desc()).offset(max(limits.SNAPSHOTS.value, 1))
                db.execute(delete(Snapshot).where(Snapshot.seq.in_(db.scalars(surplus).all())))

    @contextlib.contextmanager
    def _turn(self, volume_id: str, failure: str) -> Iterator[VolumeFolder]:
        with explained(failure):
            (folder := VolumeFolder(self._home, volume_id)).create()
            with locked_folder(folder.root):
                with locked_folder(folder.holders):
                    folder.settle()
                yield folder


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = os.path.basename(os.fsencode(error.filename or "")).decode(errors="replace")
        detail = f"{name}: {error.strerror}." if name else f"{error.strerror}."
        raise PplError("unavailable", f"{failure}.", detail=detail, suggestion=MANUAL) from None
