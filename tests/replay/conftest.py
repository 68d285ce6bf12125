import pytest

from ppl import sandbox


@pytest.fixture(scope="module")
def production(workspace):
    """A workspace with the protected runtime `production`, which records."""
    if sandbox.level() == "none":
        pytest.skip("a replay needs a sandbox")
    workspace.person("runtime create production --protected --record 100 --yes")
    return workspace
