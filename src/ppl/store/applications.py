"""Tables of applications and their releases."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from ppl.store.base import Json, Table, owned_indexes
from ppl.store.leases import Leasable
from ppl.store.people import Owned


class Application(Owned, Leasable):
    __tablename__ = "applications"
    __table_args__ = owned_indexes("applications", leasable=True)
    noun, prefix = "application", "app"

    key: Mapped[str]
    # The number of the release being served.
    release: Mapped[int | None]


class Release(Table):
    __tablename__ = "application_releases"

    application_id: Mapped[str] = mapped_column(
        ForeignKey("applications.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str]
    # Endpoint ids by role.
    roles: Mapped[dict[str, str]] = mapped_column(Json(dict[str, str]))
    # A rollback had left it behind when a later one was deployed, so no plain rollback returns to it.
    rolled_back_from: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[float]
