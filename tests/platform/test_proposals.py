from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import post
from scenes import SUFFIX, application_folder, call, chain, chain_file, publish, release
from wheels import write_wheel

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --yes")
    release(workspace, "shout", "value.upper() + config.suffix", config_schema=SUFFIX)
    return workspace.agent()


@pytest.fixture
def person(workspace):
    return workspace.person


def propose(agent, command):
    return agent(f"proposal create --reason 'It is ready' -- {command}")["id"]


def sections(agent, proposal):
    return {section["title"]: section["lines"] for section in agent(f"proposal get {proposal}")["changes"]}


def test_a_release_shows_source_dependencies_types_tests_and_backends(workspace, agent, person):
    release(workspace, "grow", "value")
    chain(agent, "growing", "grow")
    wheel = write_wheel(workspace.folder / "grow", "extra")
    files = {"src/requirements.txt": f"./{wheel.name}", "tests.yml": "- {name: counts, input: ab, expect: 2}"}
    version = publish(agent, "grow", "len(value)", "String", "Int64", files=files)
    proposal = agent(agent.fails("component promote grow")["suggestion"])["id"]
    shown = sections(agent, proposal)
    assert {"-    return value", "+    return len(value)"} <= set(shown["grow v2: src/main.py"])
    assert shown["grow v2: types"][1:] == ["-String -> String", "+String -> Int64"]
    assert "extra" in shown["grow v2: dependencies"][1]
    assert "Tests passed: counts." in shown["grow v2 (against the release v1)"]
    assert agent(f"proposal get {proposal}")["affected_backends"] == ["growing"]
    # A later prerelease neither disturbs it nor rides along.
    publish(agent, "grow", "2", "String", "Int64")
    assert agent.fails(f"proposal wait {proposal} --timeout 0")["code"] == "timeout"
    assert person.fails(f"proposal approve {proposal}")["code"] == "confirmation_required"
    person(f"proposal approve {proposal} --yes")
    assert agent(f"proposal wait {proposal}")["status"] == "approved"
    assert agent("component get grow")["version_id"] == version["id"]
    entry = agent("audit get " + agent("audit list")["items"][1]["id"])
    assert (entry["operation"], entry["profile"], entry["proposal_id"]) == (
        "component promote",
        "human",
        proposal,
    )


def test_a_deploy_pins_its_revision_and_brings_its_promotions(workspace, agent, person):
    workspace.write_component("fresh", "value + config.suffix", config_schema=SUFFIX)
    chain_file(workspace, "pinned", "./fresh")
    filed = agent("proposal create --reason Ready -- backend apply pinned.yml --deploy --runtime production")
    assert "--runtime" not in str(filed.get("warnings"))
    proposal = filed["id"]
    steps = agent(f"proposal get {proposal}")["steps"]
    assert [step["operation"] for step in steps] == ["component promote", "backend deploy"]
    assert person.fails("backend deploy pinned --runtime production --yes")["code"] == "invalid"
    agent("backend change-parameter pinned step suffix later")
    with ThreadPoolExecutor(4) as pool:
        approvals = pool.map(
            lambda _: person.post("proposal approve", {"proposal": proposal, "yes": True}), range(4)
        )
        assert sorted(status for status, _ in approvals) == [200, 409, 409, 409]
    assert call(person, "pinned", "a") == "a!"
    assert agent("deployment list --backend pinned")["count"] == 1
    second = propose(agent, "backend deploy pinned")
    assert list(sections(agent, second).values()) == [[' change parameter step.suffix: "!" -> "later"']]
    person(f"proposal approve {second} --yes")
    person(f"proposal approve {propose(agent, 'backend rollback pinned')} --yes")
    assert call(person, "pinned", "a") == "a!"


def test_a_moved_target_makes_it_stale(workspace, agent, person):
    chain(agent, "moved", "shout", parameters={"suffix": "1"})
    deploy = propose(agent, "backend deploy moved --runtime production")
    chain(
        person, "moved", "shout", "--deploy", "--runtime", "production", "--yes", parameters={"suffix": "2"}
    )
    publish(agent, "rival")
    promote = propose(agent, "component promote rival")
    release(workspace, "rival", "value")
    for proposal in (deploy, promote):
        assert person.fails(f"proposal approve {proposal} --yes")["code"] == "stale"
        assert agent.fails(f"proposal wait {proposal}")["code"] == "stale"
    assert {deploy, promote} <= {row["id"] for row in agent("proposal list --status stale")["items"]}
    assert call(person, "moved", "") == "2"


