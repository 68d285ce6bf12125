"""Canaries, from the flag to the verdict, with real workers."""

import os
import signal
from collections import Counter

import pytest
from msgspec.structs import replace

from harness import Workspace, eventually, is_alive, post
from ppl.services.rollouts import canary_watch
from scenes import SUFFIX, call, chain, publish, release

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

# Answers with its parameter, and fails if that is "bad".
MARK = """
    def process(value):
        print("answering with", config.suffix)
        if config.suffix == "bad":
            raise KeyError("PRIVATE".lower())
        return config.suffix
"""


@pytest.fixture(scope="module", autouse=True)
def scene(workspace, receiver):
    workspace.person("runtime create production --protected --yes")
    workspace.person("webhook", "create", receiver.url, "--yes")
    release(workspace, "mark", MARK, config_schema=SUFFIX)


def with_candidate(actor, name, mark, *flags):
    """Deploys a backend that answers "old", and edits it to answer `mark`. Gives its URL."""
    url = chain(actor, name, "mark", "--deploy", *flags, parameters={"suffix": "old"})["url"]
    actor("backend", "change-parameter", name, "step", "suffix", mark)
    return url


def answers(url, count, value="x"):
    return Counter(
        body if status == 200 else status for status, body in (post(url, value) for _ in range(count))
    )


def ended(actor, deployment_id):
    def whole():
        found = actor("deployment", "get", deployment_id)
        return found if found["status"] not in ("deploying", "tearing_down") else None

    return eventually(whole)


def test_a_canary_takes_its_share_until_a_rollback_ends_it(workspace):
    agent = workspace.agent()
    url = with_candidate(agent, "shared", "new")
    started = agent("backend deploy shared --canary 25")
    assert (started["status"], started["url"], started["canary"]["status"]) == ("deploying", url, "watching")
    split = answers(url, 200)
    assert set(split) == {"old", "new"} and 15 < split["new"] < 90
    mistakes = answers(url, 100, value=5)
    assert mistakes == {422: 100}

    def counted():
        canary = agent("deployment get shared@local")["canary"]
        return canary if canary["new"]["calls"] + canary["old"]["calls"] == 300 else None

    canary = eventually(counted)
    assert (canary["deployment_id"], canary["status"], canary["new"]["errors"]) == (
        started["id"],
        "watching",
        0,
    )
    assert canary["new"]["calls"] - canary["new"]["refused"] == split["new"]
    by_command = eventually(
        lambda: (each := agent("backend call shared --data '\"x\"'"))["warnings"] and each
    )
    assert (by_command["output"], by_command["warnings"]) == (
        "new",
        [f"The canary {started['id']} answered."],
    )
    assert agent("backend logs shared")[-1]["text"] == "answering with old"
    assert agent("backend logs shared --deployment " + started["id"])[-1]["text"] == "answering with new"

    assert agent("backend deploy shared --canary 25")["id"] == started["id"]
    for command in (
        "deploy shared",
        "deploy shared --canary 50",
        "deploy shared --revision 1",
        "restart shared",
    ):
        error = agent.fails(f"backend {command}")
        assert error["code"] == "conflict" and "canary" in error["error"], command

    assert "has a canary" in workspace.person.fails("runtime update local --protected --yes")["error"]

    assert agent("backend rollback shared")["id"] == canary["old_deployment_id"]
    assert answers(url, 50) == {"old": 50}
    whole = ended(agent, started["id"])
    assert (whole["status"], whole["canary"]["status"]) == ("stopped", "ended")

    again = agent("backend deploy shared --canary 25")
    agent("backend undeploy shared")
    assert (answers(url, 10), ended(agent, again["id"])["status"]) == ({404: 10}, "stopped")


def test_after_the_watch_it_takes_every_call_and_says_if_it_had_too_few(workspace):
    agent = workspace.agent()
    url = with_candidate(agent, "quiet", "new")
    whole = ended(agent, agent("backend deploy quiet --canary 10 --watch 1s")["id"])
    assert (whole["status"], whole["canary"]["status"]) == ("running", "too_few_calls")
    assert "too few calls to judge" in whole["canary"]["summary"]
    assert ended(agent, whole["canary"]["old_deployment_id"])["status"] == "stopped"
    assert answers(url, 20) == {"new": 20}
    agent("backend rollback quiet")
    assert call(agent, "quiet", "x") == "old"


