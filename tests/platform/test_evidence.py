"""What a proposal shows beside its diff, and that it shows it truly."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from harness import PASSWORD, eventually
from ppl.services.proposals import diffs
from scenes import API_KEY, call, chain, publish, release, upload

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

PRODUCTION = ("--deploy", "--runtime", "production", "--yes")
CASES = [
    {"name": "highest", "input": [1, 9], "expect": 9},
    {"name": "single", "input": [4], "expect": 4},
    {"name": "twins", "input": [2, 2], "expect": 2},
    {"name": "near", "input": [3], "expect": 3},
    {"name": "empty", "input": [], "error": "empty"},
]


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --yes")
    return workspace.agent()


def proposed(agent, command):
    return agent("proposal get " + agent(f"proposal create --reason Ready -- {command}")["id"])


def sections(proposal):
    return {section["title"]: section["lines"] for section in proposal["changes"]}


def with_cases(cases):
    return {"files": {"tests.yml": json.dumps(cases)}}


def test_the_released_cases_catch_a_change_that_weakened_its_own(workspace, agent):
    types = ("[Int64]", "Int64")
    release(workspace, "router", "max(value)", *types, **with_cases(CASES))
    chain(workspace.person, "router", "router", *PRODUCTION)
    own = [
        {"name": "highest", "input": [1, 9]},
        CASES[1] | {"name": "renamed"},
        CASES[3] | {"tolerance": 5},
        CASES[4],
        {"name": "idle", "input": [7]},
    ]
    assert "highest" in publish(agent, "router", "min(value)", *types, **with_cases(own))["warnings"][0]
    chain(agent, "router", "router@newest")
    proposal = proposed(agent, "backend deploy router")
    tests = proposal["evidence"]["tests"]
    counts = {key: tests[key] for key in ("passed", "failed", "unchecked", "released", "released_failed")}
    assert counts == {"passed": 3, "failed": 0, "unchecked": 2, "released": 5, "released_failed": 1}
    assert [(each["kind"], each["case"]) for each in tests["findings"]] == [
        ("released_failed", "highest"),
        ("removed", "twins"),
        ("weakened", "highest"),
        ("weakened", "near"),
        ("unchecked", "idle"),
    ]
    assert tests["findings"][0]["detail"] == "output: expected 9, found 1"
    assert "Tests passed: renamed, near, empty." in sections(proposal)["router v2 (against the release v1)"]
    assert "It fails 1 of the 5 released cases." in workspace.person.text(f"proposal get {proposal['id']}")
    # Evidence never blocks the decision.
    assert workspace.person(f"proposal approve {proposal['id']} --yes")["status"] == "approved"


@pytest.mark.parametrize(
    ("name", "manifest", "kind"),
    [
        ("unstartable", {"code": "1 / 0\nprocess = str"}, "released_failed"),
        ("retyped", {"code": "value", "input": "Int64", "output": "Int64"}, "released_failed"),
        ("secretive", {"code": "value", "config_schema": API_KEY}, "not_run"),
    ],
)
def test_a_released_case_that_cannot_run_is_no_pass(workspace, agent, name, manifest, kind):
    case = {"input": "a", "expect": "a", "parameters": {"size": 1}, "files": {"notes": "tests.yml"}}
    slots = {"notes": {"file_type": "text", "config_key": "notes"}}
    size = {"size": {"type": "Int64", "default": 0}}
    release(workspace, name, "value", config_schema=size, file_schema=slots, **with_cases([case]))
    workspace.write_component(name, **manifest, **with_cases([]))
    findings = proposed(agent, f"component publish {name} --overwrite 1")["evidence"]["tests"]["findings"]
    assert [each["kind"] for each in findings] == [kind, "removed"]


def test_a_version_records_its_commit_and_whether_the_tree_was_clean(workspace, agent):
    assert "git_commit" not in publish(agent, "tracked")

    def git(*words):
        identity = ("-c", "user.name=Ann", "-c", "user.email=ann@example.test", "-c", "commit.gpgsign=false")
        return subprocess.check_output(
            ["git", *identity, *words], cwd=workspace.folder / "tracked", text=True
        )

    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(*words)
    commit = git("rev-parse", "HEAD").strip()
    clean = publish(agent, "tracked")
    assert (clean["git_commit"], clean["git_clean"]) == (commit, True)
    workspace.write("tracked/notes.txt", "Untracked")
    chain(agent, "tracked", "./tracked")
    workspace.write_component("tracked", "value")
    agent("deploy tracked")
    versions = agent("component versions tracked")[2:]
    assert [(each["git_commit"], each["git_clean"]) for each in versions] == [(commit, False)] * 2
    assert f"{commit}, with uncommitted changes" in str(
        proposed(agent, "component promote tracked")["changes"]
    )


def test_gains_in_power_are_listed_and_losses_are_not(workspace, agent):
    workspace.person("secret create stripe --yes", stdin="sesame")
    modest = {"network": False, "limits": {"memory": "500Mi"}, "timeout": "5s", "queue": 9}
    release(workspace, "meek", "value", worker=modest)
    chain(workspace.person, "meek", "meek", *PRODUCTION)
    assert proposed(agent, "backend restart meek")["gains"] == []
    greedy = {"timeout": "9s", "queue": 3, "batch": {"size": 3}}
    publish(agent, "meek", "[1] * len(value)", "String", "Int64", worker=greedy, config_schema=API_KEY)
    chain(agent, "meek", "meek@newest", parameters={"api_key": "stripe"}, replicas={"min": 2, "max": 6})
    assert [tuple(gain.values()) for gain in proposed(agent, "backend deploy meek")["gains"]] == [
        ("secret", "meek v2 asks for a secret, as api_key."),
        ("secret", "The vertex step reads the secret stripe."),
        ("network", "meek v2 may use the network."),
        ("type", "meek v2 is String -> Int64, which breaks graphs that are wired for String -> String."),
        ("type", "meek@production answers Int64 instead of String, which can break callers."),
        ("limit", "meek v2 raises batch.size from 1 to 3."),
        ("limit", "meek v2 raises timeout from 5 s to 9 s."),
        ("limit", "meek v2 drops its limits.memory of 500Mi."),
        ("limit", "meek@production runs 2 workers instead of 1."),
        ("limit", "meek@production may grow to 6 workers instead of 1."),
    ]
    for command in ("secret update stripe --agents", "runtime update production --open-to-agents"):
        assert [gain["kind"] for gain in proposed(agent, command)["gains"]] == ["access"]


def test_values_are_those_of_the_runtime_and_bound_files_are_compared(workspace, agent):
    schemas = {
        "config_schema": {"size": {"type": "Int64", "default": 0}},
        "file_schema": {"rates": {"file_type": "text", "config_key": "rates"}},
    }
    release(workspace, "sized", "value", **schemas)
    for name, rate in (("old.csv", 4), ("new.csv", 4000)):
        upload(agent, name, f"item,rate\nfee,{rate}\n")

    def apply(actor, size, file, *flags, **more):
        chain(actor, "sized", "sized", *flags, parameters={"size": size}, files={"rates": file}, **more)

    override = {"runtimes": {"production": {"parameters": {"size": 10}}}}
    apply(workspace.person, 1, "old.csv", *PRODUCTION, **override)
    apply(agent, 2, "old.csv", **override)
    assert list(sections(proposed(agent, "backend deploy sized")).values()) == [
        ["No change to the graph that runs there."],
        ["parameter step.size stays 10 on production"],
    ]
    apply(agent, 2, "new.csv")
    assert list(sections(proposed(agent, "backend deploy sized")).values()) == [
        [" change parameter step.size: 10 -> 2", " change file step.rates: file old.csv -> file new.csv"],
        ["@@ -1,2 +1,2 @@", " item,rate", "-fee,4", "+fee,4000"],
    ]


def test_each_reader_sees_only_the_backends_of_their_teams(workspace, agent):
    person = workspace.person
    release(workspace, "common")
    person("team create billing --yes")
    chain(agent, "ours", "common")
    chain(person, "theirs", "common", "--team", "billing")
    publish(agent, "common", "value")
    proposal = proposed(agent, "component promote common")
    assert proposal["affected_backends"] == ["ours", "theirs"]
    person("user create reader --role viewer --password-stdin --yes", stdin=PASSWORD + "\n")
    login = person.post("session login", {"user": "reader", "password": PASSWORD})[1]["data"]
    seen = workspace.holder_of(login["token"])(f"proposal get {proposal['id']}")
    assert (seen["affected_backends"], seen["decisions"]) == (["a backend of the team billing", "ours"], [])


def test_releases_wait_for_the_deploy_and_a_failure_keeps_its_cause(workspace, agent):
    person = workspace.person
    publish(agent, "late", "import time\ntime.sleep(600)\nprocess = str")
    chain(agent, "late", "late")
    hanging = proposed(agent, "backend deploy late --runtime production")["id"]
    with ThreadPoolExecutor() as pool:
        pool.submit(person.post, "proposal approve", {"proposal": hanging, "yes": True})
        eventually(lambda: agent(f"proposal get {hanging}")["status"] == "running")
        assert agent("component get late")["status"] == "prerelease"
        for command in ("component update late --name other", "backend rollback late"):
            assert agent.fails(command)["code"] == "sealed"
        person(f"proposal approve {proposed(agent, 'backend rollback late')['id']} --yes")
    assert "cancelled" in agent(f"proposal get {hanging}")["outcome"]

    publish(agent, "late", "raise ValueError('no such ' + 'model')\nprocess = str")
    chain(agent, "late", "late@newest")
    broken = proposed(agent, "backend deploy late --runtime production")["id"]
    assert person.fails(f"proposal approve {broken} --yes")["code"] == "deploy_failed"
    assert "no such model" in person(f"proposal get {broken}")["cause"]
    assert "no such model" not in agent.text(f"proposal get {broken}")
    assert agent("component get late")["status"] == "prerelease"

    publish(agent, "late", "value")
    chain(agent, "late", "late@newest")
    working = proposed(agent, "backend deploy late --runtime production")["id"]
    person(f"proposal approve {working} --yes")
    assert [each["status"] for each in agent("component versions late")] == ["prerelease"] * 2 + ["released"]
    assert call(person, "late", "a") == "a"
    promotions = [row for row in agent("audit list")["items"] if row["operation"] == "component promote"]
    assert [
        agent(f"audit get {row['id']}")["proposal_id"] for row in promotions if "late" in row["target"]
    ] == [working]


def test_a_slow_diff_holds_up_no_writer(agent):
    publish(agent, "bulky")
    entered, leave = threading.Event(), threading.Event()

    def slow_diff(old, new):
        entered.set()
        assert leave.wait(30)
        return []

    body = {"operation": "component promote", "request": {"component": "bulky"}, "reason": "Ready"}
    with mock.patch.object(diffs, "line_diff", slow_diff), ThreadPoolExecutor() as pool:
        filing = pool.submit(agent.post, "proposal create", body)
        assert entered.wait(30)
        agent("backend create meanwhile")
        leave.set()
        assert filing.result()[0] == 200
