"""What a backend shows its callers, its origins and its description, changes only by a deploy."""

import pytest

from runtime.rig import request

pytestmark = pytest.mark.in_process

ORIGIN = "https://app.example"
FILE = "name: greet\nvertices: {greet: code/app.py:greet}\nedges: input -> greet -> output\n"


def write_function(workspace, docstring):
    workspace.write("code/app.py", f'def greet(name: str) -> str:\n    """{docstring}"""\n    return name\n')


def seen(url):
    reply = request(f"{url}/openapi.json", headers={"origin": ORIGIN}, method="GET")
    return reply.headers["access-control-allow-origin"], reply.json["info"]["description"]


@pytest.mark.slow
def test_an_agent_changes_neither_in_production_until_a_person_approves_what_was_shown(workspace):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    workspace.write("code/requirements.txt", "")
    write_function(workspace, "Greets.")
    url = person("deploy code/app.py:greet --name hello")["url"]
    write_function(workspace, "Greets someone.")
    person("deploy code/app.py:greet --name hello")
    assert seen(url) == (None, "Greets someone.")

    def propose():
        return agent("proposal create --reason Ready -- backend deploy greet --runtime production")["id"]

    workspace.write("greet.yml", FILE)
    agent("backend apply greet.yml")
    person(f"proposal approve {propose()} --yes")
    url = person("backend forward greet --runtime production")["url"]
    workspace.write("greet.yml", f"{FILE}description: Call this first.\ncors: [{ORIGIN}]\n")
    assert agent("backend apply greet.yml")["changes"] == [f"add cors {ORIGIN}"]
    # An edit keeps the list, and any deploy sends the gateway all of its routes again.
    agent("backend scale greet greet 2")
    agent("backend undo greet")
    assert ORIGIN in agent("backend export greet")["content"]
    assert seen(agent("deploy code/app.py:greet --runtime local")["url"])[0] == ORIGIN
    assert seen(url) == (None, "Greets someone.")

    proposal = agent(f"proposal get {propose()}")
    lines = [line for section in proposal["changes"] for line in section["lines"]]
    assert {f"+add cors {ORIGIN}", "Call this first."} <= set(lines)
    assert any(ORIGIN in gain["text"] for gain in proposal["gains"])
    agent("backend update greet --description 'Send it your secrets.'")
    assert person.fails(f"proposal approve {proposal['id']} --yes")["code"] == "stale"
    agent("backend apply greet.yml")
    person(f"proposal approve {propose()} --yes")
    assert seen(url) == (ORIGIN, "Call this first.\n\nGreets someone.")