def test_a_worse_canary_fails_its_proposal_with_the_figures_and_releases_nothing(
    workspace, receiver, monkeypatch
):
    person, agent = workspace.person, workspace.agent()
    url = with_candidate(person, "guarded", "bad", "--runtime", "production", "--yes")
    assert agent.fails("backend deploy guarded --canary 1")["code"] == "sealed"
    publish(agent, "candidate", MARK, config_schema=SUFFIX)
    chain(agent, "guarded", "candidate", parameters={"suffix": "bad"})
    proposal = agent("proposal create --reason Go -- backend deploy guarded")["id"]
    approved = person("proposal", "approve", proposal, "--canary", "20", "--yes")
    assert (approved["status"], approved["canary"]["percent"]) == ("running", 20)
    waiting = agent.fails("proposal", "wait", proposal, "--timeout", "0")
    assert waiting["code"] == "timeout" and "20% of the calls" in waiting["detail"]
    assert agent.fails("backend rollback guarded")["code"] == "sealed"

    failures = answers(url, 120)[500]
    error = agent.fails("proposal", "wait", proposal)
    assert error["fields"] == {"status": "failed"} and "calls failed, against 0 of" in error["detail"]
    whole = ended(agent, approved["canary"]["deployment_id"])
    assert (whole["status"], whole["canary"]["status"]) == ("failed", "withdrawn")
    assert 0 < whole["canary"]["new"]["errors"] <= failures and whole["error"] == whole["canary"]["summary"]
    assert answers(url, 50) == {"old": 50}
    assert agent("component get candidate")["status"] == "prerelease"
    told = receiver.wait_for("canary.withdrawn", whole["id"]).json
    assert whole["canary"]["summary"] in told["text"] and len(receiver.about(whole["id"])) == 1
    assert "private" not in str([told, whole, error, agent("proposal", "get", proposal)])

    # The agent asks for the canary this time, and the release waits for the end of the watch.
    agent("backend change-parameter guarded step suffix new")
    proposal = agent("proposal create --reason Again -- backend deploy guarded --canary 50 --watch 90m")
    assert "as a canary with 50% of the calls for 1h 30m" in proposal["actions"][-1]
    person("proposal", "approve", proposal["id"], "--yes")
    assert agent("component get candidate")["status"] == "prerelease"
    assert set(answers(url, 150)) == {"old", "new"}
    judged = canary_watch.judged
    monkeypatch.setattr(
        canary_watch, "judged", lambda canary, calls: judged(replace(canary, watched_seconds=5400), calls)
    )
    assert agent("proposal", "wait", proposal["id"])["outcome"].startswith("The canary passed")
    assert agent("component get candidate")["status"] == "released"


def test_a_canary_that_refuses_what_the_old_one_takes_is_withdrawn(workspace):
    agent = workspace.agent()
    url = with_candidate(agent, "retyped", "unused")
    publish(agent, "counts", "value + 1", "Int64", "Int64")
    chain(agent, "retyped", "counts")
    started = agent("backend deploy retyped --canary 30")
    assert set(answers(url, 100)) == {"old", 422}
    assert "calls were refused, against 0 of" in ended(agent, started["id"])["error"]


def test_what_cannot_be_a_canary_says_so(workspace):
    person, agent = workspace.person, workspace.agent()
    person("runtime create small --protected --max-workers 1 --yes")
    chain(agent, "first", "mark")
    for flags in (
        "--canary 0",
        "--canary 100",
        "--watch 1m",
        "--canary 5 --watch 0s",
        "--canary 5 --watch 8d",
    ):
        assert agent.fails(f"backend deploy first {flags}")["code"] == "usage", flags
    alone = person("backend deploy first --runtime small --canary 10 --yes")
    assert alone["status"] == "running" and "canary" not in alone
    assert "takes every call at once" in alone["warnings"][0]
    assert "needs 2 workers" in person.fails("backend deploy first --canary 10 --yes")["error"]
    # Neither refusal costs the agent its proposal.
    for command, code in (("backend deploy first", "conflict"), ("runtime create other", "usage")):
        proposal = agent(f"proposal create --reason Go -- {command}")["id"]
        assert person.fails("proposal", "approve", proposal, "--canary", "10", "--yes")["code"] == code
        assert agent("proposal", "get", proposal)["status"] == "pending"


def test_one_failure_keeps_a_canary_out_where_the_old_one_had_none(workspace, monkeypatch):
    agent = workspace.agent()
    url = with_candidate(agent, "rare", "bad")
    started = agent("backend deploy rare --canary 50")
    eventually(lambda: post(url, "x")[0] == 500)
    eventually(lambda: agent("deployment get rare@local")["canary"]["new"]["errors"])
    judged = canary_watch.judged
    monkeypatch.setattr(
        canary_watch, "judged", lambda canary, calls: judged(replace(canary, watched_seconds=600), calls)
    )
    assert "withdrawn: 1 of 1 calls failed" in ended(agent, started["id"])["error"]
    assert answers(url, 20) == {"old": 20}


@pytest.mark.parametrize("gateway_dies", [False, True])
def test_a_canary_that_fails_while_the_server_is_dead_stays_out(tmp_path, package_cache, gateway_dies):
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache) as own:
        own.login()
        agent = own.agent()
        publish(agent, "mark", MARK, config_schema=SUFFIX)
        url = with_candidate(agent, "lasting", "bad")
        started = agent("backend deploy lasting --canary 50")
        gateway = agent("server status")["gateway_pid"]
        os.kill(own.record["pid"], signal.SIGKILL)
        eventually(lambda: not own.record)
        split = answers(url, 100)
        assert set(split) == {"old", 500}
        if gateway_dies:
            os.kill(gateway, signal.SIGKILL)
            eventually(lambda: not is_alive(gateway))
        canary = ended(agent, started["id"])["canary"]
        assert canary["status"] == "withdrawn"
        assert (
            "lost the count" in canary["summary"] if gateway_dies else canary["new"]["errors"] == split[500]
        )
        eventually(lambda: post(url, "x")[0] == 200)
        assert answers(url, 20) == {"old": 20}
