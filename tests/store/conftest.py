import contextlib

import pytest

from databases import BOTH, new_database
from ppl.home import Home
from ppl.store.identity import open_database


@pytest.fixture(scope="module", params=BOTH)
def database(request, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("store"))
    with new_database(request.param) as url, contextlib.closing(open_database(home, url)) as database:
        yield database


@pytest.fixture
def db(database):
    """A transaction that is rolled back."""
    with database.writing() as db:
        yield db
        db.rollback()
