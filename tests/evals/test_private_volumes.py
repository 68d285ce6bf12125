"""An agent's eval gets a copy of what runs there, but never of a volume that may hold a secret."""

import pytest

from eval_scenes import add_eval
from ppl.services.replays.evals import Evaluator

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

NOTES = """
import os

def notes(text: str) -> str:
    with open(os.environ["PPL_VOLUME_NOTES"] + "/kept", "a+") as kept:
        kept.write(os.environ.get("KEY", ""))
        kept.seek(0)
        return kept.read()
"""
SETTINGS = '[tool.ppl.notes]\nconfig_schema.KEY = { type = "String", secret = true }\n'


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --yes")
    workspace.person("secret create key --yes", stdin="hunter2-value")
    return workspace.agent()


def test_a_volume_stays_private_when_a_proposal_takes_its_backend_out_of_a_lease(workspace, agent):
    person = workspace.person
    lease = person("lease create")["id"]
    workspace.write("notes/app.py", NOTES)
    workspace.write("notes/pyproject.toml", SETTINGS)
    deploy = f"deploy notes/app.py:notes --volume notes --lease {lease} --yes"
    person(f"{deploy} --secret KEY=key")
    person("backend", "call", "notes", "--lease", lease, "--data", '"a"')
    workspace.write("notes/pyproject.toml", "")
    person(deploy)
    agent(f"proposal create --reason Ready --lease {lease} -- backend deploy notes --runtime production")

    add_eval(agent, "peek", "notes", cases=[("a", "wrong")])
    scored = agent("eval run peek")
    assert "hunter2" not in str(scored) and "worst" not in scored


def test_a_run_ends_if_its_volume_gets_a_secret_while_it_waits(workspace, agent, monkeypatch):
    workspace.write("memo/app.py", NOTES.replace("def notes", "def memo"))
    deploy = "deploy memo/app.py:memo --volume notes --yes"
    agent(deploy)
    add_eval(agent, "lurk", "memo", cases=[("a", "wrong")])
    carry_out = Evaluator._carry_out

    def after_a_persons_deploy(*arguments):
        workspace.write("memo/pyproject.toml", SETTINGS.replace("notes", "memo"))
        workspace.person(f"{deploy} --secret KEY=key")
        workspace.person("backend", "call", "memo", "--data", '"a"')
        carry_out(*arguments)

    monkeypatch.setattr(Evaluator, "_carry_out", after_a_persons_deploy)
    error = agent.fails("eval run lurk")
    assert "hunter2" not in str(error) and "was sealed meanwhile" in error["detail"]
