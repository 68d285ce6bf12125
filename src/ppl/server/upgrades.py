"""Keeps whoever happens to have a newer ppl from upgrading a workspace that guards something."""

import secrets

from sqlalchemy import select

from ppl import __version__
from ppl.access.caller import Caller
from ppl.errors import PplError
from ppl.home import Home, write_private
from ppl.server_record import NEEDS_UPGRADE, Asker
from ppl.services.people import credentials
from ppl.store.database import Database
from ppl.store.deployments import has_protected_runtime
from ppl.store.oversight import AuditEntry
from ppl.store.people import Membership, Team, User


class Upgrade:
    """A start is an upgrade if it migrates the database, or if another release ran last."""

    def __init__(self, home: Home, asker: Asker | None, password: str) -> None:
        """An `asker` was authorized by the server that ran before."""
        self._home, self._asker, self._password = home, asker, password
        self._is_authorized = False

    def authorize(self, database: Database) -> None:
        """The database may not be migrated yet, so this reads only columns that every release has."""
        with database.reading() as db:
            is_protected = has_protected_runtime(db)
        if not self._asker and (is_protected or self._home.server_variables.exists()):
            self._asker = self._admin(database)
        self._is_authorized = True

    def finish(self, database: Database) -> None:
        release = self._home.release
        is_noted = release.exists() and release.read_text().strip() == __version__
        if release.exists() and not is_noted:
            self.authorize(database)
        if self._is_authorized and self._asker:
            with database.writing() as db:
                db.add(audit_entry(self._asker, "server restart", "release", f"now runs {__version__}"))
        if not is_noted:
            note_release(self._home)

    def _admin(self, database: Database) -> Asker:
        """It takes the password, since a login needs a server."""
        if not self._password:
            raise PplError(
                "sealed",
                NEEDS_UPGRADE,
                detail=f"This is ppl {__version__}, and another release ran it last. Nothing was changed.",
                suggestion="An admin runs: ppl server restart",
            )
        admins = (
            select(User.id, User.name, User.password_hash)
            .join(Membership, Membership.user_id == User.id)
            .join(Team, Team.id == Membership.team_id)
            .where(Team.is_default, Membership.role == "admin", ~User.disabled)
        )
        with database.reading() as db:
            for user_id, name, password_hash in db.execute(admins):
                if credentials.password_fits(User(password_hash=password_hash), self._password):
                    return Asker(user_id=user_id, user=name, profile="human")
        raise PplError("not_logged_in", "That is no admin's password, so nothing was upgraded.")


def note_release(home: Home) -> None:
    write_private(home.release, f"{__version__}\n".encode())


def audit_entry(
    asker: Asker | Caller, operation: str, target: str, detail: str, refusal: PplError | None = None
) -> AuditEntry:
    """For what happens as the server starts, outside any request."""
    return AuditEntry(
        user_id=asker.user_id,
        user_name=asker.user,
        token_id=asker.token_id,
        profile=asker.profile,
        operation=operation,
        target=target,
        outcome=refusal.code if refusal else "ok",
        detail=detail,
        trace_id=secrets.token_hex(8),
    )
