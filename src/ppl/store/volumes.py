"""Tables of volumes and their snapshots. `snapshots.py` has the content of a snapshot."""

from typing import Literal

from sqlalchemy import ForeignKey, Index, Text, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ppl.store.base import Record
from ppl.store.deployments import Runtime
from ppl.store.leases import Leasable
from ppl.store.people import Owned

# A `backup` snapshot exists only inside a backup's file.
Reason = Literal["manual", "deploy", "replaced", "backup"]
_KEPT = text("trashed_at IS NULL")


class Volume(Owned, Leasable):
    __tablename__ = "volumes"
    __table_args__ = (
        Index(
            "volumes_unique_name",
            *("name", "team_id", "runtime_id", "lease_id"),
            unique=True,
            sqlite_where=_KEPT,
            postgresql_where=_KEPT,
        ),
    )
    noun, prefix = "volume", "vol"

    runtime_id: Mapped[str] = mapped_column(ForeignKey("runtimes.id"))
    # Code with a secret that is closed to agents has had it, and may have saved the secret there.
    had_secret: Mapped[bool] = mapped_column(default=False)

    runtime: Mapped[Runtime] = relationship(lazy="joined", innerjoin=True)

    @property
    def label(self) -> str:
        return f"{self.name}@{self.runtime.name}"

    @property
    def is_sealed(self) -> bool:
        return self.runtime.protected or self.had_secret


class Snapshot(Record):
    __tablename__ = "snapshots"
    noun, prefix = "snapshot", "snp"

    volume_id: Mapped[str] = mapped_column(ForeignKey("volumes.id", ondelete="CASCADE"), index=True)
    reason: Mapped[Reason] = mapped_column(Text)
    # Of the blob that lists its entries.
    digest: Mapped[str]
    bytes: Mapped[int]
    # The deployment that it was taken before.
    deployment_id: Mapped[str | None]
