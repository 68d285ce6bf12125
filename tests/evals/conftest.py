import pytest

from ppl import sandbox


@pytest.fixture(scope="module", autouse=True)
def _sandbox():
    if sandbox.level() == "none":
        pytest.skip("an eval needs a sandbox")
