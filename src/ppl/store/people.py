"""Tables of teams, users and their credentials."""

from sqlalchemy import ForeignKey, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ppl.access.profiles import Profile
from ppl.access.roles import Role
from ppl.store.base import Json, Named, Table


class Team(Named):
    __tablename__ = "teams"
    __table_args__ = (UniqueConstraint("name"),)
    noun, prefix = "team", "tem"

    is_default: Mapped[bool] = mapped_column(default=False)


class User(Named):
    __tablename__ = "users"
    __table_args__ = (UniqueConstraint("name"),)
    noun, prefix = "user", "usr"

    # None for a service user.
    password_hash: Mapped[str | None]
    recovery_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)

    @property
    def is_service(self) -> bool:
        return self.password_hash is None


class Membership(Table):
    __tablename__ = "memberships"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), primary_key=True)
    team_id: Mapped[str] = mapped_column(ForeignKey("teams.id", ondelete="CASCADE"), primary_key=True)
    role: Mapped[Role] = mapped_column(Text)

    user: Mapped[User] = relationship()
    team: Mapped[Team] = relationship()


class Token(Named):
    __tablename__ = "tokens"
    noun, prefix = "token", "tok"

    digest: Mapped[str] = mapped_column(unique=True)
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), index=True)
    profile: Mapped[Profile] = mapped_column(Text)
    fixed_profile: Mapped[bool] = mapped_column(default=False)
    commit_until: Mapped[float] = mapped_column(default=0)
    # Narrows that time for each terminal where the password was typed, by the digest of the terminal's name.
    # None for a login that named no terminal.
    windows: Mapped[dict[str, float] | None] = mapped_column(Json(dict[str, float]))
    expires_at: Mapped[float | None]
    revoked: Mapped[bool] = mapped_column(default=False)

    user: Mapped[User] = relationship(lazy="joined", innerjoin=True)


class Owned(Named):
    """A record of one team. Secrets never go to the trash; the rest do."""

    __abstract__ = True

    team_id: Mapped[str] = mapped_column(ForeignKey("teams.id"))
    description: Mapped[str] = mapped_column(default="")
    trashed_at: Mapped[float | None]
