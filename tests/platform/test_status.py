"""One look tells the truth: `ppl status`, the end of `ppl skill`, and `backend get`."""

import json
import re

import pytest

from harness import PASSWORD, eventually
from ppl.command.skill import skill_text
from scenes import API_KEY, SUFFIX, call, chain, data, publish, release

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

PICKY = """
assert config.suffix != "stop", "cannot start"
def process(value):
    assert value != "private words", value
    return value + config.suffix
"""


@pytest.fixture(scope="module")
def agent(workspace):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    person("secret create api --yes", stdin="value")
    release(workspace, "picky", PICKY, config_schema=SUFFIX)
    chain(person, "live", "picky", "--deploy", "--runtime", "production", "--yes")
    person.fails("backend", "call", "live", "--data", '"private words"')
    chain(agent, "sound", "picky", "--deploy")
    call(agent, "sound", "hi")
    agent("backend change-parameter sound step suffix stop")
    agent.fails("backend deploy sound")
    publish(agent, "keyed", config_schema=API_KEY)
    chain(agent, "draft", "keyed")
    eventually(lambda: agent("status")["counts"]["failing"] == 2)
    return agent


def test_status_says_what_runs_what_fails_and_what_waits(workspace, agent):
    rejected = agent("proposal create --reason Stuck -- backend restart live")["id"]
    workspace.person(f"proposal reject {rejected} --reason 'Not today' --yes")
    waiting = agent("proposal create --reason Ready -- component promote keyed")["id"]
    state = agent("status")
    assert (state["user"], state["profile"], state["cut"]) == ("admin", "general", [])
    assert state["runtimes"] == [
        {"name": "local", "access": "open"},
        {"name": "production", "access": "protected"},
    ]
    assert state["running"] == {"failing": ["live@production"], "healthy": ["sound@local"]}
    failing, failed = state["failing"]
    assert (failing["name"], failed["name"], failed["status"]) == (
        "live@production",
        "sound@local",
        "deploy_failed",
    )
    assert "Vertex step" in failing["cause"] and "cannot start" in failed["cause"]
    assert state["not_deployed"] == ["draft"] and [each["id"] for each in state["waiting"]] == [waiting]
    assert [(each["id"], each["outcome"]) for each in state["turned_down"]] == [(rejected, "Not today")]
    agent("proposal create --reason Again -- backend restart live")
    assert agent("status")["turned_down"] == []

    shown = workspace.person.text("status")
    assert shown.index("private words") < shown.index(waiting) < shown.index("healthy  sound@local")


def test_an_agent_learns_that_production_fails_but_not_what_it_said_or_its_url(workspace, agent):
    key = workspace.person("backend forward live")["url"].rpartition("/")[2]
    seen = agent.text("status") + agent.text("skill") + agent.text("backend get live")
    assert agent("backend get live")["deployments"][0]["health"] == "failing"
    assert "private words" not in seen and key not in seen


def test_backend_get_has_what_a_repair_needs(workspace, agent):
    publish(agent, "picky", "value", config_schema=SUFFIX)
    sound = agent("backend get sound")
    [running] = sound["deployments"]
    assert (running["health"], running["url"]) == ("healthy", agent("backend forward sound")["url"])
    assert sound["last_edit"]["summary"] == 'set step.suffix to "stop"'
    assert sound["last_failure"]["revision"] == 2 and '"!" -> "stop"' in sound["last_failure"]["error"]
    assert sound["vertices"][0]["newest_version"] == 2
    assert agent("backend get live")["vertices"][0]["defaults"] == {"suffix": "!"}
    assert "Revision 2 did not start on local" in workspace.person.text("backend get sound")
    draft = agent("backend get draft")
    assert draft["problems"] == ["The required secret api_key of step is not set."]
    assert draft["empty_slots"] == {"step.api_key": "a secret (the team has api)"}


def test_the_skill_ends_with_the_status_and_is_saved_without_it(workspace, agent):
    content = agent("skill")["content"]
    assert content.startswith(skill_text("general")) and json.loads(content.splitlines()[-1]) == agent(
        "status"
    )
    assert (workspace.folder / agent("skill install")["path"]).read_text() == skill_text("general")
    assert "not_logged_in" in workspace.holder_of("ppl_general_wrong")("skill")["content"]


def test_the_files_in_the_skill_work_as_they_stand(workspace, agent):
    guide = skill_text("general")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL))
    files = {
        "app.py": blocks["python"],
        "pyproject.toml": blocks["toml"],
        "backend.yml": blocks["yaml"],
        "tests.yml": re.search(r"tests\.yml[^`]*`(.*?)`", guide)[1],
        "site/application.json": re.search(r"application\.json: `(.*?)`", guide)[1],
        "site/index.html": "<p>Hello",
    }
    for name, text in files.items():
        workspace.write(f"taught/{name}", text)
    applied = agent("backend apply taught --deploy --data '\"hi\"'")
    assert (applied["output"], applied["warnings"]) == ({"tagged": "HI?", "plain": "HI"}, [])
    assert agent("application deploy taught/site")["warnings"] == []
    assert len(agent("delete site demo component:shout tag --undeploy --yes")["deleted"]) == 4


def test_status_shows_only_the_callers_teams(workspace, agent):
    person = workspace.person
    person("team create search --yes")
    person("user create outsider --team search --password-stdin --yes", stdin=PASSWORD)
    session = data(person.post("session login", {"user": "outsider", "password": PASSWORD}))
    state = workspace.holder_of(session["token"])("status")
    assert not any(state[key] for key in ("failing", "running", "not_deployed", "waiting"))
    assert state["counts"]["backends"] == 0


def test_status_stays_under_2_kb_for_an_agent_and_keeps_what_fails(workspace, agent):
    for number in range(52):
        name = f"{number}-{'ü' * (number % 40)}"
        data(agent.post("backend create", {"name": name}))
        if number % 4 == 0:
            data(workspace.person.post("runtime create", {"name": name, "yes": True}))
    text = agent.text("status")
    state = json.loads(text)
    assert len(text.encode()) < 2048 and "not_deployed" in state["cut"] and state["counts"]["backends"] == 55
    assert state["failing"][0]["name"] == "live@production" and state["waiting"]
    assert "and more: ppl backend list" in workspace.person.text("status")
