"""Tables of what graphs are made from: components, files and secrets."""

from typing import Literal

from sqlalchemy import ForeignKey, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ppl.formats.model import Manifest
from ppl.store.base import Json, Record, Table, owned_indexes
from ppl.store.leases import Leasable
from ppl.store.people import Owned


class Component(Owned, Leasable):
    __tablename__ = "components"
    __table_args__ = owned_indexes("components", "release_count", leasable=True)
    noun, prefix = "component", "cmp"

    version_count: Mapped[int] = mapped_column(default=0)
    release_count: Mapped[int] = mapped_column(default=0)
    # The version that the bare name pins, and its types.
    version_id: Mapped[str] = mapped_column(default="")
    signature: Mapped[str] = mapped_column(default="")
    # For a function: what tells its project from others (`services/components/origins.py`).
    marks: Mapped[list[str] | None] = mapped_column(Json(list[str]), deferred=True)


class Port(Table):
    """The types of the version that a component's name pins, for searching by type."""

    __tablename__ = "ports"

    is_input: Mapped[bool] = mapped_column(primary_key=True)
    # A long type is too long for an index, so its hash is the key.
    type_hash: Mapped[str] = mapped_column(primary_key=True)
    component_id: Mapped[str] = mapped_column(
        ForeignKey("components.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    type: Mapped[str]


class Content(Record):
    """One build of a version. It never changes: an overwrite adds another."""

    __tablename__ = "contents"
    noun, prefix = "content", "cnt"

    component_id: Mapped[str] = mapped_column(ForeignKey("components.id", ondelete="CASCADE"), index=True)
    version_id: Mapped[str] = mapped_column(index=True)
    digest: Mapped[str]
    manifest: Mapped[Manifest] = mapped_column(Json(Manifest))
    # Nothing reads this. It stays because SQLite 3.34 cannot drop a column.
    stateful: Mapped[bool] = mapped_column(default=False)
    lock: Mapped[str] = mapped_column(deferred=True)
    read_me: Mapped[str] = mapped_column(Json(str), deferred=True)
    # The names of the cases that passed.
    tests: Mapped[list[str]] = mapped_column(Json(list[str]))
    created_by: Mapped[str]
    # As the publisher's client reported them. Clean means that the folder held just what the commit does.
    git_commit: Mapped[str | None]
    git_clean: Mapped[bool | None]
    # For a function: its project's folder on the publisher's machine, as PARENT/NAME or NAME.
    project: Mapped[str | None]


class Version(Record):
    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("component_id", "number"),)
    noun, prefix = "version", "ver"

    component_id: Mapped[str] = mapped_column(ForeignKey("components.id", ondelete="CASCADE"))
    number: Mapped[int]
    status: Mapped[Literal["prerelease", "released"]] = mapped_column(Text)
    tags: Mapped[list[str]] = mapped_column(Json(list[str]), default=list)
    content_id: Mapped[str] = mapped_column(ForeignKey("contents.id"), index=True)
    created_by: Mapped[str]

    component: Mapped[Component] = relationship(lazy="joined", innerjoin=True)
    content: Mapped[Content] = relationship(lazy="joined", innerjoin=True)

    @property
    def label(self) -> str:
        return f"{self.component.name} v{self.number}"


class File(Owned, Leasable):
    __tablename__ = "files"
    __table_args__ = owned_indexes("files", leasable=True)
    noun, prefix = "file", "fil"

    # The file's name in a worker. It is kept because loaders go by the extension.
    filename: Mapped[str]
    type: Mapped[str]
    digest: Mapped[str]
    bytes: Mapped[int]
    is_folder: Mapped[bool]


class Secret(Owned):
    __tablename__ = "secrets"
    __table_args__ = owned_indexes("secrets")
    noun, prefix = "secret", "sec"

    encrypted: Mapped[str]
    agents: Mapped[bool]
    rotated_at: Mapped[float]
    # With any hosts, code gets a stand-in, and the proxy puts the value into this header.
    hosts: Mapped[list[str]] = mapped_column(Json(list[str]), default=list, server_default="[]")
    header: Mapped[str] = mapped_column(default="", server_default="")
    # The requests that an isolated replay may make with it.
    replay: Mapped[list[str]] = mapped_column(Json(list[str]), default=list, server_default="[]")
