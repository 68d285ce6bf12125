"""The table of leases, and the mark on what is made in one."""

import time
from typing import Literal

from sqlalchemy import ForeignKey, Text
from sqlalchemy.orm import Mapped, mapped_column

from ppl.store.base import Named

LeaseStatus = Literal["active", "committed", "rolled_back", "expired"]


class Lease(Named):
    __tablename__ = "leases"
    noun, prefix = "lease", "lse"

    team_id: Mapped[str] = mapped_column(ForeignKey("teams.id", ondelete="CASCADE"))
    user_id: Mapped[str]
    created_by: Mapped[str]
    status: Mapped[LeaseStatus] = mapped_column(Text, index=True)
    # Once it has ended, when that was.
    expires_at: Mapped[float]

    @property
    def state(self) -> LeaseStatus:
        """It has expired when its time is up, even before the server has rolled it back."""
        return "expired" if self.status == "active" and self.expires_at <= time.time() else self.status


class Leasable:
    """A record that belongs to the lease in which it is made."""

    # Empty outside a lease, since a unique index lets NULLs repeat. A rollback leaves it set, in the trash.
    lease_id: Mapped[str] = mapped_column(default="", server_default="")
