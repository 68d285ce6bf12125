"""Tables of backends and their logs of edits."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from ppl.graph.edits import Edit
from ppl.graph.model import Graph
from ppl.store.base import Json, Table, owned_indexes
from ppl.store.leases import Leasable
from ppl.store.people import Owned


class Backend(Owned, Leasable):
    __tablename__ = "backends"
    __table_args__ = owned_indexes("backends", leasable=True)
    noun, prefix = "backend", "bkd"

    revision: Mapped[int] = mapped_column(default=0)
    # The replay of the log, kept so that an edit need not read the log.
    graph: Mapped[Graph] = mapped_column(Json(Graph), deferred=True)
    vertex_count: Mapped[int] = mapped_column(default=0)


class LogEntry(Table):
    __tablename__ = "log_entries"

    backend_id: Mapped[str] = mapped_column(ForeignKey("backends.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    edit: Mapped[Edit] = mapped_column(Json(Edit), deferred=True)
    operation: Mapped[str]
    summary: Mapped[str]
    user_name: Mapped[str]
    profile: Mapped[str]
    created_at: Mapped[float]
