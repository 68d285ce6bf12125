"""A runtime's rules, for proposals and for direct deploys."""

import pytest

from eval_scenes import HALF_WRONG, RIGHT, add_eval, scores
from harness import post
from replay_scenes import Service
from scenes import release

pytestmark = pytest.mark.in_process


def service_under(workspace, name, rules, code=RIGHT, **more):
    """It runs on a protected runtime of the same name, which then gets the rules."""
    workspace.person(f"runtime create {name} --protected --yes")
    service = Service(workspace, name, code, "Int64", "Int64", runtime=name, **more)
    workspace.person(f"runtime update {name} --require {rules} --yes")
    return service


def rules_of(actor, proposal_id):
    return {each["rule"]: each["status"] for each in actor("proposal", "get", proposal_id)["rules"]}


def member(workspace, name, role):
    workspace.person(f"user create {name} --password-stdin --yes", stdin="a long password\n")
    workspace.person(f"team add-member default {name} --role {role} --yes")
    _, body = post(f"{workspace.url}/v1/session/login", {"user": name, "password": "a long password"})
    return workspace.holder_of(body["data"]["token"])


def test_the_list_of_rules_is_checked_and_dropping_one_is_a_gain(workspace):
    person, agent = workspace.person, workspace.agent()
    made = person("runtime", "create", "strict", "--require", "Second-Person, tests", "--yes")
    assert made["require"] == ["tests", "second-person"]
    assert "not eval" in person.fails("runtime update strict --require eval --yes")["error"]
    proposal = agent("proposal create --reason Slow -- runtime update strict --require none")["id"]
    assert "strict no longer requires tests." in str(agent("proposal", "get", proposal)["gains"])


@pytest.mark.slow
def test_approval_waits_for_a_persons_evals_and_only_an_admin_overrides(workspace, receiver):
    person, agent = workspace.person, workspace.agent()
    person(f"webhook create {receiver.url} --yes")
    service = service_under(workspace, "scored", "evals")
    add_eval(agent, "easy", "scored", "--min", "0")
    proposal = service.propose(HALF_WRONG)
    assert "no eval that a person made" in person.fails("proposal", "approve", "--yes", proposal)["detail"]

    add_eval(person, "exam", "scored", "--min", "0.9", "--hidden")
    error = person.fails("proposal", "approve", "--yes", proposal)
    assert error["code"] == "conflict" and "exam scores 0.5, against 1" in error["fields"]["evals"]
    assert rules_of(agent, proposal) == {"evals": "unmet"}
    overriding = ("proposal", "approve", proposal, "--yes", "--override", "An outage")
    assert member(workspace, "mia", "maintainer").fails(*overriding)["code"] == "forbidden"
    assert person.fails(*overriding[:-1], " ")["code"] == "usage"
    assert person(*overriding)["status"] == "approved"
    assert agent("proposal", "get", proposal)["override"] == "An outage"
    entry = next(each for each in agent("audit list")["items"] if "overriding" in each["target"])
    assert "(evals), with the reason: An outage" in agent("audit", "get", entry["id"])["detail"]
    assert receiver.wait_for("proposal.decided", proposal).json["data"]["override"] == "An outage"

    # Neither brings anything new, although what runs there fails the eval.
    person("backend restart scored --runtime scored --yes")
    person("backend rollback scored --runtime scored --yes")
    assert post(service.url, 1) == (200, 2)

    proposal = service.propose(f"{RIGHT} + 0")
    assert person("proposal", "approve", "--yes", proposal)["status"] == "approved"
    assert scores(agent, proposal)["exam"]["passed"] is True


@pytest.mark.slow
def test_a_direct_deploy_is_scored_first(workspace, receiver):
    person = workspace.person
    slot = {"weights": {"file_type": "text", "config_key": "weights"}}
    workspace.write("weights.txt", "2")
    code, vertex = "value * int(open(config.weights).read())", {"files": {"weights": "./weights.txt"}}
    service = service_under(workspace, "direct", "evals", code, vertex=vertex, file_schema=slot)
    add_eval(person, "doubles", "direct", "--min", "1")
    deploy = "backend apply direct.yml --deploy --runtime direct"

    workspace.write("weights.txt", "3")
    assert person.fails(deploy)["code"] == "confirmation_required"
    assert "run its evals first" in str(person(f"{deploy} --dry-run")["would"])
    assert "doubles scores 0, against 1" in person.fails(f"{deploy} --yes")["detail"]
    assert (person("backend get direct")["revision"], post(service.url, 1)) == (1, (200, 2))

    workspace.write("weights.txt", "02")
    assert person(f"{deploy} --yes")["revision"] == 2

    workspace.write("weights.txt", "3")
    person(f"webhook create {receiver.url} --event rules.overridden --yes")
    deployment = person(f"{deploy} --yes --override Urgent")["deployment_id"]
    assert post(service.url, 1) == (200, 3)
    assert receiver.wait_for("rules.overridden", deployment).json["data"]["override"] == "Urgent"


@pytest.mark.slow
def test_tests_must_exist_and_the_released_ones_must_pass(workspace):
    person = workspace.person

    def tested(expect):
        return {"files": {"tests.yml": f"- {{input: 1, expect: {expect}}}"}}

    service = service_under(workspace, "tested", "tests", **tested(2))
    error = person.fails("proposal", "approve", "--yes", service.propose("value * 3", **tested(3)))
    assert error["fields"] == {"tests": "It fails 1 of the released cases."}
    error = person.fails(
        "proposal", "approve", "--yes", service.propose("value + 1", files={"tests.yml": "[]"})
    )
    assert error["fields"] == {"tests": "No test checks an answer of tested v3."}

    deploy = "backend apply tested.yml --deploy --runtime tested --yes"
    release(workspace, "tested", "value * 4", "Int64", "Int64", **tested(4))
    assert person.fails(deploy)["fields"] == {"tests": "It fails 1 of the released cases."}
    release(workspace, "tested", "value + value", "Int64", "Int64", **tested(2))
    assert person(deploy)["status"] == "running"


@pytest.mark.slow
def test_a_second_person_is_neither_the_proposer_nor_the_owner_of_its_agent(workspace):
    person = workspace.person
    service = service_under(workspace, "paired", "second-person")
    error = person.fails("backend deploy paired --runtime paired --yes")
    assert error["suggestion"].startswith("ppl proposal create")
    proposal = service.propose(HALF_WRONG)
    assert "other than admin" in person.fails("proposal", "approve", "--yes", proposal)["detail"]
    noor = member(workspace, "noor", "maintainer")
    assert (rules_of(person, proposal), rules_of(noor, proposal)) == (
        {"second-person": "unmet"},
        {"second-person": "met"},
    )
    assert noor("proposal", "approve", "--yes", proposal)["status"] == "approved"
    smuggled = "proposal create --reason Quick -- backend deploy paired --runtime paired --override Now"
    assert workspace.agent().fails(smuggled)["code"] == "usage"
