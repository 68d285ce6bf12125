import pytest

from ppl.home import Home
from ppl.runtime.routes import Routes
from runtime.rig import Rig


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory):
    rig = Rig(Home(tmp_path_factory.mktemp("gateway")))
    rig.gateway.ensure()
    yield rig
    rig.gateway.shutdown()
    assert (rig.home.logs / "gateway.log").read_text() == ""


@pytest.fixture
def rig(shared_rig):
    """A running gateway with nothing deployed."""
    yield shared_rig
    shared_rig.gateway.set_routes(Routes())
    for deployment_id in shared_rig.gateway.health():
        shared_rig.gateway.stop(deployment_id, drain=0)


@pytest.fixture
def own_rig(tmp_path):
    """A home whose gateway has not been started."""
    rig = Rig(Home(tmp_path / "home"))
    yield rig
    rig.gateway.shutdown()
