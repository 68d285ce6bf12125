"""Ties a home to its database. With another database, the collector would take every blob for garbage."""

import contextlib
from collections.abc import Callable

from sqlalchemy import inspect, select
from sqlalchemy.orm import Mapped, mapped_column

from ppl.errors import PplError
from ppl.home import Home, write_private
from ppl.store import copies
from ppl.store.applications import Release
from ppl.store.assets import Content, File, Secret
from ppl.store.base import Table, new_id
from ppl.store.database import Database
from ppl.store.deployments import Deployment
from ppl.store.migrations import REVISIONS, migrate, revision_of
from ppl.store.people import User

_MANUAL = "ppl docs get concepts/shared-server"


class Identity(Table):
    """One row, whose id the home has too."""

    __tablename__ = "workspace"

    id: Mapped[str] = mapped_column(primary_key=True)


def open_database(
    home: Home, url: str, before_migration: Callable[[Database], None] | None = None
) -> Database:
    """The home's own database, with this release's schema. Any other is refused and left as it is."""
    ours = home.workspace_id.read_text().strip() if home.workspace_id.exists() else None
    if ours and not url and not home.database.exists():
        raise _mismatch(home, url, ours, None)
    database = Database(home.database, url)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(database.close)
        theirs, is_claimed = _identity_of(database)
        # Both also count as new if a first start died after it wrote the id to the database alone.
        are_new = not (ours or is_claimed or any(home.blobs.glob("*")))
        if not (are_new or (ours and ours == theirs)):
            raise _mismatch(home, url, ours, theirs)
        if ours:
            _require_whole(home, database)
        with database.reading() as db:
            revision = revision_of(db.connection())
        if revision and revision in REVISIONS[:-1]:
            if before_migration:
                before_migration(database)
            copies.keep(home, url, revision)
        migrate(database)
        if not ours:
            _pair(home, database)
        on_failure.pop_all()
    return database


def _identity_of(database: Database) -> tuple[str | None, bool]:
    with database.reading() as db:
        if not inspect(db.connection()).has_table(Identity.__tablename__):
            return None, False
        return db.scalar(select(Identity.id)), db.scalar(select(User.id).limit(1)) is not None


def _pair(home: Home, database: Database) -> None:
    identity = new_id("wks")
    with database.writing() as db:
        db.query(Identity).delete()
        db.add(Identity(id=identity))
    write_private(home.workspace_id, f"{identity}\n".encode())


def _require_whole(home: Home, database: Database) -> None:
    """The server would otherwise make a new key or an empty folder, and hide the loss."""
    needs = {
        home.secret_key: (Secret.encrypted, Deployment.encrypted_plan),
        home.blobs: (Content.digest, File.digest, Release.digest),
    }
    with database.reading() as db:
        lost = [
            str(path)
            for path, columns in needs.items()
            if not path.exists()
            and any(db.scalar(select(each).where(each.is_not(None)).limit(1)) for each in columns)
        ]
    if lost:
        raise PplError(
            "conflict",
            f"The workspace's records need {' and '.join(lost)}, which the home has lost.",
            detail="Nothing was changed. Put it back, or restore a backup into a new home.",
            suggestion=_MANUAL,
        )


def _mismatch(home: Home, url: str, ours: str | None, theirs: str | None) -> PplError:
    place = (
        "the database that PPL_DATABASE_URL names" if url else "its SQLite file (PPL_DATABASE_URL is unset)"
    )
    return PplError(
        "conflict",
        f"The home {home.root} does not belong with {place}.",
        detail=(
            f"The home's {home.workspace_id.name} names {ours or 'no workspace'}, and the database holds"
            f" {theirs or 'none'}. Nothing was changed. Start the server with the PPL_HOME and"
            " PPL_DATABASE_URL that it had before. To change databases, restore a backup into a new home."
        ),
        suggestion=_MANUAL,
    )
