"""A deployment that still answers calls after it was replaced is shown, and can be ended."""

import pytest

from harness import eventually, is_alive
from ppl.services.deployments import deploys
from runtime.rig import ended, request
from scenes import chain, publish

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

ENDLESS = "import time\ndef process(value): time.sleep(3600)"


@pytest.fixture(scope="module")
def agent(workspace):
    publish(workspace.agent(), "endless", ENDLESS, timeout=3600)
    workspace.person("runtime create guarded --protected --yes")
    workspace.person("component promote endless --yes")
    return workspace.agent()


@pytest.mark.parametrize("runtime", ["local", "guarded"])
def test_an_endless_job_across_a_redeploy_and_an_undeploy(workspace, agent, runtime, monkeypatch):
    monkeypatch.setattr(deploys, "_STOP_WAIT_SECONDS", 0)
    person, name = workspace.person, f"stuck_{runtime}"
    there = f"{name} --runtime {runtime} --yes"
    chain(agent, name, "endless")
    old = person(f"backend deploy {there}")
    job = request(old["url"], b'"a"', {"prefer": "respond-async"}).headers["location"]
    eventually(lambda: agent(f"deployment get {old['id']}")["open_calls"])
    (pid,) = agent(f"deployment get {old['id']}")["vertices"][0]["pids"]
    assert person.fails(f"deployment stop {old['id']} --yes")["code"] == "conflict"

    hint = f"ppl deployment stop {old['id']}"
    assert hint in person(f"backend restart {there}")["warnings"][-1]
    undeployed = person(f"backend undeploy {there}")
    assert undeployed["status"] == "tearing_down" and hint in undeployed["warnings"][-1]
    shown = agent(f"deployment get {old['id']}")
    assert (shown["status"], shown["open_calls"]) == ("tearing_down", 1) and is_alive(pid)
    assert f"{name}@{runtime}" in agent("status")["running"]["tearing_down"]

    if runtime == "guarded":
        assert agent.fails(f"deployment stop {old['id']}")["code"] == "sealed"
    stopper = person if runtime == "guarded" else agent
    stopper(f"deployment stop {old['id']} --dry-run --yes")
    assert is_alive(pid)
    assert stopper(f"deployment stop {old['id']} --yes")["status"] == "stopped" and not is_alive(pid)
    person(f"backend deploy {there}")
    assert ended(job)["error"]["code"] == "interrupted"
