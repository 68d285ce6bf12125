"""The table of domains."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ppl.store.applications import Application
from ppl.store.base import owned_indexes
from ppl.store.deployments import Endpoint
from ppl.store.people import Owned


class Domain(Owned):
    """Its name is the host. It belongs to the team of what it serves."""

    __tablename__ = "domains"
    __table_args__ = owned_indexes("domains")
    noun, prefix = "domain", "dom"

    # One of the two is set. In the trash, a domain can outlast what it served, and then has neither.
    endpoint_id: Mapped[str | None] = mapped_column(ForeignKey("endpoints.id", ondelete="SET NULL"))
    application_id: Mapped[str | None] = mapped_column(ForeignKey("applications.id", ondelete="SET NULL"))
    require_key: Mapped[bool]

    endpoint: Mapped[Endpoint | None] = relationship()
    application: Mapped[Application | None] = relationship()
