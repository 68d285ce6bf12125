"""What holds for the tables and transactions of both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc, func, select, text

from ppl.errors import PplError
from ppl.services import all as _every_table  # noqa: F401
from ppl.store.assets import Component
from ppl.store.base import Table
from ppl.store.deployments import Runtime
from ppl.store.migrations import REVISIONS, migrate
from ppl.store.people import Team


@pytest.fixture
def team(db):
    db.add(team := Team(name="own", display_name="own"))
    db.flush()
    return team


def test_the_migrations_give_the_models(db):
    context = MigrationContext.configure(db.connection())
    assert compare_metadata(context, Table.metadata) == []


def test_a_newer_schema_is_refused(database):
    def stamp(revision):
        with database.writing() as db:
            db.execute(text("UPDATE alembic_version SET version_num = :revision"), {"revision": revision})

    stamp("9999")
    with pytest.raises(PplError, match="newer release"):
        migrate(database)
    stamp(REVISIONS[-1])


def test_a_name_is_unique_outside_the_trash(db, team):
    for trashed_at in (1.0, 2.0, None):
        db.add(Component(name="a", display_name="a", team_id=team.id, trashed_at=trashed_at))
    db.flush()
    db.add(Component(name="a", display_name="a", team_id=team.id))
    with pytest.raises(exc.IntegrityError):
        db.flush()


def test_any_text_can_be_stored_and_asked_for(db, team):
    long = "".join(chr(0x4E00 + number * 7919 % 20_000) for number in range(10_000))
    db.add(Component(name="a", display_name=long, description="a\0b 🙂", team_id=team.id))
    assert db.scalar(select(Component.description).filter_by(display_name=long)) == "a\ufffdb 🙂"
    assert db.scalar(select(Component.id).filter_by(name="\0")) is None


def test_a_reader_keeps_its_view_and_writers_lose_nothing(database):
    def add_worker(_):
        with database.writing() as db:
            db.scalars(select(Runtime)).one().max_workers += 1

    with database.writing() as db:
        db.add(Runtime(name="counted", display_name="counted", max_workers=0))
    total = select(func.max(Runtime.max_workers))
    with database.reading() as before, ThreadPoolExecutor(8) as threads:
        assert before.scalar(total) == 0
        list(threads.map(add_worker, range(40)))
        assert before.scalar(total) == 0
    with database.reading() as after:
        assert after.scalar(total) == 40