def test_a_name_that_moves_does_not_take_the_proposal_along(agent, person):
    wanted = publish(agent, "swapped", "'reviewed'")
    proposal = propose(agent, "component promote swapped")
    agent("component update swapped --name aside")
    other = publish(agent, "swapped", "'unreviewed'")
    assert "swapped was renamed to aside" in person.fails(f"proposal approve {proposal} --yes")["detail"]
    assert agent.fails(f"proposal wait {proposal}")["code"] == "stale"
    assert {agent(f"component get {each['id']}")["status"] for each in (wanted, other)} == {"prerelease"}


def test_an_overwrite_runs_the_folder_as_it_was_filed(workspace, agent, person):
    release(workspace, "patched", "'old'")
    workspace.write_component("patched", "'filed'")
    proposal = propose(agent, "component publish patched --overwrite 1")
    assert "+    return 'filed'" in sections(agent, proposal)["patched v1: src/main.py"]
    workspace.write_component("patched", "'later'")
    person("trash empty --yes")  # It runs the collector.
    person(f"proposal approve {proposal} --yes")
    chain(agent, "patched", "patched", "--deploy")
    assert call(agent, "patched", "") == "filed"


def test_an_application_that_comes_to_reach_production_gets_a_new_url(workspace, agent, person):
    chain(person, "served", "shout", "--deploy", "--runtime", "production", "--yes")
    known = agent("application", "deploy", application_folder(workspace, "front", {}))["url"]
    application_folder(workspace, "front", {"shout": {"backend": "served", "runtime": "production"}})
    proposal = propose(agent, "application deploy front")
    assert "+api/shout -> served@production" in sections(agent, proposal)["Routes"]
    person(f"proposal approve {proposal} --yes")
    assert post(known + "api/shout", "a")[0] == 404
    assert post(person("application get front")["url"] + "api/shout", "a") == (200, "A!")


def test_other_endings(agent, person):
    publish(agent, "doomed", "1 / 0\ndef process(value): return value")
    chain(agent, "doomed", "doomed")
    rejected, withdrawn, failed = (
        propose(agent, "backend deploy doomed --runtime production") for _ in range(3)
    )
    rival = agent("proposal create --reason Again --dry-run -- component promote doomed")
    assert [warning.split()[0] for warning in rival["warnings"]] == [rejected, withdrawn, failed]
    person(f"proposal reject {rejected} --reason 'Needs a test' --yes")
    agent(f"proposal withdraw {withdrawn}")
    assert agent.fails(f"proposal wait {rejected}")["detail"] == "Needs a test"
    assert person.fails(f"proposal approve {failed} --yes")["code"] == "deploy_failed"
    for proposal, status in ((rejected, "rejected"), (withdrawn, "withdrawn"), (failed, "failed")):
        assert agent.fails(f"proposal wait {proposal}")["fields"] == {"status": status}
        assert person.fails(f"proposal approve {proposal} --yes")["code"] == "conflict"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("component promote nothing", "not_found"),
        ("backend deploy plain --runtime local", "usage"),
        ("backend call plain --runtime production", "usage"),
        ("token create --profile general", "usage"),
        ("backend forward plain --runtime production", "sealed"),
        ("component delete shout", "in_use"),
    ],
)
def test_what_cannot_run_is_not_filed(agent, command, expected):
    chain(agent, "plain", "shout")
    before = agent("proposal list")["count"]
    assert agent.fails(f"proposal create --reason x -- {command}")["code"] == expected
    assert agent("proposal list")["count"] == before


def test_filing_changes_nothing_and_approving_does(workspace, agent, person):
    release(workspace, "retired")
    proposals = [
        propose(agent, command)
        for command in ("component delete retired", "runtime create edge", "team create new")
    ]
    assert agent("component get retired") and agent.fails("runtime get edge") and agent.fails("team get new")
    for proposal in proposals:
        person(f"proposal approve {proposal} --yes")
    assert agent.fails("component get retired") and agent("runtime get edge") and agent("team get new")
