"""Giving records names that are usable, unique and searchable."""

import re
import shlex
import unicodedata
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl.errors import PplError
from ppl.services.records import boundary, uses
from ppl.store import search
from ppl.store.assets import File
from ppl.store.backends import Backend
from ppl.store.base import ID_PATTERN, Named
from ppl.store.leases import Leasable
from ppl.store.people import Owned
from ppl.store.volumes import Volume

N = TypeVar("N", bound=Named)

LOCAL_RUNTIME = "local"


def tidy(name: str) -> str:
    # Keyboards and file systems differ in how they compose accents.
    return unicodedata.normalize("NFC", name).strip()


def add(db: Session, record: N) -> N:
    record.name = _free(db, record, record.name)
    record.display_name = record.display_name or record.name
    db.add(record)
    index(db, record)
    return record


def update(
    db: Session,
    record: Named,
    name: str | None,
    display_name: str | None = None,
    description: str | None = None,
) -> None:
    """None leaves that part as it is. A label that only repeated the name follows it."""
    listing = record.display_name, getattr(record, "description", "")
    if name is not None:
        name = _free(db, record, name)
        if name != record.name:
            uses.moved(db, record.id, f"The {record.noun} {record.name} was renamed to {name}.")
        if record.display_name == record.name:
            record.display_name = name
        record.name = name
    if display_name is not None:
        record.display_name = display_name
    if description is not None and isinstance(record, Owned):
        record.description = description
    if isinstance(record, Backend) and listing != (record.display_name, record.description):
        uses.moved(db, record.id, f"The backend {record.name} got another label or description.")
    index(db, record)


def remove(db: Session, record: Named) -> None:
    search.forget(db, record)
    db.delete(record)


def index(db: Session, record: Named) -> None:
    if isinstance(record, File):
        search.index(db, record, [record.display_name], [record.description])
    else:
        search.index(db, record, [record.name, record.display_name])


def usable(name: str) -> str:
    name = tidy(name)
    if fault := _fault(name):
        raise PplError(
            "invalid",
            f"The name {name!r} {fault}.",
            suggestion="Choose another name.",
            fields={"name": fault},
        )
    return name


def namesake(db: Session, record: N, lease_id: str, name: str = "") -> N | None:
    """Another record that has `name` in that lease. By default the name is this record's own."""
    kind = type(record)
    others = select(kind).where(kind.name == (name or record.name), kind.id != record.id)
    if isinstance(record, Owned):
        others = others.filter_by(team_id=record.team_id, trashed_at=None)
    if isinstance(record, Leasable):
        others = others.filter_by(lease_id=lease_id)
    if isinstance(record, Volume):
        others = others.filter_by(runtime_id=record.runtime_id)
    return db.scalar(others.limit(1))


def _free(db: Session, record: Named, name: str) -> str:
    name, kind = usable(name), type(record)
    lease_id = boundary.lease_of(record) if record in db else boundary.lease_for_new_rows(db)
    if taken := namesake(db, record, lease_id, name):
        raise PplError(
            "conflict",
            f"There is already a {kind.noun} named {shlex.quote(name)}.",
            suggestion=f"ppl {kind.noun} get {taken.id}",
            fields={"name": "taken"},
        )
    return name


def _fault(name: str) -> str:
    if not name:
        return "is empty"
    if len(name) > 200:
        return "is longer than 200 characters"
    if any(unicodedata.category(character) == "Cc" for character in name):
        return "holds a control character"
    return "looks like an id" if re.fullmatch(ID_PATTERN, name) else ""
