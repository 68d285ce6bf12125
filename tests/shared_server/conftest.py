import contextlib

import pytest

from databases import new_database
from harness import Workspace


@pytest.fixture
def home_on(tmp_path_factory, package_cache):
    """Makes empty homes, each with a database of the given kind."""
    with contextlib.ExitStack() as cleanup:

        def make(kind="sqlite", **variables):
            url = cleanup.enter_context(new_database(kind))
            root = tmp_path_factory.mktemp("shared")
            return cleanup.enter_context(
                Workspace(root, PPL_PACKAGE_CACHE=package_cache, PPL_DATABASE_URL=url, **variables)
            )

        yield make
