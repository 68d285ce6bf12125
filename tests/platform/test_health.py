"""Health tells what callers see: in `deployment get`, in lists, and in an application's roles."""

import pytest

from harness import post
from scenes import application_folder, chain, release

pytestmark = pytest.mark.in_process

MOODY = """
    import os
    def process(value):
        if value == "crash":
            os._exit(3)
        if value.startswith("fail"):
            raise ValueError(f"no taste for {value}")
        return value
"""


@pytest.fixture(scope="module")
def moody(workspace):
    release(workspace, "moody", MOODY)
    return "moody"


def test_health_follows_the_calls_and_names_the_vertex_at_fault(workspace, moody):
    agent = workspace.agent()
    url = chain(agent, "cafe", moody, "--deploy")["url"]

    def state():
        return agent("deployment get cafe@local")

    assert (state()["health"], state()["vertices"][0]["last_error"]) == ("idle", None)
    assert [post(url, value)[0] for value in ("tea", 1, 2, 3)] == [200, 422, 422, 422]
    found = state()
    assert (found["health"], found["cause"], found["vertices"][0]["health"]) == ("healthy", "", "healthy")
    assert [found["recent"][key] for key in ("calls", "errors", "refused")] == [4, 0, 3]

    post(url, "fail 1")
    assert state()["health"] == "degraded"
    post(url, "fail 2")
    found = state()
    (vertex,) = found["vertices"]
    assert (found["status"], found["health"], vertex["health"]) == ("running", "failing", "failing")
    assert "2 of the last 3 calls failed" in found["cause"] and "no taste for fail 2" in found["cause"]
    assert vertex["last_error"]["code"] == "component_error"
    assert "no taste for fail 2" in vertex["last_error"]["error"]
    assert any("ValueError" in line["text"] for line in agent(found["suggestion"]))
    assert [row["health"] for row in agent("deployment list --backend cafe")["items"]] == ["failing"]
    shown = workspace.person.text("deployment get cafe@local")
    assert "Last errors" in shown and found["suggestion"] in shown
    folder = application_folder(workspace, "menu", {"order": {"backend": "cafe", "runtime": "local"}})
    assert agent("application", "deploy", folder)["needs"]["order"]["health"] == "failing"

    assert [post(url, "tea")[0] for _ in range(3)] == [200] * 3
    assert state()["health"] == "degraded"
    agent("backend undeploy cafe")
    assert [row["health"] for row in agent("deployment list --backend cafe")["items"]] == [None]


def test_an_agent_learns_how_production_is_doing_but_not_what_its_errors_say(workspace, moody):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    url = chain(person, "bank", moody, "--deploy", "--runtime", "production", "--yes")["url"]
    assert post(url, "fail on card 4242")[0] == 500

    found = agent("deployment get bank@production")
    assert (found["health"], found["vertices"][0]["last_error"]["code"]) == ("failing", "component_error")
    assert "card 4242" not in str(found) and "ValueError" not in str(found)
    assert found["suggestion"].startswith("A person can see why: ppl backend logs ")
    assert "card 4242" in person("deployment get bank@production")["cause"]
    person("backend undeploy bank --yes")
