"""Work that hangs can be ended: a deploy by a rollback, and a trial by its client going away."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from ppl.home import Home
from ppl.runtime.control import Gateway
from scenes import call, chain, code, publish

pytestmark = pytest.mark.in_process

HANGS_IN_SET_UP = "import time\nif config.hang: time.sleep(600)\ndef process(value): return value"
HANG = {"hang": {"type": "Bool", "default": False}}


@pytest.fixture(scope="module")
def agent(workspace):
    publish(workspace.agent(), "sleeper", HANGS_IN_SET_UP, config_schema=HANG)
    return workspace.agent()


@pytest.mark.parametrize("has_old", [True, False])
def test_a_rollback_cancels_a_deploy_whose_set_up_hangs(agent, has_old):
    name = f"stuck_{has_old}".lower()
    old = chain(agent, name, "sleeper", *["--deploy"] * has_old)
    chain(agent, name, "sleeper", parameters={"hang": True})
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(agent.post, "backend deploy", {"backend": name})
        eventually(lambda: agent(f"deployment list --backend {name} --status deploying")["count"])
        assert "backend rollback" in agent.fails(f"backend deploy {name} --revision 1")["detail"]
        result = agent(f"backend rollback {name}")
        assert code(deploy.result()) == "deploy_failed"
    statuses = [row["status"] for row in agent(f"deployment list --backend {name}")["items"]]
    assert statuses == ["stopped", "running"][: 1 + has_old]
    if has_old:
        assert (result["id"], result["url"]) == (old["deployment_id"], old["url"])
        assert call(agent, name, "a") == "a"


@pytest.mark.parametrize(
    "source",
    ["import time\ndef process(value): time.sleep(600)", "import time\ntime.sleep(600)\nprocess = str"],
)
def test_a_trial_is_counted_and_ends_with_its_client(workspace, agent, source):
    def workers():
        return agent("runtime get local")["workers"]

    before = workers()
    workspace.person(f"runtime update local --max-workers {before + 1} --yes")
    run = ("component", "run", workspace.write_component("endless", source), "--data", '"a"')
    with agent.start(*run) as client:
        try:
            eventually(lambda: workers() == before + 1)
            assert "max_workers" in agent.fails(*run)["error"]
            eventually(lambda: _trials_of(workspace))
        finally:
            client.kill()
    eventually(lambda: workers() == before and not _trials_of(workspace))


def _trials_of(workspace):
    return [key for key in Gateway(Home(workspace.home)).health() if key.startswith("try_")]
