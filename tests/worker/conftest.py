import sysconfig

import pytest

from ppl.home import Home
from worker.projects import Projects


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """Its workers can import the tests' own NumPy, Pillow and pydantic, so nothing is downloaded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPL_SANDBOX_READ", sysconfig.get_path("purelib"))
        projects = Projects(Home(tmp_path_factory.mktemp("projects")))
        projects.rig.gateway.ensure()
        yield projects
        projects.rig.gateway.shutdown()
