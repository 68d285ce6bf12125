"""Brings a database of any earlier release up to this one's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from ppl.errors import PplError
from ppl.store.database import Database

_FOLDER = Path(__file__).parent
# Each file in versions/ starts with its revision.
REVISIONS = sorted(path.name.partition("_")[0] for path in (_FOLDER / "versions").glob("[0-9]*.py"))


class NewerSchema(PplError):
    pass


def revision_of(connection: Connection) -> str | None:
    """None for an empty database."""
    is_new = not inspect(connection).has_table("alembic_version")
    return None if is_new else connection.scalar(text("SELECT version_num FROM alembic_version"))


def migrate(database: Database) -> None:
    with database.writing() as db:
        connection = db.connection()
        current = revision_of(connection)
        if current == REVISIONS[-1]:
            return
        if current is not None and current not in REVISIONS:
            raise NewerSchema(
                "conflict",
                "This workspace was last opened by a newer release of ppl.",
                detail=f"Its storage format is {current}; this release reads up to {REVISIONS[-1]}.",
                suggestion="Install the newer release.",
            )
        # Alembic is slow to import, and most starts have nothing to migrate.
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection, "folder": database.folder})
        settings.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
        command.upgrade(settings, "head")
