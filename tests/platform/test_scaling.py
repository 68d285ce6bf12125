"""Ranges of replicas, from a file or a command to the workers."""

import pytest

from harness import eventually, post
from scenes import call, chain, chain_file, publish

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def agent(workspace):
    publish(workspace.agent(), "shout")
    return workspace.agent()


def is_idle(agent, backend):
    (vertex,) = agent(f"deployment get {backend}")["vertices"]
    return (vertex["status"], vertex["pids"]) == ("idle", [])


def test_a_range_in_a_file_goes_to_zero_and_answers_again(agent):
    url = chain(agent, "ranged", "shout", "--deploy", replicas={"min": 0, "max": 4, "idle": "200ms"})["url"]
    eventually(lambda: is_idle(agent, "ranged"))
    assert post(url, "a") == (200, "A")
    eventually(lambda: is_idle(agent, "ranged"))
    assert call(agent, "ranged", "b") == "B"


def test_scale_sets_what_a_file_does(workspace, agent):
    chain(agent, "scaled", "shout")
    agent("backend scale scaled step --min 0 --max 4 --idle 90m")
    agent("backend scale scaled step --max 2 --runtime local")
    (vertex,) = agent("backend get scaled")["vertices"]
    assert (vertex["replicas"], vertex["scaling"]) == (4, {"min": 0, "max": 4, "idle": 5400})
    assert vertex["runtimes"]["local"]["scaling"] == {"min": 1, "max": 2, "idle": None}
    assert "×0 to 4 (idle 90m)" in workspace.person.run("backend get scaled").stdout
    exported = workspace.write("scaled.yml", agent("backend export scaled")["content"])
    assert agent("backend", "apply", exported)["revision"] == 3
    agent("backend scale scaled step 2")
    assert "scaling" not in agent("backend get scaled")["vertices"][0]


def test_a_range_that_cannot_hold_is_refused(workspace, agent):
    chain(agent, "wrong", "shout")
    for flags in ("", "--min 0", "2 --max 3"):
        assert agent.fails(f"backend scale wrong step {flags}")["code"] == "usage"
    assert "min is more than max" in agent.fails("backend scale wrong step --min 3 --max 2")["error"]
    assert agent.fails("backend scale wrong step --max 99999")["code"] == "too_large"

    def refusal(component="shout", **replicas):
        file = chain_file(workspace, "wrong", component, replicas=replicas)
        return str(agent.fails("backend", "apply", file, "--deploy"))

    assert "replicas.max" in refusal(min=0)
    assert "no more than max" in refusal(min=3, max=2)
    assert "replicas.idle" in refusal(max=2, idle="soon")
    assert "too_large" in refusal(max=99999)


def test_a_person_lets_a_runtime_stop_what_is_forgotten(workspace, agent):
    workspace.person("runtime create drafts --max-workers 2 --yes")
    chain(agent, "forgotten", "shout", "--deploy", "--runtime", "drafts")
    chain(agent, "kept", "shout", "--deploy", "--runtime", "drafts", replicas={"min": 1, "max": 8})
    assert agent.fails("runtime update drafts --idle 1s")["code"] == "sealed"
    assert workspace.person("runtime update drafts --idle 1s --yes")["idle_seconds"] == 1
    eventually(lambda: is_idle(agent, "forgotten"))
    assert not is_idle(agent, "kept")
    workspace.person("runtime update drafts --idle 0s --yes")
    eventually(lambda: agent("deployment get forgotten")["vertices"][0]["pids"])
