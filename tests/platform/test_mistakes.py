"""A newcomer's likeliest mistakes. Each error's suggestion is run as it stands, by a real shell."""

import json
import subprocess

import pytest

from scenes import call, chain, chain_file, publish

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def agent(workspace):
    agent = workspace.agent()
    publish(agent, "shout")
    publish(agent, "count", "len(value)", "String", "Int64")
    chain(agent, "demo", "shout", "--deploy")
    return agent


def follow(actor, command):
    """The output of the last command that the error suggests."""
    suggestion = actor.fails(command)["suggestion"]
    done = subprocess.run(
        ["sh", "-e", "-c", suggestion],
        env=actor.environment(),
        cwd=actor.workspace.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{suggestion}: {done.stderr}"
    return json.loads(done.stdout.splitlines()[-1]) if done.stdout.startswith(("{", "[")) else done.stdout


def test_data_that_the_shell_unquoted(agent):
    assert follow(agent, "backend call demo --data hello")["data"]["output"] == "HELLO"


def test_a_misspelt_verb(agent):
    assert follow(agent, "component lsit")["count"] >= 2


def test_a_misspelt_name(agent):
    assert follow(agent, "backend add-vertex demo shoutt")["name"] == "shout"


def test_calling_before_deploying(agent):
    chain(agent, "early", "shout")
    follow(agent, "backend call early --data '\"a\"'")
    assert call(agent, "early", "a") == "A"


def test_deploying_before_connecting(agent):
    agent("backend create loose")
    agent("backend add-vertex loose shout")
    for _ in ("its input", "the output"):
        follow(agent, "backend deploy loose")
    assert agent("backend validate loose")["valid"] is True


def test_an_edge_of_the_wrong_type(agent):
    for command in (
        "create typed",
        "add-vertex typed count",
        "add-vertex typed shout",
        "connect typed input count",
    ):
        agent(f"backend {command}")
    follow(agent, "backend connect typed count shout")
    agent("backend connect typed shout output")
    agent("backend deploy typed")
    assert call(agent, "typed", "abc") == "3"


def test_a_python_type_in_the_manifest(workspace, agent):
    workspace.write_component("pythonic", "value", "str")
    assert "String" in follow(agent, "component publish pythonic")["content"]


def test_an_import_with_no_requirement(workspace, agent):
    workspace.write_component("unpinned", "import yaml\ndef process(value): return value")
    assert "requirements.txt" in follow(agent, "component test unpinned")["content"]


def test_releasing_as_an_agent(agent):
    assert follow(agent, "component promote shout")["data"]["status"] == "pending"


def test_deleting_with_no_yes(agent):
    publish(agent, "scrap")
    assert follow(agent, "component delete scrap")["data"]["name"] == "scrap"


def test_a_wrong_file_type(workspace, agent):
    workspace.write("notes.txt", "one")
    assert follow(agent, "file upload notes.txt --type txt --readme Notes")["data"]["type"] == "text"


def test_binding_a_file_that_was_never_uploaded_and_then_uploading_it_twice(workspace, agent):
    workspace.write_component("rows", "open(config.rows).read()", file_schema={"rows": {"file_type": "csv"}})
    workspace.write("rows.csv", "a,b")
    trial = "component run rows --bind rows=rows.csv --data '\"\"'"
    follow(agent, trial)
    assert agent(trial)["output"] == "a,b"
    workspace.write("rows.csv", "c,d")
    assert follow(agent, "file upload rows.csv --type csv --readme Rows")["data"]["name"].startswith(
        "rows.csv-"
    )


def test_a_raising_component_leads_to_its_source(workspace, agent):
    publish(agent, "raising", "1 / 0")
    chain(agent, "broken", "raising", "--deploy")
    follow(agent, "backend call broken --data '\"a\"'")
    assert "1 / 0" in (workspace.folder / "broken/raising/src/main.py").read_text()


def test_no_runtime_among_several(workspace, agent):
    workspace.person("runtime create staging --yes")
    agent("backend", "apply", chain_file(workspace, "both", "shout"), "--deploy")
    agent("backend deploy both --runtime staging")
    assert follow(agent, "backend call both --data '\"a\"'")["data"]["output"] == "A"


def test_no_suggestion_guesses_what_to_stop_or_undoes_a_stop(agent):
    assert agent.fails("backend undeploy both")["suggestion"].endswith("--runtime RUNTIME")
    agent("backend undeploy both --runtime staging")
    assert follow(agent, "backend undeploy both --runtime staging")["items"][0]["status"] == "stopped"


def test_the_wrong_profile(workspace):
    workspace.person("mode component")
    follow(workspace.person, "backend create late")
    assert workspace.person("backend create late")["name"] == "late"
