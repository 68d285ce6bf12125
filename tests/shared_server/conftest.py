import contextlib

import pytest

from databases import new_database


@pytest.fixture
def home_on(new_workspace):
    """Makes empty homes, each with a database of the given kind."""
    with contextlib.ExitStack() as cleanup:

        def make(kind="sqlite", **variables):
            url = cleanup.enter_context(new_database(kind))
            return cleanup.enter_context(new_workspace(PPL_DATABASE_URL=url, **variables))

        yield make
